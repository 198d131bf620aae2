"""What a model predicts: labels or numbers, with the rows' weights, exposures and offsets."""
