"""From prepared rows, on any engine, to a model and its summary."""
