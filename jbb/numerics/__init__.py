"""Special functions, quadrature and mode finding. No statistics."""
