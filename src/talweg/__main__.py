"""The `talweg` command."""

import gc
import sys


def main() -> None:
    # Imports make a million objects and no garbage; collecting meanwhile doubles their time.
    gc.set_threshold(1_000_000)
    from talweg.cli.commands import run

    try:
        run()
    finally:
        if "triton" not in sys.modules:  # It would report frozen objects as pages of leaks.
            gc.freeze()  # Or the exit would walk through them all several times.


if __name__ == "__main__":
    main()
