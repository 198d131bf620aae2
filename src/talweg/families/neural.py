"""The neural model: a network on top of the additive model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.diagnostics import Note
from talweg.encoding.encoder import Encoder
from talweg.encoding.transformer import Transformer
from talweg.families.additive import Additive
from talweg.families.base import Family, Scorer
from talweg.neural.embedding import Embedding
from talweg.neural.network import Network
from talweg.runtime.blas import serial_blas
from talweg.runtime.threads import Threads
from talweg.tables.table import Table
from talweg.terms.base import Term

_ROWS_AT_ONCE = 1_024
_EFFORT = 10  # A row's work, in those of a linear model.
_NEAREST = 1e-300  # Knots, whose distance is inverted.
_NOTHING: Any = partial(np.empty, 0)


@dataclass(frozen=True)
class Neural(Additive):
    """Its parameters are the additive model's. The network is in its fields."""

    inputs: Sequence[Term] = field(default=(), compare=False)
    """The terms that the network reads, which are the linear model's."""
    knots: Floats = field(default_factory=_NOTHING, compare=False)
    places: Integers = field(default_factory=_NOTHING, compare=False)
    sizes: Integers = field(default_factory=_NOTHING, compare=False)
    table: Floats = field(default_factory=_NOTHING, compare=False)
    hidden: Floats = field(default_factory=_NOTHING, compare=False)
    last: Floats = field(default_factory=_NOTHING, compare=False)
    blend: Floats = field(default_factory=_NOTHING, compare=False)
    usual: Floats = field(default_factory=_NOTHING, compare=False)

    name, sums_parts, remainder = "neural", False, "network"

    @classmethod
    def above(cls, below: Family, inputs: Sequence[Term], network: Network) -> Self:
        """Its file holds the weights as they were trained, in single precision."""
        table, *hidden, last = (x.astype(np.float32) for x in (network.table, *network.layers))
        embedding = {x: getattr(network.embedding, x) for x in ("knots", "places", "sizes")}
        layers: dict[str, Any] = {"table": table, "hidden": np.array(hidden), "last": last}
        layers |= {"blend": network.blend, "usual": network.usual}
        return cls(**vars(below), inputs=list(inputs), **embedding, **layers)

    @property
    def network(self) -> Network:
        table, *layers = (np.array(x, np.float64) for x in (self.table, *self.hidden, self.last))
        embedding = Embedding(self.knots, self.places, self.sizes)
        return Network(embedding, table, layers, self.blend, self.usual)

    def check(self, encoder: Encoder) -> None:
        if not all(isinstance(term, Term) for term in self.inputs):
            raise ValueError("its network's inputs are not terms")
        own, width = self.input_encoder(encoder), len(self.last) - 1
        embedding, shapes = self.network.embedding, (self.hidden.shape[1:], self.last.shape)
        if not (
            self.table.shape == (embedding.height, width)
            and shapes == ((width + 1, width), (width + 1, self.outputs))
            and self.knots.shape[:-1] == own.missing_features.shape
            and all((np.diff(x) > _NEAREST).all() for x in embedding.by_number)
            and np.isfinite(self.knots).all()
            and self.sizes.tolist() == [term.size + 1 for term in own.coded]
            and (self.blend.shape, self.usual.shape) == ((3,), (2, self.outputs))
            and self.places.shape == (self.sizes.sum(),)
            and self.places.dtype.kind == "i"
            and (self.places >= 0).all()
        ):
            raise ValueError("its network does not match its columns")

    def scorer(self, transformer: Transformer, lines: Floats) -> Scorer:
        own = Transformer(self.input_encoder(transformer.encoder), transformer.target)
        return partial(_scores, super().scorer(transformer, lines), own, self.network)

    def input_encoder(self, below: Encoder) -> Encoder:
        return Encoder(below.columns, self.inputs, below.nulls)


def _scores(
    below: Scorer,
    transformer: Transformer,
    network: Network,
    table: Table,
    threads: Threads,
    notes: list[Note],
) -> Floats:
    """The notes come from the model `below`, which reads the same columns."""
    scores, rows = below(table, threads, notes), transformer.rows(table, threads, [])

    def add(start: int) -> None:
        stop = min(start + _ROWS_AT_ONCE, table.rows)
        positions = network.embedding.positions(rows, start, stop, np.float64)
        scores[:, start:stop] = network.scores(positions, scores[:, start:stop])

    with serial_blas(), Threads(_EFFORT * table.rows) as more:
        list(more.map(add, range(0, table.rows, _ROWS_AT_ONCE)))
    return scores
