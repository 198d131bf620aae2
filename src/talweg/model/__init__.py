"""A fitted model: its scores, metrics, summary and file."""
