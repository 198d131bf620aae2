"""Predictions, and the key columns beside them, as files."""
