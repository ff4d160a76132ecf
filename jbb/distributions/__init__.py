"""Distributions of one quantity: posteriors, mixtures, contrasts and predicted counts."""
