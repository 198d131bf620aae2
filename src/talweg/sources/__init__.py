"""Files, folders, data frames and arrays, read as tables."""
