"""What a fit minimises for each row, and how a score becomes a prediction."""
