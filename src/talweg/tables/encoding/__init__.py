"""From the profile of each column to its features, and from their weights back to its units."""
