"""Several devices, and the path that an accelerator takes, both on the CPU."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from batches import small_table

import jbb
from jbb.runtime import blocks

SCRIPT = """
import jax, jbb.cli.main
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 3)
assert len(jax.local_devices()) == 3
jbb.cli.main.main()
"""


def test_three_devices_give_the_results_of_one(tmp_path):
    frame, source, out = small_table(600), tmp_path / "in.parquet", tmp_path / "out.parquet"
    frame.to_parquet(source)
    subprocess.run(
        [sys.executable, "-c", SCRIPT, "screen", source, "--by", "key", "-o", out],
        env=os.environ | {"JBB_CACHE": str(tmp_path / "cache")},
        cwd=Path(jbb.__file__).parent.parent,
        check=True,
    )
    pd.testing.assert_frame_equal(pd.read_parquet(out), jbb.screen(frame, "key"), rtol=1e-10)


def accelerator(memory):
    return SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": memory})


@pytest.mark.parametrize("memory", [2**30, 2**33, 2**36])
def test_blocks_fit_an_accelerator_s_memory(monkeypatch, memory):
    monkeypatch.setattr(jax, "local_devices", lambda: [accelerator(memory)] * 2)
    monkeypatch.setattr(blocks, "CORES", 4)
    nodes = 64 * 32 * 28
    count = blocks.blocks_per_call(nodes)
    assert count % 2 == 0
    assert memory / 64 < count / 2 * nodes * blocks._BYTES_A_NODE <= memory / 8


def test_an_accelerator_s_path_gives_the_same_evidence(monkeypatch):
    data = jbb.Counts(np.random.default_rng(0).binomial(12, 0.3, (100, 4)), 12)
    model = jbb.Pooled(pytest.importorskip("numpyro.distributions").Kumaraswamy(1.0, 1.0))
    monkeypatch.setattr(jax, "local_devices", lambda: [accelerator(2**27)])
    expected = jbb.evidence(jbb.Pooled(jbb.Beta(1, 1)), data).log_evidence
    assert jbb.evidence(model, data).log_evidence == pytest.approx(expected, abs=1e-6)
