"""Evidence, posteriors, sampling and tuning, each written once for any model."""
