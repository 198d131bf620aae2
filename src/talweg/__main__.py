"""The `talweg` command."""

import gc


def main() -> None:
    # Imports make a million objects and no garbage; collecting meanwhile doubles their time.
    gc.disable()
    from talweg.cli.commands import run

    gc.freeze()
    gc.set_threshold(200_000)
    gc.enable()
    run()


if __name__ == "__main__":
    main()
