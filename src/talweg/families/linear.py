"""The generalised linear model."""

from dataclasses import dataclass, replace
from functools import partial

from talweg.arrays import Floats
from talweg.diagnostics import Note
from talweg.encoding.interpolated_sums import InterpolatedSums
from talweg.encoding.linear_sums import LinearSums, OwnUnitWeights
from talweg.encoding.transformer import Transformer
from talweg.families.base import Family, FitContext, Scorer
from talweg.runtime.threads import Threads
from talweg.solvers.convex import Fitted, fit_linear, solved
from talweg.solvers.objective import Objective
from talweg.tables.table import Table


@dataclass(frozen=True)
class Linear(Family):
    name = "linear"

    def fit(self, linear: Objective, context: FitContext, start: Floats | None) -> Fitted:
        return fit_linear(linear, context.options, start, context.small, context.monitor)

    def refit(self, linear: Objective, context: FitContext, earlier: Fitted) -> Fitted:
        if not earlier.plan.tuned:
            return super().refit(linear, context, earlier)
        fitted = replace(earlier, objective=linear, point=linear.at(earlier.point.weights))
        return solved(fitted, context.options.tol, context.small, context.monitor)

    def scorer(self, transformer: Transformer, lines: Floats) -> Scorer:
        curves = InterpolatedSums(transformer.encoder, lines)
        return partial(_summed, transformer, OwnUnitWeights(transformer.layout, lines), curves)


def _summed(
    transformer: Transformer,
    weights: OwnUnitWeights,
    curves: InterpolatedSums,
    table: Table,
    threads: Threads,
    notes: list[Note],
) -> Floats:
    sums = LinearSums(weights, table.rows, threads)
    inputs = transformer.apply(table, sums, threads, notes)
    scores = sums.scores()
    curves.add(inputs, [scores] * len(transformer.encoder.interpolated), threads)
    return scores
