"""Every public call and command: cold and warm, small, large and ten times that, with memory.

Each runs in a process of its own. Sizes count groups, or data sets for the calls on batches.
The variable CALLS picks some of them, as in CALLS="compare;jbb fit".
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import workloads
from timing import arguments, duration, once

import jbb

MODEL, POINT = jbb.Hierarchical(), {"mean": 0.1, "spread": 0.5}
GROUPS, DATA_SETS, FEW = (9, 1000, 10_000), (100, 30_000, 300_000), (3, 30, 300)


def counts(*shape: int, mean: float = 0.07, seed: int = 11) -> jbb.Counts:
    """Trials from 3 to 3,000; unlike any input that the kernels were tuned on."""
    trials = 10 ** np.random.default_rng(shape).uniform(0.5, 3.5, shape)
    return jbb.simulate(jbb.Hierarchical(mean, 0.4), trials.astype(int), seed)


def arms(groups: int) -> list[jbb.Counts]:
    return [counts(groups), counts(groups, mean=0.09, seed=12)]


def batch(data_sets: int) -> jbb.Counts:
    return counts(data_sets, 5)


def file_of(frame: pd.DataFrame) -> str:
    frame.to_csv(path := f"{len(frame)}.csv", index=False)
    return path


def tidy(groups: int) -> str:
    return file_of(workloads.as_frame(counts(groups)))


def long(data_sets: int) -> str:
    return file_of(workloads.as_frame(batch(data_sets)))


def two_arms(groups: int) -> str:
    frames = dict(zip(("new", "control"), map(workloads.as_frame, arms(groups)), strict=True))
    return file_of(pd.concat(frames, names=["arm", "group"]).reset_index())


def traced(function: Callable[..., Any], *arguments: Any) -> Callable[[jbb.Counts], Any]:
    def call(data: jbb.Counts) -> Any:
        with jax.enable_x64():
            return jax.block_until_ready(function(MODEL, *arguments, data))

    return call


def command(*words: str) -> Callable[[str], Any]:
    settings = {"env": os.environ | {"JBB_CACHE": "cache"}, "capture_output": True, "check": True}
    return lambda path: subprocess.run([sys.executable, "-m", "jbb", *words, path], **settings)


def fits(data: list[jbb.Counts]) -> list[Any]:
    return [jbb.fit(MODEL, arm) for arm in data]


# For each: its sizes, what makes its input, and the call.
CALLS: dict[str, tuple[tuple[int, ...], Callable[[int], Any], Callable[[Any], Any]]] = {
    "read": (GROUPS, tidy, lambda path: jbb.read(path)),
    "simulate": (GROUPS, counts, lambda data: jbb.simulate(MODEL, data.trials)),
    "log_likelihood": (GROUPS, counts, traced(jbb.log_likelihood, POINT)),
    "log_joint": (GROUPS, counts, traced(jbb.log_joint, POINT)),
    "log_evidence": (GROUPS, counts, traced(jbb.log_evidence)),
    "evidence": (GROUPS, counts, lambda data: jbb.evidence(MODEL, data)),
    "laplace": (GROUPS, counts, lambda data: jbb.laplace(MODEL, data)),
    "compare": (GROUPS, counts, lambda data: jbb.compare(data).table),
    "fit, summary": (GROUPS, counts, lambda data: jbb.fit(MODEL, data).summary()),
    "fit, groups": (GROUPS, counts, lambda data: jbb.fit(MODEL, data).groups()),
    "fit, check": (GROUPS, counts, lambda data: jbb.fit(MODEL, data).check()),
    "plot": (GROUPS, counts, lambda data: jbb.fit(MODEL, data).plot().savefig("plot.png")),
    "mle": (GROUPS, counts, lambda data: jbb.mle(MODEL, data)),
    "sample": (GROUPS, counts, lambda data: jbb.sample(MODEL, data)),
    "sensitivity": (GROUPS, counts, lambda data: jbb.sensitivity(data)),
    "contrast": (GROUPS, arms, lambda data: jbb.contrast(*fits(data)).summary()),
    "rank": (GROUPS, arms, lambda data: jbb.rank(fits(data)).table),
    "effect": (GROUPS, arms, lambda data: jbb.effect(*data).summary()),
    "evidence, batch": (DATA_SETS, batch, lambda data: jbb.evidence(MODEL, data)),
    "laplace, batch": (DATA_SETS, batch, lambda data: jbb.laplace(MODEL, data)),
    "fit, batch": (FEW, batch, lambda data: jbb.fit(MODEL, data).summary()),
    "tune": (DATA_SETS, batch, lambda data: jbb.tune(MODEL, data)),
    "screen": (DATA_SETS, long, lambda path: jbb.screen(path, by="dataset")),
    "jbb compare": (GROUPS, tidy, command("compare")),
    "jbb fit": (GROUPS, tidy, command("fit")),
    "jbb contrast": (GROUPS, two_arms, command("contrast")),
    "jbb report": (GROUPS, tidy, command("report")),
    "jbb tune": (DATA_SETS, long, command("tune", "--by", "dataset")),
    "jbb screen": (DATA_SETS, long, command("screen", "--by", "dataset", "-o", "out.parquet")),
}


def measure(name: str, steps: int) -> dict[str, Any]:
    """The first call's time, each size's second, and the peak memory of all."""
    sizes, make, call = CALLS[name]
    row: dict[str, Any] = {"call": name, "sizes": " / ".join(f"{size:,}" for size in sizes)}
    for label, size in zip(("small", "large", "10 x large"), sizes[:steps], strict=False):
        data = make(size)
        row.setdefault("cold", once(lambda data=data: call(data)))
        row[label] = once(lambda data=data: call(data))
    who = resource.RUSAGE_CHILDREN if name.startswith("jbb") else resource.RUSAGE_SELF
    return row | {"peak MB": resource.getrusage(who).ru_maxrss // 1024}


def main() -> None:
    options, rows = arguments(__doc__), []
    names = os.environ.get("CALLS", "read" if options.quick else ";".join(CALLS)).split(";")
    for name in names:
        program = (
            f"import json, sys; sys.path.insert(0, {str(Path(__file__).resolve().parent)!r});"
            "from benchmark_calls import measure;"
            f"print(json.dumps(measure({name!r}, {1 if options.quick else 3})))"
        )
        with tempfile.TemporaryDirectory() as folder:
            output = subprocess.check_output([sys.executable, "-c", program], cwd=folder)
        rows.append(json.loads(output))
        cells = [duration(x) if isinstance(x, float) else str(x) for x in rows[-1].values()]
        print(f"| {' | '.join(cells)} |", flush=True)
    pd.DataFrame(rows).to_csv(options.out / "benchmark_calls.csv", index=False)


if __name__ == "__main__":
    main()
