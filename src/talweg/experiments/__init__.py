"""Data sets and experiments behind the published figures."""
