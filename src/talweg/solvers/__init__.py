"""Minimising a penalised loss: consensus rounds of local steps, and preconditioned L-BFGS."""
