"""The largest inputs that jbb takes, as docs/limits.md states them."""

MOST_TRIALS = 10**12  # in a group
MOST_GROUPS = 10**7  # in a data set
MOST_ARMS = 1_000  # that each get an analysis of their own
MOST_INDEPENDENT = 10_000  # posteriors in one ranking
MOST_RANKED = 100_000  # groups of one fit
MOST_DRAWS = 10**7
MOST_DRAWN = 10**8  # numbers that one call draws and keeps: draws times groups
