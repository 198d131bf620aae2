"""Standard errors and tests, from the exact information of all rows."""
