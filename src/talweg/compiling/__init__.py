"""Turns plain Python functions into machine code, cached on disk."""
