"""Counts from a file or a data frame."""

from typing import Any

from jbb.counts import Counts


def read(source: Any, **options: Any) -> Counts:
    """The counts in a tidy CSV file."""
    import pyarrow.csv

    table = pyarrow.csv.read_csv(source)
    roles = ("successes", "trials", "failures", "frequency", "group", "arm")
    names = {role: options.get(role) or role for role in roles}
    found = {r: table[n].to_numpy() for r, n in names.items() if n in table.column_names}
    data = Counts(groups=found.pop("group", None), arms=found.pop("arm", None), **found)
    data.reading = "one row a group"
    return data
