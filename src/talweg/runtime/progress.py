"""How long jobs tell a front end where they are."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with a phase's name, the steps done, and the steps in all (None if unknown)."""


def no_progress(phase: str, done: int, total: int | None) -> None:
    """The listener of a caller who shows nothing."""
