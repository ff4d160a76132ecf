"""The largest inputs that jbb takes, as docs/limits.md states them."""

MOST_TRIALS = 10**12  # in a group
MOST_GROUPS = 10**7  # in a data set
MOST_ARMS = 1_000  # that each get an analysis of their own
MOST_ANALYSES = 1_000  # in one file, that each get a result of their own
FEWEST_TO_LEARN_FROM = 20  # data sets, for a prior on their rates and variation
MOST_INDEPENDENT = 10_000  # posteriors in one ranking
MOST_LEFT_OUT = 200  # groups that are each left out in turn
MOST_RANKED = 100_000  # groups of one fit
MOST_PARAMETERS = 128  # numbers in a model's parameters
MOST_COEFFICIENTS = 100  # of a formula
MOST_DIFFERENTIATED = 5  # free ones in an evidence with a gradient, which needs the quadrature
MOST_CHAINS = 1_000
MOST_DRAWS = 10**7  # in one call; for NUTS, the steps of all chains
MOST_DRAWN = 10**8  # numbers that one call draws and keeps: draws times groups
MOST_FILLED = 10**8  # entries of a batch that is nine tenths padding or repeats

MOST_ROWS = 50_000_000  # of a table that `read` holds whole
MOST_CELLS = 250_000_000  # of such a table
MOST_LONG_ROWS = 500_000_000  # of a long table, on one machine
MOST_COLUMNS = 20_000  # a sheet has 16,384
MOST_LINE = 1_000_000  # characters in a line of text
MOST_EXPANSION = 200  # of a large compressed file; real tables shrink 3 to 30 times
MOST_UNPACKED = 500_000_000  # bytes of a workbook, a zip archive or one JSON value
MOST_SHEET_CELLS = 30_000_000  # in the rectangle around those that are filled
