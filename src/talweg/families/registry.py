"""Every model family, by the name that `--model` gives it."""

from talweg.families.additive import Additive
from talweg.families.base import Family
from talweg.families.fm import FactorizationMachine
from talweg.families.linear import Linear
from talweg.families.neural import Neural

_FAMILIES: list[type[Family]] = [Linear, Additive, Neural, FactorizationMachine]
FAMILIES = {family.name: family for family in _FAMILIES}
