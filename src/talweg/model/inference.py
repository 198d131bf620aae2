"""Standard errors and tests, as a model keeps them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import MISSING
from talweg.encoding.coefficients import by_name, in_own_units
from talweg.encoding.encoder import Encoder
from talweg.errors import TalwegError, quoted
from talweg.options import Options
from talweg.terms.base import Term
from talweg.terms.missing import Missing

LEVEL = 0.95


@dataclass(frozen=True)
class Inference:
    kind: str
    """`classical`, `robust` or `clustered`."""
    errors: Floats
    """For each output: the intercept's, then each coefficient's. NaN where there is none."""
    freedom: float
    """Of the t distribution. Infinite for the normal one."""
    rows: int
    clusters: Sequence[tuple[str, int]]
    """Each column, and how many it has."""
    tests: Sequence[tuple[str, int, float]]
    """A term, its degrees of freedom, and Wald's statistic."""
    absorbed: Sequence[str]
    curves: Floats | None = None
    """The covariances of each number's own weights, as `number_covariances` gives them."""

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        errors: Mapping[Term, Floats],
        options: Options,
        counts: tuple[float, int, Sequence[int]],
        tests: Mapping[Term, tuple[int, float]],
        absorbed: Sequence[str],
    ) -> Self:
        """`counts` are the degrees of freedom, the rows and the clusters."""
        lines, unknown = [], in_own_units(encoder, np.full(encoder.width, np.nan))
        for output in range(len(next(iter(errors.values())))):
            own = unknown | {term: line[output] for term, line in errors.items()}
            intercept, named = by_name(encoder, own, np.nan)
            lines.append([intercept, *named.values()])
        kind = "clustered" if options.cluster else str(options.errors)
        clusters = list(zip(options.cluster, counts[2], strict=False))
        for name in (name for name, count in clusters if count < 2):
            raise TalwegError(f"{quoted(name)} has one value, and errors need several clusters")
        tested = (x for x in encoder.terms if x in tests and tests[x][0])
        found = [(x.name + f"={MISSING}" * isinstance(x, Missing), *tests[x]) for x in tested]
        return cls(kind, np.array(lines), *counts[:2], clusters, found, absorbed)

    @property
    def title(self) -> str:
        by = " and ".join(f"{name} ({count:,})" for name, count in self.clusters)
        absorbed = f", with {', '.join(self.absorbed)} absorbed" if self.absorbed else ""
        return self.kind + (f" by {by}" if by else "") + absorbed

    @property
    def deviations(self) -> float:
        """From a coefficient to either end of its interval, in standard errors."""
        from scipy.special import stdtrit

        return float(stdtrit(self.freedom, (1 + LEVEL) / 2))

    def figures(self, coefficients: Floats) -> dict[str, Floats]:
        """In the shape of the `errors`. A base level has an error of 0, and no statistic."""
        from scipy.special import stdtr

        margins = self.deviations * self.errors
        statistics = coefficients / np.where(self.errors > 0, self.errors, np.nan)
        return {
            "coefficient": coefficients,
            "standard_error": self.errors,
            "statistic": statistics,
            "p_value": 2 * stdtr(self.freedom, -np.abs(statistics)),
            "lower": coefficients - margins,
            "upper": coefficients + margins,
        }

    def term_tests(self) -> list[dict[str, Any]]:
        """By F where a coefficient's is by t, and otherwise by chi-squared."""
        from scipy.special import chdtrc, fdtrc

        def p_value(df: int, wald: float) -> float:
            is_normal = math.isinf(self.freedom)
            return float(chdtrc(df, wald) if is_normal else fdtrc(df, self.freedom, wald / df))

        return [
            {"term": term, "df": df, "statistic": wald, "p_value": p_value(df, wald)}
            for term, df, wald in self.tests
        ]
