"""The options of a fit, checked in one place, and the methods that give them their defaults."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

from talweg.errors import TalwegError, listed, quoted
from talweg.losses.registry import LOSSES
from talweg.rules import RULES
from talweg.settings import ABOUT, MODELS, Settings
from talweg.sources.read_options import ReadOptions

MAX_WORKERS = 1024
MAX_RANK = 256
MAX_FOLDS = 100
WITH_CURVES = ("additive", "neural")
OF_THE_LOSSES = {x.option: x.parameter for x in LOSSES.values() if x.option and x.parameter}
_REPEATABLE = [name for name in ABOUT if getattr(Settings, name) == ()]
_OF_THE_FILES = tuple(ReadOptions.__annotations__)
_OF_THE_MACHINE = ("memory", "spark", "exchange", "device", "time_limit")
_OF_THE_RUN = ("checkpoint", "warm_start", "validation", *_OF_THE_MACHINE)


@dataclass(frozen=True)
class Method:
    optimizer: str
    tau: int
    drift: float


METHODS = {
    "auto": Method("adagrad", tau=10, drift=0.0),
    "casgd": Method("casgd", tau=10, drift=0.5),
    "local-sgd": Method("sgd", tau=10, drift=0.0),
    "sync-sgd": Method("sgd", tau=1, drift=0.0),
}


@dataclass(kw_only=True)
class Options(Settings):
    """Settings that have been checked, each in its one plain form."""

    labelled: bool = False
    """Whether the target holds labels, even if no loss says so."""
    chooses_link: bool = False
    """Whether the fit may take a log link for the squared loss, which the user did not name."""
    has_splits: bool = False
    """Whether `cv` listed rows, as scikit-learn's tools do for any parameter of that name."""
    inherited: Collection[str] = ()
    """The options that came with the model to start from."""

    def __post_init__(self) -> None:
        self._choose("loss", LOSSES)
        self._choose("method", METHODS)
        self._choose("optimizer", RULES)
        self._choose("model", MODELS)
        self._choose("device", ("auto", "cpu", "cuda"))
        self._choose("exchange", ("jobs", "server"))
        self._choose("errors", ("classical", "robust"))
        if isinstance(self.base, Mapping):
            self.base = [f"{name}={level}" for name, level in self.base.items()]
        for name in _REPEATABLE:
            setattr(self, name, as_texts(getattr(self, name)))
        if self.drift == 1:
            raise TalwegError(
                "drift must be below 1: workers send (1 - drift) of their change, "
                "so at 1 the model never moves"
            )
        self.l2 = _l2_from_text(self._given("l2"))
        if self.l2 != "auto":
            self._number("l2", float, 0, 1e100)
        self._number("l1", float, 0, 1e100)
        self._number("rank", int, 1, MAX_RANK)
        self._number("pairs", int, 0, 10**6)
        for name, parameter in OF_THE_LOSSES.items():
            self._number(name, float, parameter.low, parameter.high)
        self._number("learning_rate", float, 1e-100, 1e100)
        self._number("time_limit", float, 1e-3, 1e9)
        self._number("holdout", float, 0.001, 0.999)
        self.has_splits = self.has_splits or isinstance(self.cv, list)
        self.cv = None if self.has_splits else self.cv
        self._number("cv", int, 2, MAX_FOLDS)
        self._number("drift", float, 0, 1)
        self._number("batch_growth", float, 1, 1e6)
        self._number("tol", float, 1e-15, 1)
        self._number("epochs", int, 1, 10**7)
        self._number("workers", int, 1, MAX_WORKERS)
        self._number("tau", int, 1, 10**7)
        self._number("batch_size", int, 1, 2**62)
        self._number("seed", int, 0, 2**64)
        self.class_weight = _class_weight_from_text(self.class_weight)
        self.bands = _bands_from(self.bands) if self.bands else None
        self._check_together()
        self._settle_judging()
        self._settle_loss()
        if self.model in WITH_CURVES and self.loss is None and self.offset is None:
            self.chooses_link = True

    def _settle_judging(self) -> None:
        if self.split_by is not None:
            self.split_by = str(self.split_by)
            self.holdout = self.holdout or (None if self.cv else 0.2)
        if sum(x is not None for x in (self.holdout, self.cv, self.validation)) > 1:
            raise TalwegError(
                "holdout, cv and validation each name the rows to judge by; give one"
                + " (split_by alone means a holdout)" * (self.split_by is not None)
            )
        if len(self.cluster) > 2:
            raise TalwegError(
                f"errors are clustered one or two ways, not by {listed(self.cluster)}"
            )
        if self.cluster and self.errors == "classical":
            raise TalwegError("clustered errors are robust ones; leave out errors=classical")
        if self.class_weight is not None and self.errors == "classical":
            raise TalwegError("class weights bend the likelihood, so only robust errors hold")
        self.errors = "robust" if self.cluster else self.errors
        if self.errors and self.model not in ("linear", "additive"):
            raise TalwegError("standard errors are for the linear and additive models")
        if self.base and self.model != "linear":
            raise TalwegError("base levels are for the linear model; the others centre their terms")
        if self.errors and self.model == "linear" and self.l2 == "auto" and not self.l1:
            self.l2 = 0.0

    @property
    def holds_out(self) -> bool:
        return bool(self.holdout or self.cv)

    def _settle_loss(self) -> None:
        """Without a loss, a loss's own option names it."""
        given = [name for name in OF_THE_LOSSES if getattr(self, name) is not None]
        if len(given) == len(OF_THE_LOSSES):  # As they are stored.
            given = [name for name in given if getattr(self, name) != OF_THE_LOSSES[name].default]
        if self.loss is None and given and not self.labelled:  # Any others get a note.
            self.loss = next(x.name for x in LOSSES.values() if x.option == given[0])
        for name, parameter in OF_THE_LOSSES.items():
            setattr(self, name, getattr(self, name) or parameter.default)
        if self.loss == "tweedie":  # At its ends the family has other formulas.
            self.loss = {1.0: "poisson", 2.0: "gamma"}.get(self.tweedie_power or 0, self.loss)

    def _check_together(self) -> None:
        if self.method == "sync-sgd" and self.tau not in (None, 1):
            raise TalwegError(f"sync-sgd merges after every step; for tau={self.tau} use local-sgd")
        if self.rank and self.model != "fm":
            raise TalwegError("a rank is for the model fm; pass that too")
        if self.pairs is not None and self.model not in WITH_CURVES:
            raise TalwegError("pairs are for the additive model; pass that too")
        if (self.increasing or self.decreasing) and self.model not in ("linear", "additive"):
            raise TalwegError("increasing and decreasing are for the linear and additive models")
        if self.l1 and (self.model, self.method) != ("linear", "auto"):
            raise TalwegError(
                "l1 needs the linear model and the method auto, which give exact zeros"
            )

    @property
    def shapes_rounds(self) -> bool:
        """Whether any option of the consensus rounds was given."""
        own = self.optimizer, self.learning_rate, self.tau, self.drift, self.batch_size
        return any(x is not None for x in own) or max(self.batch_growth, self.workers or 1) > 1

    def stored(self) -> dict[str, Any]:
        """The options that shape the model, as JSON holds them. Paths of this run are left out."""
        own = {x: getattr(self, x) for x in ABOUT if x not in _OF_THE_RUN + _OF_THE_FILES}
        if isinstance(self.class_weight, Mapping):
            own["class_weight"] = {str(k): float(v) for k, v in self.class_weight.items()}
        return own | {"loss": None} if self.chooses_link else own

    def _given(self, name: str) -> Any:
        """The option's value, with None standing for its default."""
        if getattr(self, name) is None:
            setattr(self, name, getattr(Options, name))
        return getattr(self, name)

    def _choose(self, name: str, choices: Collection[str]) -> None:
        if (value := self._given(name)) is None:
            return
        if str(value).lower() not in choices:
            raise TalwegError(f"{name} must be one of {', '.join(choices)}, not {quoted(value)}")
        setattr(self, name, str(value).lower())

    def _number(self, name: str, kind: type, low: float, high: float) -> None:
        if (value := self._given(name)) is None:
            return
        abstract, noun = (Integral, "a whole number") if kind is int else (Real, "a number")
        if not isinstance(value, abstract) or math.isnan(value) or not low <= kind(value) <= high:
            raise TalwegError(
                f"{name} must be {noun} from {low:g} to {high:g}, not {quoted(value)}"
            )
        setattr(self, name, kind(value))


def as_texts(given: Any) -> list[str]:
    """An option that may be repeated."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(map(str, given if several else {given} - {None}))


def _l2_from_text(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    try:
        return "auto" if given.lower() == "auto" else float(given)
    except ValueError:
        raise TalwegError(f"l2 must be auto or a number, not {quoted(given)}") from None


def _class_weight_from_text(given: Any) -> Any:
    """The command line's `balanced`, or its `LABEL=WEIGHT` once for each label."""
    if not isinstance(given, str | list | tuple):
        return given
    texts = [given] if isinstance(given, str) else list(map(str, given))
    if [text.lower() for text in texts] == ["balanced"]:
        return "balanced"
    try:
        return {label: float(x) for label, x in (text.rsplit("=", 1) for text in texts)} or None
    except ValueError:
        raise TalwegError(
            f"class_weight must be balanced, or LABEL=WEIGHT, not {listed(texts)}"
        ) from None


def _bands_from(given: Any) -> dict[str, list[float]]:
    bands: dict[str, list[float]] = {}
    listing = given.items() if isinstance(given, Mapping) else given
    for each in listing if isinstance(given, Mapping | list | tuple) else [given]:
        try:
            name, edges = each.rsplit("=", 1) if isinstance(each, str) else each
            edges = [float(x) for x in (edges.split(",") if isinstance(edges, str) else edges)]
        except (TypeError, ValueError):
            edges = []
        if not (edges and all(low < high for low, high in pairwise([-math.inf, *edges, math.inf]))):
            problem = "a column and its finite edges from low to high, as in age=18,25,40"
            raise TalwegError(f"bands must be {problem}, not {quoted(each)}")
        if bands.setdefault(str(name), edges) != edges:
            raise TalwegError(f"{quoted(name)} is given two sets of bands")
    return bands
