"""Losses, the linear model and its kernels, metrics, and the model file."""
