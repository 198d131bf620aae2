"""Choices made on held-out rows, such as that of the penalty."""
