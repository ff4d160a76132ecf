"""When jbb compiles, and what it keeps on disk."""

import os
import time

import jax
import numpy as np
import pandas as pd
import pytest

import jbb
from jbb.numerics.arrays import in_jax
from jbb.runtime import cache, kernels
from jbb.runtime.kernels import Kernel, repays


def doubled(x):
    return {"doubled": 2 * x, "compiled": 0 * x + in_jax([x])}


def factored(x):
    return jax.numpy.linalg.cholesky(x)


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("JBB_CACHE", str(tmp_path))
    return tmp_path


def test_a_first_job_must_repay_all_its_kernels_and_one_that_recurs_just_one():
    assert not repays("first", 5.0, kernels=4)
    assert repays("first", 0.1, kernels=4)
    assert repays("second", 9.0, kernels=4)


def test_a_search_counts_on_its_passes_but_not_on_coming_again():
    assert not any(repays("short", 0.5, kernels=4, passes=10) for _ in range(6))
    assert repays("long", 0.9, kernels=4, passes=10) and repays("long", 0.0, kernels=4, passes=10)


def test_everyday_calls_compile_nothing(monkeypatch):
    monkeypatch.setattr(Kernel, "on_device", None)
    arms = jbb.datasets.eczema().by_arm()
    batch = jbb.simulate(jbb.Hierarchical(), np.full((600, 6), 20), 0)
    assert jbb.compare(arms["control"]).table["converged"].all()
    assert jbb.effect(*arms.values()).converged
    assert len(jbb.fit(jbb.Hierarchical(spread="HalfCauchy(1)"), arms["control"]).groups()) == 6
    assert jbb.evidence(jbb.ZeroInflated(jbb.Hierarchical()), batch).converged.all()
    assert jbb.tune(jbb.Hierarchical(), batch[:100]).converged
    frame = pd.DataFrame({"key": np.arange(600) // 6, "y": batch.successes[:100].ravel(), "n": 20})
    assert len(jbb.screen(frame, "key")) == 100


def test_a_kept_kernel_is_neither_traced_nor_compiled_and_no_setting_changes(folder, monkeypatch):
    settings = dict(jax.config.values)
    assert Kernel(doubled)(np.arange(3.0))["compiled"].all()
    assert Kernel(factored)(4 * np.eye(2)) == pytest.approx(2 * np.eye(2))
    monkeypatch.setattr(jax.stages.Lowered, "compile", None)
    assert Kernel(factored)(9 * np.eye(2)) == pytest.approx(3 * np.eye(2))
    monkeypatch.setattr(jax, "jit", None)
    assert Kernel(doubled)(np.ones(3))["doubled"].tolist() == [2, 2, 2]
    assert dict(jax.config.values) == settings


def test_old_folders_go_and_other_things_stay(folder):
    def made(name, file, days):
        (folder / name).mkdir()
        (folder / name / file).touch()
        os.utime(folder / name, (time.time() - 86400 * days,) * 2)
        return name

    stay = [made(f"{day:016x}", "a.kernel", day) for day in (1, 2, 3)]
    stay += [made("notes", "a.kernel", 90), made("f" * 16, "thesis.tex", 90)]
    made("a" * 16, "a.kernel", 4), made("b" * 16, "jit_flat-0-cache", 40)
    Kernel(doubled)(np.arange(5.0))
    assert {path.name for path in folder.iterdir()} == {*stay, cache.folder().name}


def test_compare_computes_its_further_columns_when_they_are_read(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("jbb.analysis.compare.laplace_of", None)
        patch.setattr("jbb.inference.posterior.criteria", None)
        result = jbb.compare(jbb.Counts([5, 6, 4, 5], 20))
        assert result.converged and result.answers["variation"] != "yes"
    assert result.table[result.evidence.columns].equals(result.evidence)
    autodiff = jbb.laplace(jbb.Hierarchical(), result.data).log_evidence
    row = result.table.loc["hierarchical"]
    assert row["log_evidence"] + row["laplace_gap"] == pytest.approx(autodiff, abs=1e-3)


def test_compiled_and_uncompiled_results_agree(monkeypatch):
    data = jbb.datasets.eczema().arm("control")

    def results():
        compared = jbb.compare(data, "hierarchical")
        evidence, groups = (
            compared.evidence["log_evidence"],
            jbb.fit(jbb.Hierarchical(), data).groups(),
        )
        return [own.to_numpy() for own in (evidence, compared.pointwise, groups)]

    uncompiled = results()
    monkeypatch.setattr(kernels, "_COMPILING", 0)
    for found, expected in zip(results(), uncompiled, strict=True):
        assert found == pytest.approx(expected, abs=1e-7, nan_ok=True)


def test_a_kept_kernel_that_cannot_run_is_compiled_again(folder, monkeypatch):
    Kernel(doubled)(np.ones(7))
    monkeypatch.setattr(cache, "deserialize_and_load", lambda *_, **__: lambda *_: 1 / 0)
    assert Kernel(doubled)(np.ones(7))["doubled"].sum() == 14
