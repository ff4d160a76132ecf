"""Three small examples, also available on the command line as `--example NAME`."""

from jbb.data.counts import Counts
from jbb.errors import InputError


def germination() -> Counts:
    """Seeds that germinated in two samples."""
    return Counts([35, 15], [50, 20], groups=["sample 1", "sample 2"])


def drinkers() -> Counts:
    """Days with a drink, out of 7, for 100 people; a frequency table."""
    days = range(8)
    labels = [f"{day} of 7 days" for day in days]
    return Counts(days, 7, frequency=[22, 6, 18, 23, 18, 10, 3, 0], groups=labels)


def eczema() -> Counts:
    """Patients who improved in six trials, in the arms "treatment" and "control"."""
    studies = [
        "Di Rienzo 2014",
        "Galli 1994",
        "Kaufman 1974",
        "Qin 2014",
        "Sanchez 2012",
        "Silny 2006",
    ]
    return Counts(
        successes=[20, 10, 13, 35, 22, 7, 9, 11, 4, 21, 12, 0],
        trials=[23, 16, 16, 45, 31, 10, 15, 18, 10, 39, 29, 10],
        groups=studies * 2,
        arms=["treatment"] * 6 + ["control"] * 6,
        nouns="improvements,patients,studies",
    )


def load(name: str) -> Counts:
    """An example by its name."""
    examples = {example.__name__: example for example in (germination, drinkers, eczema)}
    if name not in examples:
        raise InputError(f"there is no example {name!r}; the examples are {', '.join(examples)}")
    return examples[name]()
