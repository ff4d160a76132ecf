"""Error against CPU time for the hierarchical model's evidence: jbb beside other integrators.

dynesty and R's cubature and bridgesampling are optional; the study names those that it leaves out.
"""

import shutil
import subprocess
import time
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import baseline
import jax
import numpy as np
import pandas as pd
from integrand import REACH, standardised, stretched, truth
from scipy import integrate, special
from studies import panels, save, show, style, title
from timing import arguments, duration

import jbb

SEEDS = 5  # runs of a method that draws random numbers
FLOOR = 1e-12  # errors below this are rounding, and are drawn here

# The log evidence and CPU seconds of each run.
Runs = list[tuple[float, float]]


class Peer(NamedTuple):
    name: str
    measure: Callable[[jbb.Counts, float], Runs]
    setting: str = ""
    values: tuple[float, ...] = (0,)
    installed: Callable[[], bool] = lambda: True


def data_sets() -> dict[str, jbb.Counts]:
    generator = np.random.default_rng(0)
    rare = jbb.Hierarchical(mean=3e-6, spread=0.5), generator.integers(200_000, 2_000_000, 12)
    many = jbb.Hierarchical(mean=0.27, spread=0.2), generator.integers(20, 500, 2000)
    return {
        "ordinary": jbb.datasets.eczema().arm("control"),
        "rare events": jbb.simulate(*rare, seed=1),
        "2,000 groups": jbb.simulate(*many, seed=2),
    }


def timed(call: Callable[[], float], least: float = 0.1) -> tuple[float, float]:
    """A call's value, and its mean CPU time over at least `least` seconds, all threads counted."""
    start, values = time.process_time(), [call()]
    while time.process_time() - start < least:
        values.append(call())
    return float(values[0]), (time.process_time() - start) / len(values)


def warmed(method: Callable[[jbb.Counts, float], float]) -> Callable[[jbb.Counts, float], Runs]:
    def measure(data: jbb.Counts, setting: float) -> Runs:
        method(data, setting)
        return [timed(partial(method, data, setting))]

    return measure


def by_jbb(data: jbb.Counts, _: float = 0) -> float:
    return jbb.evidence(jbb.Hierarchical(), data).log_evidence


def by_laplace(data: jbb.Counts, _: float) -> float:
    return jbb.laplace(jbb.Hierarchical(), data).log_evidence


def by_numpy_grid(data: jbb.Counts, _: float) -> float:
    return baseline.numpy_grid(data.successes, data.trials)


def by_jax_grid(data: jbb.Counts, _: float) -> float:
    with jax.enable_x64():
        return np.asarray(baseline.jax_grid(1.0 * data.successes[None], 1.0 * data.trials[None]))[0]


def by_scipy(data: jbb.Counts, tolerance: float) -> float:
    log_density, offset = standardised(data.successes, data.trials)
    found = integrate.cubature(stretched(log_density), [-REACH] * 2, [REACH] * 2, rtol=tolerance)
    return np.log(found.estimate) + offset


def by_dynesty(data: jbb.Counts, live: int, seed: int) -> float:
    """From a logistic density around the mode, as the real prior would take many more steps."""
    from dynesty import NestedSampler

    log_density, offset = standardised(data.successes, data.trials)

    def log_ratio(z: np.ndarray) -> float:
        log_start = special.log_expit(z / 2) + special.log_expit(-z / 2) - np.log(2)
        return log_density(z[None])[0] - log_start.sum()

    generator = np.random.default_rng(seed)
    sampler = NestedSampler(log_ratio, lambda u: 2 * special.logit(u), 2, live, rstate=generator)
    sampler.run_nested(print_progress=False)
    return sampler.results["logz"][-1] + offset


def nested(data: jbb.Counts, live: int) -> Runs:
    import dynesty  # noqa: F401  (so that no run pays for it)

    return [timed(partial(by_dynesty, data, live, seed)) for seed in range(SEEDS)]


def in_r(method: str, runs: int, data: jbb.Counts, setting: float) -> Runs:
    counts = pd.DataFrame({"successes": data.successes, "trials": data.trials}).to_csv(index=False)
    command = map(str, ["Rscript", Path(__file__).with_suffix(".R"), method, setting, runs, REACH])
    done = subprocess.run(
        list(command), input=counts, stdout=subprocess.PIPE, text=True, check=True
    )
    return [tuple(map(float, line.split(","))) for line in done.stdout.split()]


@cache
def r_has(package: str) -> bool:
    probe = ["Rscript", "-e", f"quit(status = system.file(package = '{package}') == '')"]
    return bool(shutil.which("Rscript")) and subprocess.run(probe).returncode == 0


TOLERANCES = ("tolerance {:g}", (1e-2, 1e-4, 1e-6))
PEERS = (
    Peer("jbb.evidence", warmed(by_jbb)),
    Peer("jbb.laplace", warmed(by_laplace)),
    Peer("NumPy grid", warmed(by_numpy_grid)),
    Peer("JAX grid", warmed(by_jax_grid)),
    Peer("SciPy cubature", warmed(by_scipy), *TOLERANCES),
    *(
        Peer(f"R {rule}", partial(in_r, rule, 1), *TOLERANCES, partial(r_has, "cubature"))
        for rule in ("hcubature", "pcubature")
    ),
    Peer(
        "R bridgesampling",
        partial(in_r, "bridge_sampler", SEEDS),
        "{:,} draws",
        (1000, 10_000),
        partial(r_has, "bridgesampling"),
    ),
    Peer("dynesty", nested, "{:,} live points", (100, 1000), lambda: bool(find_spec("dynesty"))),
)


def measure(peers: list[Peer], name: str, data: jbb.Counts, nodes: int) -> pd.DataFrame:
    exact, doubt = truth(data.successes, data.trials, nodes)
    print(
        f"{name}: {data.describe()}; log evidence {exact:.10f}; "
        f"half the nodes change it by {doubt:.0e}; "
        f"jbb's first call {duration(timed(partial(by_jbb, data), 0)[1])}",
        flush=True,
    )
    rows = []
    for peer in peers:
        for value in peer.values:
            found, seconds = np.transpose(peer.measure(data, value))
            error = np.sqrt(np.mean((found - exact) ** 2))
            rows.append((name, peer.name, peer.setting.format(value), error, seconds.mean()))
    table = pd.DataFrame(rows, columns=["data", "method", "setting", "error", "seconds"])
    return table.assign(truth=exact, truth_error=doubt)


def draw(table: pd.DataFrame, path: Path) -> None:
    by_data = table.groupby("data", sort=False)
    figure, axes = panels(1, by_data.ngroups, height=3.8, sharex=True, sharey=True)
    for ax, (name, rows) in zip(axes.flat, by_data, strict=True):
        ax.axhline(1e-6, color="#BBBBBB", linewidth=1)
        for place, peer in enumerate(PEERS):
            if len(line := rows[rows["method"] == peer.name]):
                look = style(place) | {"markersize": 7, "linewidth": 1.0}
                look |= {"linestyle": ""} if len(line) == 1 else {}
                ax.loglog(line["seconds"], line["error"].clip(FLOOR), **look, label=peer.name)
        ax.set_xlabel("CPU seconds")
        title(ax, name.capitalize())
    axes[0, 0].set_ylabel("error in the log evidence")
    save(figure, path)


def main() -> None:
    options = arguments(__doc__)
    peers, inputs, nodes = [peer for peer in PEERS if peer.installed()], data_sets(), 301
    if missing := [peer.name for peer in PEERS if peer not in peers]:
        print(f"Not installed, so left out: {', '.join(missing)}.")
    if options.quick:
        peers = [peer._replace(values=peer.values[:1]) for peer in peers]
        inputs, nodes = {"ordinary": inputs["ordinary"]}, 151
    for data in () if options.quick else inputs.values():
        timed(partial(by_jbb, data), 8.0)  # until it has compiled
    table = pd.concat(measure(peers, name, data, nodes) for name, data in inputs.items())
    table.to_csv(options.out / "peers.csv", index=False)
    draw(table, options.out / "peers.png")

    table["cell"] = table["error"].map("{:.0e} in ".format) + table["seconds"].map(duration)
    wide = table.pivot_table("cell", ["method", "setting"], "data", "first", sort=False)
    print()
    show(wide.reset_index())


if __name__ == "__main__":
    main()
