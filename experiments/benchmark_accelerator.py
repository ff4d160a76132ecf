"""The accelerator's path: its padding, the host's work and, on a GPU, its speed.

Without a GPU the path runs on the CPU, which shows the first two.
"""

import json
import logging
import time
from logging.handlers import BufferingHandler
from unittest.mock import patch

import jax
import workloads
from benchmark_evidence import HIERARCHICAL
from timing import arguments, warm

import jbb


def cpu_seconds(data: jbb.Counts) -> tuple[float, float]:
    """Of one call: this thread's, which is the host, and the whole process's."""
    host, whole = time.thread_time(), time.process_time()
    jbb.evidence(HIERARCHICAL, data)
    return time.thread_time() - host, time.process_time() - whole


def useful_share(data: jbb.Counts) -> float:
    """Of the nodes that are computed, which jbb logs."""
    logger, handler = logging.getLogger("jbb"), BufferingHandler(1000)
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    jbb.evidence(HIERARCHICAL, data)
    needed, computed = map(sum, zip(*(record.args for record in handler.buffer), strict=True))
    return needed / computed


def main() -> None:
    options, facts = arguments(__doc__), {}
    large, has_gpu = workloads.small_counts(1_000_000), jax.default_backend() != "cpu"
    if has_gpu:
        for size in (100_000, 1_000_000):
            seconds = warm(lambda data=large[:size]: jbb.evidence(HIERARCHICAL, data))
            facts[f"data sets a second, of {size:,}"] = round(size / seconds)
    # On a CPU the accelerator's formulas are slow, and would flatter the host's share.
    usual = min(cpu_seconds(large)[1] for _ in range(2))
    with patch("jax.default_backend", lambda: "gpu"):
        facts["useful share of the nodes, at 100,000"] = round(useful_share(large[:100_000]), 3)
        host = min(cpu_seconds(large)[0] for _ in range(2))
    facts["the host's seconds, for a million"] = round(host, 3)
    if not has_gpu:
        facts["their share of the CPU time that evidence takes"] = round(host / usual, 3)
    facts["devices"] = [own.device_kind for own in jax.local_devices()]
    print(text := json.dumps(facts, indent=1))
    (options.out / "benchmark_accelerator.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
