"""Nested quadrature, the engine for up to three free parameters."""
