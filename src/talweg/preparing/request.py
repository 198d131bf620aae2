"""What is to be read from each part of a training table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self, TypeVar

from talweg.columns.column_types import DECLARED_NUMBER, ColumnType
from talweg.columns.dates import check_zone
from talweg.columns.fitted import Reason
from talweg.columns.stats import ColumnOptions
from talweg.errors import TalwegError, listed, quoted
from talweg.families.registry import FAMILIES
from talweg.losses.registry import LOSSES
from talweg.options import WITH_CURVES, Options
from talweg.preparing.tags import Tags
from talweg.tables.names import Names
from talweg.tables.table import Column
from talweg.targets.profile import TargetRequest
from talweg.terms.evidence import TermOptions
from talweg.terms.registry import summaries

Result = TypeVar("Result")

_ROLES = ("weight", "exposure", "offset")


@dataclass(frozen=True)
class Request:
    target: TargetRequest
    inputs: list[str]
    """The table's columns but the target, in their order."""
    unused: Mapping[str, Reason]
    """The inputs that are no features, each with the reason."""
    categorical: frozenset[str]
    terms: TermOptions
    time_zone: str | None
    nulls: list[str]
    tags: Tags
    column_types: Mapping[str, ColumnType] = field(default_factory=dict)
    """The declared numbers, and the types of columns that the parts have read in different ways."""
    sentinels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Those that only all parts together could show."""

    @classmethod
    def of(cls, names: Names, label: str, target: str | Column, options: Options) -> Self:
        """For a table with these columns. A `target` that is a `Column` is not among them."""

        def resolve(name: str) -> str:
            return names.require(name, label)

        def declared(option: str) -> list[str]:
            """An earlier model's table may have had columns that this one lacks."""
            listing, is_needed = getattr(options, option), option not in options.inherited
            return [resolve(name) for name in listing if is_needed or names.find(name)]

        own_target = resolve(target) if isinstance(target, str) else None
        given = {"target": own_target, **{role: getattr(options, role) for role in _ROLES}}
        roles = {role: None if name is None else resolve(str(name)) for role, name in given.items()}
        unused = dict.fromkeys(declared("ignore"), Reason.IGNORED)
        if own_target in unused:
            raise TalwegError(f"{quoted(own_target)} is the target, so it cannot be ignored")
        taken: dict[str, Reason] = {}
        for role, name in roles.items():
            if name is not None and taken.setdefault(name, why := Reason[role.upper()]) != why:
                raise TalwegError(f"{quoted(name)} cannot be both {taken[name]} and {why}")
        unused |= taken
        pairs = (_split_cross(cross, names, label) for cross in options.cross)
        bands = options.bands or {}
        rising, falling = (set(map(resolve, x)) for x in (options.increasing, options.decreasing))
        for name in sorted(rising & falling):
            raise TalwegError(f"{quoted(name)} cannot be both increasing and decreasing")
        terms = TermOptions(
            splines=list(dict.fromkeys(map(resolve, options.spline))),
            crosses=list({frozenset(pair): pair for pair in pairs}.values()),
            bands={resolve(name): edges for name, edges in bands.items()},
            directions=dict.fromkeys(sorted(rising), 1) | dict.fromkeys(sorted(falling), -1),
            clips_all=FAMILIES[options.model].clips_all,
        )
        if len(terms.bands) < len(bands):
            raise TalwegError(f"a column is given two sets of bands: {listed(bands)}")
        for name in sorted((terms.quantities | terms.crossed) & unused.keys()):
            raise TalwegError(
                f"{quoted(name)} is {unused[name]}, so it has no spline, cross, bands or direction"
            )
        if options.model in WITH_CURVES:
            terms = replace(terms, splines=(), crosses=(), forced_pairs=terms.crosses)
        for name in sorted(terms.replaced & (terms.crossed | {*terms.splines})):
            raise TalwegError(f"{quoted(name)} is cut into bands, so it has no spline or cross")
        check_zone(options.time_zone)
        categorical = frozenset(declared("categorical"))
        numeric = dict.fromkeys(declared("numeric"), DECLARED_NUMBER)
        if both := sorted(categorical.intersection(numeric)):
            raise TalwegError(f"{quoted(both[0])} cannot be both categorical and numeric")
        classify = options.labelled or own_target in categorical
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
        zone, nulls = options.time_zone, list(options.null)
        tags = Tags.of(options, names, label, roles["exposure"])
        if own_target is not None and own_target in (tags.split_by, *tags.clusters):
            raise TalwegError(f"{quoted(own_target)} is the target, so it cannot group the rows")
        return cls(wanted, inputs, unused, categorical, terms, zone, nulls, tags, numeric)

    @cached_property
    def features(self) -> list[str]:
        return [name for name in self.inputs if name not in self.unused]

    @cached_property
    def interpreted(self) -> list[str]:
        """Those, and the column to split by, which may hold dates."""
        return [x for x in self.inputs if x not in self.unused or x == self.tags.split_by]

    def column_options(self, name: str) -> ColumnOptions:
        declared = name in self.categorical, name in self.terms.quantities
        summarise = partial(summaries, self.terms, name)
        column_type, sentinels = self.column_types.get(name), self.sentinels.get(name, ())
        return ColumnOptions(column_type, *declared, self.time_zone, summarise, sentinels)


def until_settled(read: Callable[[Request], Result | Request], request: Request) -> Result:
    """Read a table once, and again for as long as its parts dispute what a column means."""
    while isinstance(outcome := read(request), Request):
        request = outcome
    return outcome


def _split_cross(cross: str, names: Names, label: str) -> tuple[str, str]:
    """A name may hold colons of its own."""
    splits = [(cross[:at], cross[at + 1 :]) for at, letter in enumerate(cross) if letter == ":"]
    if not splits:
        raise TalwegError(f"a cross is two column names with a colon between, not {quoted(cross)}")
    first, second = next((pair for pair in splits if all(map(names.find, pair))), splits[0])
    return names.require(first, label), names.require(second, label)
