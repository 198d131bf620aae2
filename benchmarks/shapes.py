"""Made-up tables. The seed draws the effects, scales and level counts as well as the rows."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
from scipy import sparse

HELD_OUT = 5000
IN_MEMORY = {
    "pandas": lambda features: features.to_pandas(),
    "polars": lambda features: pl.from_arrow(features),
    "NumPy": lambda features: np.column_stack(features.columns),
    "SciPy": lambda features: features,
}
WORDS = "north river steel amber market office garden winter signal harbour copper valley".split()  # noqa: SIM905


def _numbers(random, rows, count, missing=0.0):
    """Correlated, and of mixed scale. Yields each column with its share of the score."""
    common = random.standard_normal((4, rows))
    for _ in range(count):
        values = random.standard_normal(rows) + random.normal(0, 0.4, 4) @ common
        gaps = random.random(rows) < missing if missing and random.random() < 0.5 else None
        scaled = (values + random.normal(0, 3)) * 10 ** random.uniform(0, 3)
        yield pa.array(scaled.round(4), mask=gaps), random.normal() * values


def _texts(random, rows, count, most_levels):
    """Levels whose frequencies follow Zipf's law."""
    for levels in np.geomspace(most_levels, 3, count) * random.uniform(0.8, 1.2, count):
        levels = round(levels)
        codes = ((levels + 1.0) ** random.random(rows) - 1).astype(np.int32)
        pairs = random.choice(WORDS, (levels, 2))
        names = pa.array([f"{a} {b} {n:x}" for n, (a, b) in enumerate(pairs)])
        gaps = random.random(rows) < 0.02 if random.random() < 0.3 else None
        yield names.take(pa.array(codes, mask=gaps)), random.normal(size=levels)[codes]


def dense(random, rows, columns):
    yield from _numbers(random, rows, columns)


def mixed(random, rows, columns):
    yield from _numbers(random, rows, columns - columns // 2, missing=0.03)
    yield from _texts(random, rows, columns // 2, 40)


def text(random, rows, columns):
    yield from _numbers(random, rows, columns // 10, missing=0.03)
    yield from _texts(random, rows, columns - columns // 10, 150 if columns < 100 else 8)


def ids(random, rows, columns):
    yield from _numbers(random, rows, 2)
    yield from _texts(random, rows, columns - 2, rows // 8)


def _words(random, rows, columns):
    """As tf-idf: about 40 words a row, by Zipf's law, at unit length."""
    indices = ((columns + 1.0) ** random.random(rows * 40) - 1).astype(np.int32)
    starts = np.arange(0, len(indices) + 1, 40, dtype=np.int32)
    matrix = sparse.csr_array((np.log(indices + 2.0), indices, starts), (rows, columns))
    matrix.sum_duplicates()
    matrix.data /= np.repeat(sparse.linalg.norm(matrix, axis=1), np.diff(matrix.indptr))
    return matrix, matrix @ random.normal(size=columns)


@dataclass(frozen=True)
class Rows:
    """Features and a target for each loss."""

    features: pa.Table | sparse.csr_array
    targets: dict[str, np.ndarray]

    def __getitem__(self, rows):
        return Rows(self.features[rows], {loss: y[rows] for loss, y in self.targets.items()})

    def with_target(self, loss):
        return self.features.append_column("y", [self.targets[loss]])


@dataclass
class Table:
    kind: str
    rows: int
    columns: int
    folder: Path
    seed: int = 1

    @cached_property
    def _all_rows(self):
        random, rows = np.random.default_rng(self.seed), self.rows + HELD_OUT
        if self.kind == "sparse":
            features, score = _words(random, rows, self.columns)
        else:
            columns, score = {}, np.zeros(rows)
            for column, share in globals()[self.kind](random, rows, self.columns):
                columns[f"column_{len(columns)}"] = column
                score += share
            features = pa.table(columns)
        score = 2 * (score - score.mean()) / score.std()
        targets = {
            "logistic": (score - 1 + random.logistic(size=rows) > 0).astype(np.int8),
            "squared": (50 * (score + random.normal(size=rows)) + 300).round(2),
            "poisson": random.poisson(np.exp(score / 3)),
            "quantile": score + random.standard_t(3, rows),
        }
        return Rows(features, targets)

    @property
    def train(self):
        return self._all_rows[: self.rows]

    @property
    def held_out(self):
        return self._all_rows[self.rows :]

    def file(self, loss, through, part="train"):
        name = f"{self.kind}-{self.rows}x{self.columns}-{self.seed}-{loss}-{part}"
        if not (path := self.folder / f"{name}.{through.lower()}").exists():
            write = pq.write_table if through == "Parquet" else arrow_csv.write_csv
            write(getattr(self, part).with_target(loss), partial := path.with_suffix(".partial"))
            partial.rename(path)
        return path
