"""The path that an accelerator takes. Without one it runs on the CPU, as if that were one."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from conftest import ROOT
from test_routes import DATA, truth

import jbb
from jbb.data.tables import Table
from jbb.inference.problem import Problem
from jbb.inference.quadrature import device, engine
from jbb.inference.quadrature.sizes import ROUTES
from jbb.models.hints.base import hints_for
from jbb.runtime import blocks

SCRIPT = """
import jax, numpy as np, pandas as pd, jbb, jbb.runtime.kernels
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.default_backend = lambda: "gpu"
successes = np.random.default_rng(0).binomial(12, 0.3, 404)
frame = pd.DataFrame({"key": np.arange(404) // 4, "y": successes, "n": 12})
priors = {"spread": 0.5, "rate": "Beta(3, 7)"}
uncompiled = jbb.screen(frame, "key", priors=priors)
jbb.runtime.kernels._COMPILING = 0
on_devices = jbb.screen(frame, "key", priors=priors)
pd.testing.assert_frame_equal(on_devices, uncompiled, rtol=1e-10)
"""


@pytest.fixture
def accelerator(monkeypatch):
    if jax.default_backend() == "cpu":
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def test_two_devices_share_a_screen_and_their_kernels_are_kept(tmp_path):
    environment = os.environ | {"JBB_CACHE": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    for _ in range(2):
        run = subprocess.run(
            [sys.executable, "-c", SCRIPT],
            env=environment,
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        assert run.returncode == 0, run.stderr
    assert len([*tmp_path.rglob("*.kernel")]) >= 4


@pytest.mark.parametrize("memory", [2**30, 2**33, 80 * 10**9])
def test_work_is_sized_by_the_card_s_memory(monkeypatch, memory):
    class Card:
        def memory_stats(self):
            return {"bytes_limit": memory}

    monkeypatch.setattr(jax, "local_devices", lambda: [Card()])
    assert memory / 16 < blocks.room(1000) * 1000 <= memory / 8


def test_the_routes_on_a_device_against_the_reference(accelerator, monkeypatch):
    monkeypatch.setattr(device, "ROUTES", (ROUTES[1], ROUTES[-1]))
    monkeypatch.setattr(engine, "integrate_adaptively", None)
    monkeypatch.setattr("jbb.runtime.kernels._COMPILING", 0)
    members = np.arange(300) % len(DATA)
    data = jbb.Counts(*map(list, zip(*(DATA[i] for i in members), strict=True)))
    result = engine.Quadrature(as_batch=True).evidence(Problem(jbb.Hierarchical(), Table.of(data)))
    missed = abs(result.log_evidence - [truth(i, "default", False) for i in members])
    assert (missed < result.error).all() and result.converged.all()


def test_a_route_lowers_for_cuda_with_none_of_the_cpu_s_workarounds(accelerator):
    def first_route(successes, trials):
        batch = device.Batch.of(
            hints_for(jbb.Hierarchical()), Table.of(jbb.Counts(successes, trials))
        )
        start = device.Progress({}, np.ones(len(trials), bool))
        return device.take_route(batch, start, True, ROUTES[0], None, len(trials))

    with jax.enable_x64():
        counts = np.ones((2, 4096, 6))
        text = jax.export.export(jax.jit(first_route), platforms=["cuda"])(*counts).mlir_module()
    assert "callback" not in text and "bitcast_convert" not in text
