"""Is a screen's 5% a true 5%? On simulated sites, and on real ones beside DSS and edgeR."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import false_discovery_control
from timing import arguments

import jbb

PEERS = ["DMLtest", "multiFactor", "edgeR"]
CASES = {
    "No effect": {"share": 0},
    "No effect; 2 replicates; concentrations vary": {"share": 0, "replicates": 2, "kind": "vary"},
    "No effect; concentrations 5 and 100": {"share": 0, "replicates": 8, "kind": "arms"},
    "No effect; one wild sample": {"share": 0, "kind": "outlier"},
    "1% effects; 4 replicates": {"share": 0.01, "replicates": 4},
    "10% effects": {},
    "50% effects, of one sign": {"share": 0.5, "signs": [1]},
    "30% normal effects; 8 replicates": {"share": 0.3, "replicates": 8, "normal": True},
    "2 replicates; concentrations vary": {"share": 0.3, "replicates": 2, "kind": "vary"},
    "8 replicates of 1 to 5 reads": {"share": 0.3, "replicates": 8, "most": 5},
    "Rare rates; concentration follows the mean": {"share": 0.3, "rare": True, "kind": "mean"},
    "Concentrations 5 and 100; 8 replicates": {"replicates": 8, "kind": "arms"},
    "Concentrations drawn for each arm": {"share": 0.2, "replicates": 4, "kind": "apart"},
    "One wild sample; 4 replicates": {"share": 0.2, "replicates": 4, "kind": "outlier"},
}


def simulated(
    sites: int,
    share: float = 0.1,
    replicates: int = 3,
    kind: str = "constant",
    signs: tuple[int, ...] = (-1, 1),
    most: int = 200,
    rare: bool = False,
    normal: bool = False,
) -> tuple[np.ndarray, ...]:
    """Successes and trials, as sites by samples, and each site's log odds ratio."""
    generator, side = np.random.default_rng(0), np.repeat([0.5, -0.5], replicates)
    u_shaped = logit(generator.beta(0.3, 0.3, sites).clip(1e-4, 1 - 1e-4))
    middle = (generator.normal(-4.5, 0.8, sites) if rare else u_shaped)[:, None]
    size = abs(generator.normal(0, 1.5, sites)) if normal else generator.uniform(1, 3, sites)
    effect = size * generator.choice(signs, sites) * (generator.random(sites) < share)
    concentration = {
        "constant": 20,
        "vary": np.exp(generator.normal(3, 1, (sites, 1))),
        "apart": np.exp(generator.normal(3, 1, (sites, 2))).repeat(replicates, axis=1),
        "mean": 3 / (expit(middle) * expit(-middle)),
        "arms": np.where(side > 0, 5, 100),
        "outlier": np.where(np.arange(len(side)) == 0, 2, 20),
    }[kind]
    rate = expit(middle + effect[:, None] * side)
    trials = generator.integers(1, most + 1, rate.shape)
    own = generator.beta(rate * concentration, (1 - rate) * concentration)
    return generator.binomial(trials, own), trials, effect


def thinned(table: pd.DataFrame, replicates: int, seed: int) -> tuple[np.ndarray, ...]:
    """Each site's samples dealt at random into two arms. At a tenth of the sites, one arm's
    commoner kind of read is thinned by a factor between e and e^3."""
    generator, wide = np.random.default_rng(seed), table.pivot(index="dataset", columns="group")
    dealt = generator.permuted(np.indices(wide["trials"].shape)[1], axis=1)[:, : 2 * replicates]
    y, n = (np.take_along_axis(wide[name].to_numpy(), dealt, 1) for name in ("successes", "trials"))
    reads, has_effect = np.array([y, n - y]), generator.random(len(y)) < 0.1
    commoner = np.arange(2)[:, None, None] == reads.sum(axis=2).argmax(axis=0)[:, None]
    in_arm = (np.arange(2 * replicates) < replicates) ^ (generator.random((len(y), 1)) < 0.5)
    fewer = generator.binomial(reads, np.exp(-generator.uniform(1, 3, (len(y), 1))))
    reads = np.where(commoner & in_arm & has_effect[:, None], fewer, reads)
    return reads[0], reads.sum(axis=0), has_effect


def screened(successes: np.ndarray, trials: np.ndarray) -> pd.DataFrame:
    site, sample = np.indices(trials.shape).reshape(2, -1)
    arm = np.where(2 * sample < trials.shape[1], "case", "control")
    table = pd.DataFrame({"key": site, "arm": arm, "y": successes.ravel(), "n": trials.ravel()})
    return jbb.screen(table, "key", arm="arm")


def by_peers(
    successes: np.ndarray, trials: np.ndarray, names: list[str]
) -> tuple[pd.DataFrame, list[float]]:
    """Their p-values, and the seconds that each took."""
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "in.csv"), Path(folder, "out.csv")
        pd.DataFrame(np.hstack([successes, trials])).to_csv(paths[0], index=False)
        words = ["Rscript", Path(__file__).with_name("screens.R"), *paths, *names]
        run = subprocess.run(words, capture_output=True, text=True, check=True)
        return pd.read_csv(paths[1]).fillna(1), [*map(float, run.stdout.split())]


def calibration(sites: int) -> Iterator[dict[str, object]]:
    for name, case in CASES.items():
        *counts, effect = simulated(sites, **case)
        found = screened(*counts)
        discovered, signed = found.q_value <= 0.05, found.local_fsr < 0.2
        yield {
            "case": name,
            "discoveries": discovered.sum(),
            "false": (effect == 0)[discovered].sum() / max(discovered.sum(), 1),
            "share": found.attrs["shares"]["effect"],
            "coverage": ((found.lower <= effect) & (effect <= found.upper)).mean(),
            "signs expected wrong": found.local_fsr[signed].sum(),
            "signs wrong": (np.sign(found.log_odds_ratio) != np.sign(effect))[signed].sum(),
        }


def true_at(scores: np.ndarray, has_effect: np.ndarray, false_share: float) -> int:
    """Down a ranking, the true sites before more than this share is false."""
    true = has_effect[np.argsort(scores, kind="stable")].cumsum()
    return int(true[true >= (1 - false_share) * np.arange(1, len(true) + 1)].max(initial=0))


def beside_peers(table: pd.DataFrame) -> Iterator[dict[str, object]]:
    for replicates in (3, 4, 8):
        runs = []
        for seed in range(3):
            *counts, has_effect = thinned(table, replicates, seed)
            found = screened(*counts)
            own = {"jbb": found.local_fdr, "jbb q": found.q_value, "effect": has_effect}
            for name, p in by_peers(*counts, PEERS)[0].items() if shutil.which("Rscript") else ():
                own |= {name: p, f"{name} q": false_discovery_control(p)}
            runs.append(pd.DataFrame(own))
        runs = pd.concat(runs)
        for name in (name for name in ["jbb", *PEERS] if name in runs):
            discovered, ranked = runs[f"{name} q"] <= 0.05, runs[[name, "effect"]].to_numpy().T
            yield {
                "replicates": replicates,
                "method": name,
                "discoveries": discovered.sum(),
                "false": (discovered & ~runs["effect"]).sum(),
            } | {f"true at {s:.0%}": true_at(ranked[0], ranked[1] > 0, s) for s in (0.05, 0.15)}


def main() -> None:
    options = arguments(__doc__)
    tables = {"screens": pd.DataFrame(calibration(60 if options.quick else 20_000))}
    if options.data:
        real = pd.read_csv(options.data / "rrbs_methylation.csv.gz")
        tables["screens_real"] = pd.DataFrame(beside_peers(real))
    for name, table in tables.items():
        print(table.round(3).to_string(index=False))
        table.to_csv(options.out / f"{name}.csv", index=False)


if __name__ == "__main__":
    main()
