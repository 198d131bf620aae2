"""What work costs, and the sizes at which one way of doing a job gives way to another.

Times are in nanoseconds, to within a factor of two on a current processor. They choose only how a
result is reached.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

_CELLS_A_ROW = 100  # `Threads` counts work in rows of this width.
_WIDEST_ROW = 20  # As so many rows. A thread with fewer than 250 would mostly change columns.
_CELLS_FOR_THE_LOSS = 10
_A_STEP, _A_JOB = 8e4, 3e8  # Before any row is read: on this machine, and on Spark.
_FETCHING = 5  # A pass on Spark, over one here. It is mostly the fetching of its rows.


@dataclass(frozen=True)
class Sizes:
    small_cells: int = 10_000_000
    """Up to here a table is kept in float64 and solved to many digits."""
    spare_cells: float = 3e8
    """About a third of a second, to spend on proof and on the last digits."""
    most_steps: int = 20_000
    """Of L-BFGS, however cheap they are."""
    rows_for_rounds: int = 100_000
    """From here an epoch of consensus rounds has enough batches to beat the first L-BFGS steps."""
    lazy_levels: int = 32
    """With more for each row of a batch, a step moves only the levels that the batch has."""
    most_core: int = 3_000
    """The features of a Hessian's dense block."""
    sample_cells: float = 2e7
    """Of the rows on which penalties are tried."""
    most_levels: int = 1 << 20
    """A column's commonest levels, up to this many, have a feature each."""
    most_ranked: int = 1 << 21
    """The scores that ROC AUC keeps exactly."""
    judged_scores: int = 1 << 22
    """Of held-out rows. Beyond that a sample of them is judged."""
    sent_sums: int = 1 << 23
    """What one pass for standard errors brings back from a worker, or of the clusters."""
    most_listed: int = 1_000
    """A category with more levels is absorbed, and they get no standard errors."""
    rows_a_task: int = 10_000
    """With fewer, a Spark task costs more than its work."""
    one_task_products: float = 1e8
    """One core fits so many sooner than Spark can shuffle them, and in under 1 GB."""


_sizes = [Sizes()]


def sizes() -> Sizes:
    return _sizes[-1]


@contextmanager
def assuming(**changes: Any) -> Iterator[None]:
    """Other `Sizes` in this process, which let a small table take the way of a large one."""
    _sizes.append(replace(sizes(), **changes))
    try:
        yield
    finally:
        _sizes.pop()


class Workload(NamedTuple):
    """One pass over encoded rows."""

    rows: int
    dense: int
    """A row's intercept, numbers and their indicators."""
    scattered: float
    """Its levels and sparse entries, on average."""
    outputs: int = 1
    depth: int = 1
    """The parameters of one feature and output."""
    workers: int = 1
    is_remote: bool = False
    """Whether the pass is a Spark job."""

    @property
    def entries(self) -> float:
        return self.dense + self.scattered

    @property
    def cells(self) -> float:
        return self.rows * self.entries * self.outputs

    @property
    def products(self) -> float:
        """Of a cell and a parameter."""
        return self.cells * self.depth

    @property
    def effort(self) -> int:
        """As a count of rows for `Threads`."""
        loss = _CELLS_FOR_THE_LOSS * self.rows * self.outputs * self.depth
        return int(min((self.products + loss) / _CELLS_A_ROW, self.rows * _WIDEST_ROW))

    @property
    def overhead(self) -> float:
        return _A_JOB if self.is_remote else _A_STEP

    @property
    def a_pass(self) -> float:
        """On one core, for one output."""
        a_row = 3 + 0.4 * self.dense + 0.7 * self.scattered
        return self.rows * a_row * (_FETCHING if self.is_remote else 1)

    def a_step(self, parameters: int) -> float:
        """Of L-BFGS."""
        return self.overhead + self.outputs / self.workers * self.a_pass + 15 * parameters

    def spare_steps(self, parameters: int) -> int:
        """Those that nobody will notice."""
        return 0 if self.is_remote else int(sizes().spare_cells / (self.cells + 30 * parameters))

    def a_hessian(self, rows: float, a_row: float, core: int, height: int) -> float:
        """Summing it over so many `rows`, and factoring it."""
        factoring = cholesky_flops(core, height) / 30 + 8 * core * height
        return self.outputs * (rows * a_row / self.workers + factoring)

    def graphs(self, edges: Sequence[float]) -> float:
        """Finding graphs with so many edges among the rows, and factoring them."""
        return 30 * self.rows * len(edges) / self.workers + sum(500 * x + 1e6 for x in edges)


def gram_row(dense: int, scattered: float) -> float:
    """Adding one row's products to a Gram matrix."""
    return dense * (dense / 80 + scattered / 6) + scattered**2 / 2 + 3 * (dense + scattered)


def cholesky_flops(core: int, height: int) -> float:
    return core * core * (height - 2 * core / 3)


def scoring_effort(rows: int, numbers: int, others: int, in_blocks: bool) -> int:
    """As a count of rows for `Threads`. Numbers in blocks need no visit to each column."""
    return int(rows * min(numbers * (0.004 if in_blocks else 0.1) + 0.2 * others, 1))
