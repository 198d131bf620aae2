"""What a model gave its training rows, which other rows are set against."""

from dataclasses import dataclass

from talweg.arrays import Floats


@dataclass(frozen=True)
class Reference:
    """The files of earlier releases have none."""

    centres: Floats
    """By output and term, in the order of the features: the mean of its part of the scores."""
    histogram: Floats
    """Of the scores without any offset, or under softmax of the likeliest classes."""
