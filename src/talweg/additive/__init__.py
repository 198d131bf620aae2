"""Fitting the additive model: which curves and pairs it has, how smooth, and their weights."""
