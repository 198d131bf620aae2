"""The part of the Hessian that pays, as a preconditioner. It only steers, so it is not exact."""
