"""A few rows of Python objects, read in one go, since a visit to each column would take longer."""

import numpy as np

from talweg.arrays import Flags, Floats

_NUMBERS = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32}
NO_LEVEL = "\0 has to be read with its column"


def as_numbers(cells: np.ndarray) -> tuple[Floats, Flags | slice]:
    """The columns that hold nothing but numbers and None, and which those are."""
    plain: Flags | slice = slice(None)
    if not _NUMBERS.issuperset(map(type, cells.ravel().tolist())):
        plain = np.array([_NUMBERS.issuperset(map(type, column)) for column in cells.T.tolist()])
    try:
        return cells[:, plain].astype(np.float64), plain
    except OverflowError:  # A Python integer may have any size.
        return np.empty((len(cells), 0)), slice(0)


def as_texts(cells: np.ndarray) -> list[str | None]:
    """Row after row. A cell whose spelling is not plain gets `NO_LEVEL`, which no level is."""
    return [cell if type(cell) is str else _spelled(cell) for cell in cells.ravel().tolist()]


def _spelled(cell: object) -> str | None:
    if cell is None or (type(cell) is float and cell != cell):
        return None
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return str(cell).lower() if isinstance(cell, int | np.integer | np.bool_) else NO_LEVEL
