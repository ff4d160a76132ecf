"""Screening many data sets: the numbers, the false discovery rate, the table and the command."""

import errno
import json
import shlex

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
from batches import long_table, simulate, small_table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit

import jbb
from jbb.analysis import screen_sample
from jbb.io import frames, keys, parts
from jbb.learning.shares import best_shares

FROZEN = {"priors": {"rate": "Beta(8, 12)"}, "shares": {"pooled": 0.8, "hierarchical": 0.2}}
NUMBERS = ["log_evidence_pooled", "log_evidence_hierarchical", "mean", "spread"]


@pytest.fixture(scope="module")
def frame():
    return small_table(600)


@pytest.fixture(scope="module")
def result(frame):
    return jbb.screen(frame, by="key")


def test_a_row_agrees_with_the_reference():
    y, n = np.array([1, 9, 4, 6]), np.array([12, 12, 10, 11])
    (row,) = jbb.screen(long_table(y[None], n), "key", **FROZEN).itertuples()
    log_spread, logit, logs = reference.hierarchical_grid(y, n, mean=(8, 12))
    pooled = reference.pooled_evidence(y, n, rate=(8, 12))
    varying = float(reference.log_sum(logs.ravel()))
    mass = np.exp(logs - varying)
    assert row.log_evidence_pooled == pytest.approx(pooled, abs=1e-6)
    assert abs(row.log_evidence_hierarchical - varying) <= row.error <= 1e-6
    assert row.mean == pytest.approx((mass / (1 + np.exp(-logit))).sum(), abs=1e-6)
    assert row.spread == pytest.approx(mass.sum(axis=1) @ np.exp(log_spread), abs=1e-5)
    null = 1 / (1 + 0.25 * np.exp(varying - pooled))
    assert [row.probability_pooled, row.local_fdr, row.q_value] == pytest.approx([null] * 3, 1e-5)


def test_the_columns_follow_from_the_shares(result):
    shares = result.attrs["shares"]
    odds = np.exp(result.log_evidence_hierarchical - result.log_evidence_pooled)
    local = 1 / (1 + odds * shares["hierarchical"] / shares["pooled"])
    assert result.local_fdr.to_numpy() == pytest.approx(local.to_numpy())
    assert result.q_value.tolist() == pytest.approx(
        [local[local <= x + 1e-12].mean() for x in local]
    )
    nulls = 9 + np.sqrt(len(result)) / 2
    assert shares["pooled"] == pytest.approx(
        (nulls + local.sum()) / (nulls + 1 + len(result)), abs=1e-3
    )


def test_frozen_priors_and_shares_repeat_the_result(frame, result):
    frozen = {name: result.attrs[name] for name in FROZEN}
    pd.testing.assert_frame_equal(jbb.screen(frame, "key", **frozen), result, rtol=1e-12)
    few = jbb.screen(frame[frame.key < 3], "key", **frozen)
    pd.testing.assert_frame_equal(few[NUMBERS], result[NUMBERS][:3], rtol=1e-12)


def test_order_pieces_and_format_change_nothing(frame, tmp_path, monkeypatch):
    for name in ("_WHOLE", "_ORDINARY", "_EXTREME"):
        monkeypatch.setattr(screen_sample, name, 200)
    expected = jbb.screen(frame, "key")
    monkeypatch.setattr(frames, "PIECE_ROWS", 500)
    monkeypatch.setattr(parts, "PIECE_ROWS", 500)
    frame[::-1].to_csv(tmp_path / "a.csv.gz", index=False)
    for source in (frame.sort_values("successes"), pl.from_pandas(frame), tmp_path / "a.csv.gz"):
        found = jbb.screen(source, "key").astype({"key": int})
        pd.testing.assert_frame_equal(found, expected, rtol=1e-12)
        assert found.attrs["priors"] == expected.attrs["priors"]


def test_frequencies_and_single_trials_are_the_same_data(frame):
    frame = frame[frame.key < 30].assign(site=lambda f: f.groupby("key").cumcount())
    counted = frame.groupby(["key", "successes", "trials"]).size().reset_index(name="frequency")
    single = frame.loc[frame.index.repeat(12)]
    single = single.assign(outcome=single.groupby(level=0).cumcount() < single.successes)
    expected = jbb.screen(frame, "key", **FROZEN)[NUMBERS]
    for table in (counted, single[["key", "site", "outcome"]]):
        pd.testing.assert_frame_equal(jbb.screen(table, "key", **FROZEN)[NUMBERS], expected)


def test_ragged_data_sets_under_two_keys():
    generator = np.random.default_rng(0)
    sizes = {("b", 1): 2, ("a", 2): 40, ("a", 1): 17, ("b", 2): 300}
    sets = {key: generator.binomial(12, 0.4, size) for key, size in sizes.items()}
    rows = [(*key, y, 12) for key, ys in sets.items() for y in ys]
    table = pd.DataFrame(rows, columns=["gene", "batch", "y", "n"])
    found = jbb.screen(table, ["gene", "batch"], ["pooled", "separate"]).set_index(
        ["gene", "batch"]
    )
    assert found.index.tolist() == sorted(sets)
    expected = [stats.betabinom.logpmf(sets[key], 12, 0.5, 0.5).sum() for key in sorted(sets)]
    assert found.log_evidence_separate.tolist() == pytest.approx(expected)


def test_bad_and_empty_data_sets_get_a_status():
    rows = {
        "good": [(1, 12), (11, 12)],
        "impossible": [(1, 12), (13, 12)],
        "huge": [(1, 12), (1, 2e12)],
        "gap": [(1, 12), (None, 12)],
        None: [(1, 12), (2, 12)],
        "lonely": [(5, 12), (0, 0)],
        "nothing": [(0, 0)],
        "zeros": [(0, 12), (0, 12)],
    }
    table = pd.DataFrame([(k, *r) for k, own in rows.items() for r in own], columns=[*"kyn"])
    found = jbb.screen(table, "k", priors=FROZEN["priors"], shares=[0.01, 0.99])
    found = found.fillna({"k": "?"}).set_index("k")
    assert found.status.to_dict() == {
        "gap": "bad counts: column 'y': the value is missing",
        "good": "ok",
        "huge": "bad counts: column 'n': 2000000000000 is above the limit of 1e12",
        "impossible": "bad counts: column 'y': 13 successes in only 12 trials",
        "lonely": "uninformative: only one group has trials",
        "nothing": "uninformative: no group has any trials",
        "zeros": "uninformative: there is no success at all",
        "?": "missing key",
    }
    assert found.index[found.q_value < 1].tolist() == ["good"]
    assert (
        found.loc[["gap", "huge", "impossible", "?"]].drop(columns="status").isna().all(axis=None)
    )
    assert jbb.screen(table[2:8], "k").q_value.isna().all()


RATES = {
    "beta": lambda g: g.beta(2, 5, 4000),
    "bimodal": lambda g: g.choice([0.03, 0.5], 4000),
    "outliers": lambda g: np.where(g.random(4000) < 0.97, 0.1, g.uniform(0.01, 0.99, 4000)),
    "rare": lambda g: np.full(4000, 1e-5),
}


@pytest.mark.parametrize("varying", [0, 0.1, 0.5])
@pytest.mark.parametrize(
    ("rates", "groups", "trials", "spread"),
    [
        ("beta", 6, 25, None),
        ("beta", 4, 2000, None),
        ("rare", 2, 100_000, None),
        ("bimodal", 6, 10, None),
        ("outliers", 2, 20, None),
        ("beta", 6, 25, 2.0),
    ],
)
def test_the_false_discovery_rate_holds(rates, groups, trials, spread, varying):
    successes, varies = simulate(RATES[rates], groups, trials, varying, spread)
    found = jbb.screen(long_table(successes, trials), "key")
    discovered = (found.q_value <= 0.05).to_numpy()
    assert (discovered & ~varies).sum() <= stats.binom.ppf(0.999, discovered.sum(), 0.05)
    if rates == "beta":
        assert discovered.sum() >= 0.25 * varies.sum()
        # Spreads too small to show count as none, so the share may fall short; but never far over.
        least = 0.7 * varying if spread is None else varying - 0.04
        assert least <= found.attrs["shares"]["hierarchical"] <= varying + 0.04
        assert not found.attrs["notes"]


def test_wide_spreads_among_u_shaped_rates_are_no_excuse():
    generator = np.random.default_rng(0)
    log_odds = logit(generator.beta(0.3, 0.3, (20_000, 1)).clip(1e-4, 1 - 1e-4))
    varies = np.arange(20_000) < 6000
    rates = expit(log_odds + varies[:, None] * generator.normal(0, 3, (20_000, 6)))
    found = jbb.screen(long_table(generator.binomial(25, rates), 25), "key")
    discovered = (found.q_value <= 0.05).to_numpy()
    assert (discovered & ~varies).sum() <= stats.binom.ppf(0.999, discovered.sum(), 0.05)
    assert found.attrs["shares"]["hierarchical"] == pytest.approx(0.3, abs=0.04)


def test_other_models_get_a_learnt_prior_on_the_rate(frame):
    found = jbb.screen(frame[frame.key < 100], "key", ["pooled", "separate"])
    assert jbb.Pooled(found.attrs["priors"]["rate"]).rate.mean == pytest.approx(0.4, abs=0.04)


def test_the_shares_alone_discover_nothing():
    successes, _ = simulate(lambda g: g.beta(2, 5, 30_000), 6, 25, 1)
    found = jbb.screen(long_table(successes, 25), "key")
    attrs, for_null = found.attrs, found.log_evidence_pooled > found.log_evidence_hierarchical
    assert (found.q_value[for_null] == 1).all()
    assert attrs["shares"]["hierarchical"] > 0.7


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(0, 10**6), st.integers(2, 6), st.floats(-3, 2), st.sampled_from([1e-9, 1, 10]))
def test_the_shares_are_a_fixed_point_of_em(seed, models, log_scale, weight):
    generator = np.random.default_rng(seed)
    logs = generator.normal(size=(models, 200)) * 10**log_scale + generator.normal(size=(models, 1))
    shares = best_shares(logs, np.full(models, float(weight)))
    joint = np.exp(logs - logs.max(axis=0)) * shares[:, None]
    expected = (joint / joint.sum(axis=0)).sum(axis=1) + weight
    assert shares == pytest.approx(expected / expected.sum(), rel=1e-5)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.text(max_size=20), min_size=1, unique=True))
def test_a_label_s_hash_is_its_own(labels):
    together = keys.hashes(pa.table({"k": ["pad", *labels]})[1:]).tolist()
    assert together == [keys.hashes(pa.table({"k": [label]}))[0] for label in labels]
    assert len(set(together)) == len(labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "gene"}, "no column 'gene'"),
        ({"by": []}, "give --by"),
        ({"models": "pooled"}, "two models"),
        ({"shares": {"pooled": 1}}, "one for each of pooled, hierarchical"),
        ({"shares": [-1, 2]}, "from 0 up"),
        ({"models": [jbb.Pooled(), jbb.Separate([0.1, 0.2])]}, "a prior for each group"),
        ({"by": "status"}, "rename that key"),
        ({"sucesses": "y"}, "no option 'sucesses'"),
    ],
)
def test_bad_arguments_are_refused(frame, options, message):
    with pytest.raises(jbb.InputError, match=message):
        jbb.screen(frame.assign(status=1), **{"by": "key"} | options)


def test_the_command_writes_and_its_options_freeze(frame, result, jbb_command, tmp_path):
    source, out = tmp_path / "in.parquet", tmp_path / "out.parquet"
    pd.concat([frame, long_table(np.array([[13]]), 12).assign(key=999)]).to_parquet(source)
    run = jbb_command("screen", source, "--by", "key", "-o", out)
    assert (run.returncode, run.stdout) == (0, "")
    assert "999: bad counts: column 'successes': 13 successes" in run.stderr
    pd.testing.assert_frame_equal(pd.read_parquet(out)[:-1], result)
    recorded = json.loads(pq.read_metadata(out).metadata[b"jbb"])
    assert (recorded["priors"], recorded["version"]) == (result.attrs["priors"], jbb.__version__)

    (line,) = (line for line in run.stderr.splitlines() if line.startswith("--prior"))
    again = jbb_command("screen", source, "--by", "key", "--format", "json", *shlex.split(line))
    q_values = [row["q_value"] for row in json.loads(again.stdout)]
    assert q_values == pytest.approx([*result.q_value, None])


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "")])
def test_a_failed_command_leaves_the_old_output(frame, jbb_command, tmp_path, monkeypatch, failure):
    def fail(*_, **__):
        raise failure

    frame.to_csv(source := tmp_path / "in.csv", index=False)
    (out := tmp_path / "out.parquet").write_text("old")
    monkeypatch.setattr(pq.ParquetWriter, "write_table", fail)
    assert jbb_command("screen", source, "--by", "key", "-o", out).returncode in (2, 130)
    assert (sorted(tmp_path.iterdir()), out.read_text()) == ([source, out], "old")


def test_the_command_spares_its_input(frame, jbb_command, tmp_path):
    frame.to_parquet(source := tmp_path / "in.parquet")
    for file, out in [(source, source), (tmp_path, tmp_path / "out.parquet")]:
        run = jbb_command("screen", file, "--by", "key", "-o", out)
        assert (run.returncode, "the input" in run.stderr) == (2, True)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path), frame)
