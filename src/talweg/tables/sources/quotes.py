"""Following the quotes of delimited text, to find where its rows end."""

import numpy as np
from numpy.typing import NDArray

from talweg.arrays import Flags, Integers
from talweg.compiling.kernels import kernel
from talweg.tables.sources.text import lines_end

_QUOTE, _BACKSLASH, _SPACE, _FEED, _RETURN = b'"\\ \n\r'


def rows_end(text: bytearray, separator: str, spaced: bool) -> int:
    """Where the last whole row ends. The quotes before it are put in the form that Arrow reads.

    With `spaced`, spaces may come before an opening quote. Spark writes a quote in a cell as `\\"`:
    that reading is taken only where it fits and the standard one does not.
    """
    if b'"' not in text:
        return lines_end(text)
    view, mark = np.frombuffer(text, np.uint8), ord(separator)
    may_escape = b"\\" in text and b'\\"' in text  # One byte is much quicker to look for.
    if not may_escape and (end := _end_by_parity(text, view, mark)):
        return end
    end, strays, is_open = _follow(view, mark, spaced, False, False)
    if (strays or is_open) and may_escape:
        escaped_end, escaped_strays, escaped_open = _follow(view, mark, spaced, True, False)
        if not escaped_strays and (strays or not escaped_open):
            end = escaped_end
            _follow(view[:end], mark, spaced, True, True)
    return end


def _end_by_parity(text: bytearray, view: Integers, separator: int) -> int:
    """The quick way, 64 bytes at a time: 0 unless every other quote begins a cell or is doubled,
    and the last line ends outside them."""
    quotes = _bits(view == _QUOTE)
    marks = quotes | _bits(view == separator) | _bits(view == _FEED)
    inside = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << shift
    inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> 63)
    after_mark = marks << 1
    after_mark[0] |= 1
    after_mark[1:] |= marks[:-1] >> 63
    end = text.rfind(b"\n") + 1
    is_open = int(inside[(end - 1) // 64]) >> (end - 1) % 64 & 1
    return 0 if is_open or (quotes & inside & ~after_mark).any() else end


def _bits(flags: Flags) -> NDArray[np.uint64]:
    packed = np.packbits(flags, bitorder="little")
    return np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view("<u8")


@kernel
def _follow(
    text: Integers, separator: int, spaced: bool, escapes: bool, rewrite: bool
) -> tuple[int, int, bool]:
    """The end of the last whole row, the quotes that neither begin nor end a cell, and whether
    the text ends inside quotes."""
    size = len(text)
    at = end = cell = strays = 0
    while at < size:
        byte = text[at]
        at += 1
        if byte == separator:
            cell = at
        elif byte == _FEED or (byte == _RETURN and at < size and text[at] != _FEED):
            cell = end = at
        elif byte == _QUOTE:
            if spaced and text[cell] == _SPACE and _are_spaces(text, cell, at - 1):
                text[cell], text[at - 1] = _QUOTE, _SPACE  # Cells are trimmed later.
                at = cell + 1
            if at != cell + 1:
                strays += 1
                continue
            at = _closing(text, at, escapes, rewrite) + 1
            if at > size:
                return end, strays, True
            if at < size and text[at] != separator and text[at] > _SPACE:
                strays += 1
    return end, strays, False


def _are_spaces(text: Integers, start: int, stop: int) -> bool:
    while start < stop and text[start] == _SPACE:
        start += 1
    return start == stop


def _closing(text: Integers, at: int, escapes: bool, rewrite: bool) -> int:
    """The place of the quote that ends a cell, or one beyond the text."""
    size = len(text)
    while at < size:
        if text[at] == _QUOTE:
            if at + 1 == size or text[at + 1] != _QUOTE:
                return at
            at += 1
        elif escapes and text[at] == _BACKSLASH:
            if rewrite and at + 1 < size and text[at + 1] == _QUOTE:
                text[at] = _QUOTE
            at += 1
        at += 1
    return size
