"""The kinds of term: how raw columns become features, and weights become effects again."""
