"""Bayesian analysis of successes out of trials, counted in groups."""

import lazy_loader

__version__ = "0.1.0"

# The public names are in __init__.pyi, where type checkers see them. They load on first use, so
# that `import jbb` and `jbb --help` do not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
