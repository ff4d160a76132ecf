"""Integrals under a screen's mixture prior, on nodes that many data sets have in common."""
