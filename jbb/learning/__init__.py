"""Empirical Bayes: priors and models' shares learnt from a batch, and false discovery rates."""
