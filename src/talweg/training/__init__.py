"""Finding the weights: consensus rounds of local steps, and a finish on merged statistics."""
