import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import jbb


def test_failures_and_frequencies_mean_the_same_as_rows_of_trials():
    rows = jbb.Counts([1, 1, 4], [5, 5, 5])
    for same in (
        jbb.Counts([1, 1, 4], failures=[4, 4, 1]),
        jbb.Counts([1, 4], 5, frequency=[2, 1]),
    ):
        assert same.describe() == rows.describe() == "3 groups, 6 successes in 15 trials"
        for model in (jbb.Pooled(), jbb.Separate(), jbb.Hierarchical()):
            found, truth = (jbb.evidence(model, data).log_evidence for data in (same, rows))
            assert found == pytest.approx(truth, abs=1e-9)


def test_ragged_lists_are_padded_with_groups_of_no_trials():
    data = jbb.Counts([[1, 2, 3], [4]], [[5, 5, 5], [9]])
    assert data.batch_shape == (2,)
    assert data.trials.tolist() == [[5, 5, 5], [9, 0, 0]]


def test_series_are_aligned_by_their_index_and_keep_its_labels():
    successes = pd.Series({"a": 1, "b": 2})
    data = jbb.Counts(successes, pd.Series({"b": 20, "a": 10}))
    assert (list(data.groups), list(data.trials)) == (["a", "b"], [10, 20])
    with pytest.raises(jbb.InputError, match="different indexes"):
        jbb.Counts(successes, pd.Series({"a": 10, "c": 20}))


def test_narrow_integers_do_not_overflow():
    data = jbb.Counts(np.array([200], np.uint8), failures=np.array([200], np.uint8))
    assert data.trials.tolist() == [400]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"successes": [1, 7], "trials": [5, 5]}, r"successes\[1\].*7 successes in only 5"),
        ({"successes": [1, -2], "trials": 5, "groups": ["a", "b"]}, "group 'b'.*-2 is negative"),
        ({"successes": [0.5], "trials": [5]}, "0.5 is not a whole number"),
        ({"successes": [1, None], "trials": 5}, r"\[1\].*missing"),
        ({"successes": pd.Series([1, pd.NA], dtype="Int64"), "trials": 5}, "missing"),
        ({"successes": ["one"], "trials": 5}, "'one' is not a number"),
        ({"successes": [], "trials": []}, "no groups"),
        ({"successes": [1, 2], "trials": [5]}, "do not match"),
        ({"successes": [1]}, "trials= or failures="),
        ({"successes": [1], "trials": [5], "failures": [3]}, "do not add up"),
        ({"successes": [1], "trials": [np.inf]}, "limit of 1e12"),
        ({"successes": [1], "trials": [2], "frequency": [10**7 + 1]}, "limit is 10,000,000"),
    ],
)
def test_bad_counts_are_named(arguments, message):
    with pytest.raises(jbb.InputError, match=message):
        jbb.Counts(**arguments)


def test_several_arms_are_never_mixed_silently():
    with pytest.raises(jbb.InputError, match=r"data.arm\('treatment'\)"):
        jbb.evidence(jbb.Pooled(), jbb.datasets.eczema())
    with jax.enable_x64(), pytest.raises(jbb.InputError, match="hold the arms"):
        jax.jit(jbb.log_evidence)(jbb.Pooled(), jbb.datasets.eczema())


def test_using_jbb_changes_no_setting_of_jax():
    program = (
        "import jax; before = dict(jax.config.values); import jbb;"
        "jbb.laplace(jbb.Pooled(), jbb.Counts([1, 2], 5));"
        "assert dict(jax.config.values) == before"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("flip", [np.s_[::-1, :], np.s_[:, ::-1], np.s_[::-1, ::-1]])
def test_frames_are_aligned_by_their_labels(flip):
    successes = pd.DataFrame([[1, 2], [3, 4]], index=["u", "v"], columns=["a", "b"])
    trials = 10 * successes
    assert jbb.Counts(successes, trials.iloc[flip]).trials.tolist() == [[10, 20], [30, 40]]
    assert jbb.Counts(successes, pd.Series({"b": 9, "a": 5})).trials.tolist() == [[5, 9]] * 2
    assert jbb.Counts(successes, trials.add_prefix("n_")).trials.tolist() == [[10, 20], [30, 40]]
    for other in (trials.rename(index={"v": "w"}), trials.rename(columns={"a": "c"})):
        with pytest.raises(jbb.InputError, match="different (indexes|columns)"):
            jbb.Counts(successes, other.iloc[flip])


def test_polars_frames_are_aligned_by_their_columns():
    polars = pytest.importorskip("polars")
    frames = polars.DataFrame({"a": [1], "b": [2]}), polars.DataFrame({"b": [20], "a": [10]})
    assert jbb.Counts(*frames).trials.tolist() == [[10, 20]]


@pytest.mark.parametrize(
    ("name", "values"), [("arms", ["t", "c"]), ("groups", ["u", "v"]), ("frequency", [3, 4])]
)
def test_series_of_labels_are_aligned_too(name, values):
    successes, series = pd.Series([1, 2]), pd.Series(values)
    assert getattr(jbb.Counts(successes, 5, **{name: series[::-1]}), name).tolist() == values
    assert getattr(jbb.Counts([1, 2], 5, **{name: series[::-1]}), name).tolist() == values[::-1]
    with pytest.raises(jbb.InputError, match=f"{name} and successes have different indexes"):
        jbb.Counts(successes, 5, **{name: series.set_axis([1, 2])})


@pytest.mark.parametrize(
    ("successes", "trials"),
    [
        ([[1, 2, 3]] * 10_000 + [[1] * 100_000], 10),
        (np.ones((10**5, 1, 3)), np.full((10**5, 3), 5)),
        (np.broadcast_to(1, (10**6, 10**6)), 5),
    ],
    ids=["ragged", "crossed", "view"],
)
def test_a_batch_far_larger_than_its_counts_is_refused(successes, trials):
    with pytest.raises(jbb.InputError, match="limit is 100,000,000.*screen"):
        jbb.Counts(successes, trials)


def test_many_arms_are_listed_briefly():
    data = jbb.Counts([1] * 5000, 2, arms=range(5000))
    assert repr(data).endswith("'11' and 4,988 more")
    for call in (lambda: data.arm("none"), lambda: jbb.evidence(jbb.Pooled(), data)):
        with pytest.raises(jbb.InputError, match="'11' and 4,988 more"):
            call()
