"""The neural model: a network that adds to the scores of a model below it."""
