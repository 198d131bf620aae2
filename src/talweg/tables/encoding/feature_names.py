"""What a note calls some encoded features."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from talweg.tables.encoding.columns import MISSING
from talweg.tables.encoding.effects import names_of
from talweg.tables.encoding.encoder import Encoder
from talweg.tables.encoding.matrix import Matrix

_MOST = 50


@dataclass(frozen=True)
class FeatureNames:
    encoder: Encoder

    def features(self, features: Iterable[int]) -> Iterator[str]:
        """As the coefficients are named."""
        return (self._name(feature, by_term=False) for feature in features)

    def terms(self, features: Iterable[int]) -> list[str]:
        """Each column or derived term once."""
        return list(dict.fromkeys(self._name(x, by_term=True) for x in islice(features, _MOST)))

    def _name(self, feature: int, by_term: bool) -> str:
        for term, own in self.encoder.features_of.items():
            if own.start <= feature < own.stop:
                if by_term and not isinstance(term, Matrix):
                    return term.name
                return next(islice(names_of(term), feature - own.start, None))
        [name] = (name for name, at in self.encoder.gap_features.items() if at == feature)
        return f"{name}={MISSING}"
