"""What a user waits for in a new process, beside the time that `import jax` takes."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import workloads
from timing import Ratio, arguments, once, report

import jbb

# Each prints the seconds that its work takes after its imports.
_TIMED = """
import time, numpy as np, jbb
jbb.compare, jbb.fit, jbb.evidence, jbb.simulate, jbb.HalfCauchy
H = jbb.Hierarchical()
def counts(*shape):
    return jbb.simulate(H, np.random.default_rng(1).integers(1, 50, shape), 1)
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
SCRIPT = """
repr(jbb.compare(counts(8)))
for groups in (8, 50, 500):
    jbb.fit(H, counts(groups)).groups()
jbb.fit(jbb.Hierarchical(spread=jbb.HalfCauchy(1)), counts(8)).groups()
"""
BATCH = "jbb.evidence(jbb.ZeroInflated(H), counts({}, 6))"


def ratios(repeats: int, quick: bool) -> Iterator[Ratio]:
    def run(cache: Path, *words: str) -> str:
        settings = {"env": os.environ | {"JBB_CACHE": str(cache)}, "capture_output": True}
        return subprocess.run([sys.executable, *words], check=True, text=True, **settings).stdout

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        one = workloads.as_frame(workloads.small_counts(1, 9)[0])
        one.to_csv(folder / "one.csv", index=False)
        one.assign(dose=range(9), batch=[*"abc"] * 3).to_csv(folder / "doses.csv", index=False)
        arms = workloads.as_frame(workloads.small_counts(2, 9)).rename(columns={"dataset": "arm"})
        arms.assign(group=arms.index % 9).to_csv(folder / "two.csv", index=False)

        def whole(*words: str) -> float:
            """Each run has an empty cache."""
            caches = [Path(tempfile.mkdtemp(dir=folder)) for _ in range(repeats)]
            return np.median([once(lambda own=own: run(own, *words)) for own in caches])

        yardstick = "import jax", whole("-c", "import jax")
        for command, file, most, *more in [
            ("compare", "one", 2),
            ("fit", "one", 2),
            ("contrast", "two", 2),
            ("report", "two", 4),
            ("fit", "doses", 3, "--formula=dose"),
            ("fit", "doses", 3, "--formula=dose+batch"),
        ][: 1 if quick else None]:
            out = ["-o", str(folder / "page.html")] * (command == "report")
            seconds = whole("-m", jbb.__name__, command, str(folder / f"{file}.csv"), *more, *out)
            work = " ".join(["jbb", command, *more])
            yield Ratio(f"{work}, empty cache", seconds, *yardstick, 1 / most)
        scripts = [
            ("compare and four fits, after the imports", SCRIPT, 1),
            ("a first batch of 5,000, zero-inflated", BATCH.format(5000), 10),
            ("the same in the next process", BATCH.format(5000), 2),
        ]
        for name, code, most in [] if quick else scripts:
            seconds = float(run(folder / "cache", "-c", _TIMED.format(code)))
            yield Ratio(name, seconds, *yardstick, 1 / most)


if __name__ == "__main__":
    options = arguments(__doc__)
    report(ratios(1 if options.quick else 3, options.quick), options.out / "benchmark_waiting.csv")
