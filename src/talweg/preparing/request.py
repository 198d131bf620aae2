"""What is to be read from each part of a training table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from talweg.errors import TalwegError, quoted
from talweg.models.losses import LOSSES
from talweg.preparing.targets import TargetRequest
from talweg.tables.cells.readings import DECLARED_NUMBER, Reading
from talweg.tables.cells.time_zones import check_zone
from talweg.tables.encoding.columns import IGNORED
from talweg.tables.encoding.survey import Wish
from talweg.tables.names import Names
from talweg.tables.table import Column
from talweg.training.options import Options

_ROLES = ("weight", "exposure", "offset")


@dataclass(frozen=True)
class Request:
    target: TargetRequest
    inputs: list[str]
    """The table's columns but the target, in their order."""
    unused: Mapping[str, str]
    """The inputs that are no features, each with the reason."""
    categorical: frozenset[str]
    splines: list[str]
    crosses: list[tuple[str, str]]
    time_zone: str | None
    nulls: list[str]
    has_factors: bool
    readings: Mapping[str, Reading] = field(default_factory=dict)
    """The declared numbers, and verdicts on columns that the parts have read in different ways."""

    @classmethod
    def of(
        cls,
        names: Names,
        label: str,
        target: str | Column,
        options: Options,
        classify: bool = False,
    ) -> Self:
        """For a table with these columns. A `target` that is a `Column` is not among them."""

        def resolve(name: str) -> str:
            return names.require(name, label)

        own_target = resolve(target) if isinstance(target, str) else None
        given = {"target": own_target, **{role: getattr(options, role) for role in _ROLES}}
        roles = {role: None if name is None else resolve(str(name)) for role, name in given.items()}
        unused = dict.fromkeys(map(resolve, options.ignore), IGNORED)
        if own_target in unused:
            raise TalwegError(f"{quoted(own_target)} is the target, so it cannot be ignored")
        taken: dict[str, str] = {}
        for role, name in roles.items():
            if name is not None and taken.setdefault(name, f"the {role}") != f"the {role}":
                raise TalwegError(f"{quoted(name)} cannot be both {taken[name]} and the {role}")
        unused |= taken
        splines = list(dict.fromkeys(map(resolve, options.spline)))
        pairs = (_split_cross(cross, names, label) for cross in options.cross)
        crosses = list({frozenset(pair): pair for pair in pairs}.values())
        for name in (*splines, *(name for cross in crosses for name in cross)):
            if name in unused:
                raise TalwegError(f"{quoted(name)} is {unused[name]}, so it has no spline or cross")
        check_zone(options.time_zone)
        categorical = frozenset(map(resolve, options.categorical))
        numeric = dict.fromkeys(map(resolve, options.numeric), DECLARED_NUMBER)
        if both := sorted(categorical.intersection(numeric)):
            raise TalwegError(f"{quoted(both[0])} cannot be both categorical and numeric")
        classify = classify or own_target in categorical
        is_rate = not (options.loss or classify or roles["exposure"] is None)
        loss = LOSSES.get("poisson" if is_rate else options.loss or "")
        wanted = TargetRequest(
            resolve(target) if isinstance(target, str) else target.name,
            label,
            loss,
            loss.classifies if loss else classify,
            roles["weight"],
            roles["exposure"],
            roles["offset"],
            options.class_weight,
            is_rate,
            numeric.get(own_target or ""),
        )
        inputs = [name for name in names if name != own_target]
        zone, nulls, has_factors = options.time_zone, list(options.null), options.model == "fm"
        return cls(
            wanted, inputs, unused, categorical, splines, crosses, zone, nulls, has_factors, numeric
        )

    @cached_property
    def features(self) -> list[str]:
        return [name for name in self.inputs if name not in self.unused]

    @cached_property
    def crossed(self) -> set[str]:
        return {name for cross in self.crosses for name in cross}

    def wish(self, name: str) -> Wish:
        declared, has_spline = name in self.categorical, name in self.splines
        return Wish(self.readings.get(name), declared, has_spline, self.time_zone)


def _split_cross(cross: str, names: Names, label: str) -> tuple[str, str]:
    """A name may hold colons of its own."""
    splits = [(cross[:at], cross[at + 1 :]) for at, letter in enumerate(cross) if letter == ":"]
    if not splits:
        raise TalwegError(f"a cross is two column names with a colon between, not {quoted(cross)}")
    first, second = next((pair for pair in splits if all(map(names.find, pair))), splits[0])
    return names.require(first, label), names.require(second, label)
