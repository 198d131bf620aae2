"""A table as named columns of Arrow chunks, wherever it came from."""
