"""What all results share, and what type checkers see of the package."""

import ast
import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist

import jbb
from jbb.numerics.arrays import in_jax
from jbb.runtime.kernels import Kernel

ECZEMA = jbb.datasets.eczema()
TREATED, CONTROL = ECZEMA.arm("treatment"), ECZEMA.arm("control")
POOLED = [jbb.fit(jbb.Pooled(), jbb.Counts(y, 100)) for y in (10, 14, 20)]
MAKERS = {
    jbb.Comparison: lambda: jbb.compare(CONTROL, [jbb.Pooled(), jbb.Separate()]),
    jbb.ByArm: lambda: jbb.compare(ECZEMA, [jbb.Pooled(), jbb.Separate()]),
    jbb.Posterior: lambda: POOLED[0],
    jbb.Checks: lambda: jbb.fit(jbb.Pooled(), CONTROL).check(),
    jbb.MaximumLikelihood: lambda: jbb.mle(jbb.Pooled(), CONTROL),
    jbb.Contrast: lambda: jbb.contrast(*POOLED[:2]),
    jbb.Ranking: lambda: jbb.rank(POOLED),
    jbb.GroupRanking: lambda: jbb.rank(jbb.fit(jbb.Separate(), CONTROL)),
    jbb.Effect: lambda: jbb.effect(TREATED, CONTROL),
    jbb.ArmComparison: lambda: jbb.compare_arms(ECZEMA),
    jbb.Tuning: lambda: jbb.tune(jbb.Pooled(), jbb.Counts([[1], [5], [9], [3], [14]], 20)),
    jbb.Sensitivity: lambda: jbb.sensitivity(CONTROL),
}


@pytest.mark.parametrize("kind", MAKERS, ids=lambda kind: kind.__name__)
def test_results_share_one_shape(kind):
    result = MAKERS[kind]()
    assert isinstance(result, kind) and isinstance(result, jbb.Result)
    assert all(isinstance(x, pd.DataFrame) and len(x) for x in (result.table, result.records()))
    assert all(isinstance(paragraph, str) for paragraph in result.findings + result.notes)
    assert np.ndim(result.converged) == 0 and result.converged
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.table = None


def test_type_checkers_are_told_of_every_public_name():
    package = Path(jbb.__file__).parent
    imports = ast.walk(ast.parse((package / "__init__.py").read_text()))
    assert {node.asname for node in imports if isinstance(node, ast.alias)} == set(jbb.__all__)
    assert (package / "py.typed").exists()


def test_equal_arms_under_a_prior_on_an_interval_do_not_differ():
    arm = jbb.fit(jbb.Pooled(dist.Uniform(0.2, 0.6)), jbb.Counts(40, 100))
    difference = jbb.contrast(arm, arm)["difference"]
    assert difference.median == pytest.approx(0, abs=1e-5)
    assert difference.interval()[1] == pytest.approx(1.96 * difference.sd, rel=0.01)
    assert arm.predict(10).mean == pytest.approx(10 * 41 / 102, abs=1e-3)


def test_a_batch_of_hierarchical_contrasts_equals_its_single_ones():
    batch = jbb.fit(jbb.Hierarchical(), jbb.Counts([[3, 9, 5], [0, 1, 0]], 20))
    together = jbb.contrast(batch, POOLED[0])["difference"].median
    each = [jbb.contrast(one, POOLED[0])["difference"].median for one in batch]
    assert together == pytest.approx(each, abs=1e-5)


def test_a_kernel_compiles_once_its_calls_have_cost_as_much():
    kernel = Kernel(lambda x: {"compiled": 0 * x + in_jax([x])})
    assert [kernel(np.ones(()), cost=0.8)["compiled"] for _ in range(4)] == [0, 0, 1, 1]
    assert kernel(np.ones(()), cost=0)["compiled"] == 0
