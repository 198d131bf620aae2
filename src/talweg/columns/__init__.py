"""What the cells of a column mean: numbers, dates, levels or nothing."""
