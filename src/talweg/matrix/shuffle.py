"""The order in which rows are stored for training."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Integers
from talweg.compiling.intrinsics import prefetch_all

_RUN = 256  # Long enough for the processor to read ahead.
_RUNS_A_PAGE = 128  # A page of a column fits the second-level cache.


class Order(NamedTuple):
    """An order of the rows that can be followed at the speed of the cache.

    Runs of adjacent rows fill one page after another, and each page is rearranged in itself.
    """

    runs: Integers
    """The first row of each run."""
    places: Integers
    """Where each row that arrives in a page goes."""
    last_places: Integers
    """The same for the last page, which has its own length."""


def shuffle(rows: int, seed: int) -> Order:
    """A random order in which every page is a fair sample, even of a sorted table.

    A page takes one random run of rows from each of a hundred or so equal parts of the table, and
    mixes their rows. A table of a few pages is mixed as a whole.
    """
    random = np.random.default_rng(seed)
    runs = np.arange(0, rows, _RUN)
    pages = len(runs) // _RUNS_A_PAGE
    if pages < 4:
        return Order(runs, np.empty(0, np.uint32), random.permutation(rows).astype(np.uint32))
    # What does not divide evenly makes a short last page, which ends with the table's last run.
    a_page = (len(runs) - 1) // pages
    in_last = np.zeros(len(runs), bool)
    in_last[random.choice(len(runs) - 1, (len(runs) - 1) % pages, replace=False)] = True
    in_last[-1] = True
    dealt = random.permuted(runs[~in_last].reshape(a_page, pages), axis=1).T
    page = a_page * _RUN
    mixes = (random.permutation(size).astype(np.uint32) for size in (page, rows - pages * page))
    return Order(np.append(dealt, runs[in_last]), *mixes)


def next_run(
    order: Order, run: int, cells: np.ndarray, out: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Integers]:
    """A run's cells, its page of `out`, and their places there. It reads ahead on both sides."""
    position, last_page = run * _RUN, len(cells) - len(order.last_places)
    prefetch_all(cells[order.runs[min(run + 2, len(order.runs) - 1)] :][:_RUN])
    prefetch_all(out[position + len(order.places) :][:_RUN])
    if position >= last_page:
        first, places = last_page, order.last_places[position - last_page :]
    else:
        first = position - position % len(order.places)
        places = order.places[position - first :]
    return cells[order.runs[run] :], out[first:], places[:_RUN]
