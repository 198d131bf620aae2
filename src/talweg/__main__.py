"""The `talweg` command."""

import gc


def main() -> None:
    # Imports make a million objects and no garbage; collecting meanwhile doubles their time.
    gc.set_threshold(1_000_000)
    from talweg.cli.commands import run

    try:
        run()
    finally:
        gc.freeze()  # Or the exit would walk through them all several times.


if __name__ == "__main__":
    main()
