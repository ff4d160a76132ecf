"""What looking at a running A/B test many times does to each rule for stopping it."""

import numpy as np
import pandas as pd
from timing import arguments

import jbb

BASELINE, LIFT, TRIALS, LOOKS = 0.024, 0.05, 262_000, (1, 5, 20)


def calls(first: np.ndarray, second: np.ndarray, trials: np.ndarray) -> dict[str, np.ndarray]:
    """By rule, at each look: 1 where it names the first arm, -1 the second, and 0 neither."""
    fits = [
        jbb.fit(jbb.Pooled(), jbb.Counts(y[..., None], (trials + 0 * y)[..., None]))
        for y in (first, second)
    ]
    greater = jbb.contrast(*fits).probability_greater
    both = jbb.Counts(
        np.stack([first, second], axis=-1), np.tile(trials[:, None], (len(first), 1, 2))
    )
    many, one = (jbb.evidence(m, both).log_evidence for m in (jbb.Hierarchical(), jbb.Pooled()))
    side, sure = np.sign(greater - 0.5), np.maximum(greater, 1 - greater)
    return {
        "best with probability 0.95": side * (sure >= 0.95),
        "95% interval excludes 0": side * (sure >= 0.975),
        "Bayes factor of 3": side * (many - one >= np.log(3)),
    }


def main() -> None:
    options = arguments(__doc__)
    generator, most, rows = np.random.default_rng(0), max(LOOKS), {}
    shape, step = (20 if options.quick else 4000, most), TRIALS // most
    for truth, lift in {"false alarms": 0, "power": LIFT}.items():
        arms = (generator.binomial(step, BASELINE * f, shape).cumsum(1) for f in (1 + lift, 1))
        for rule, named in calls(*arms, step * np.arange(1, most + 1)).items():
            for looks in LOOKS:
                seen = named[:, most // looks - 1 :: most // looks]
                stopped = seen[range(len(seen)), (seen != 0).argmax(axis=1)]
                rows.setdefault((rule, truth), {})[looks] = (
                    stopped > 0 if lift else stopped != 0
                ).mean()
    table = pd.DataFrame(rows).T.sort_index()
    print(table.round(3))
    table.to_csv(options.out / "peeking.csv")


if __name__ == "__main__":
    main()
