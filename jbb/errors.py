"""What jbb raises and warns with."""

IMPOSSIBLE = "the counts are impossible under this model's fixed parameters"


class InputError(ValueError):
    """Counts, a prior, an option or a file that cannot be used; the message says where and why."""


class ConvergenceWarning(UserWarning):
    """A computation stopped short of its accuracy; the message says what to do."""
