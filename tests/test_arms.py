"""How a table of arms is compared, whatever the order of its rows and columns."""

import io
import itertools
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jbb
from jbb.analysis.arms import compare_arms


def read(text, **options):
    return jbb.read(io.StringIO(text.replace("|", "\n")), **options)


@pytest.mark.parametrize(
    "names",
    [
        *(("0 mg", "10 mg", "5 mg"), ("not treated", "treated"), ("conventional", "intensive")),
        *(("CTRL", "TREAT"), ("c", "t"), ("C", "E"), ("0", "1"), ("0", "5", "10"), ("no", "yes")),
        *(("Usual care", "Walking"), ("ControlGroup", "Drug"), ("control", "non-control")),
        *(("arm 10", "arm 9"), ("C", "B", "A"), ("placebo", "zinc", "vehicle only")),
    ],
    ids=" ".join,
)
def test_the_reference_follows_from_the_names(names):
    for order in itertools.permutations(names):
        data = jbb.Counts(range(len(order)), 10, arms=order)
        assert compare_arms(data, model="pooled").reference == names[0]


@pytest.mark.parametrize("header", ["events_c,total_c,events_t,total_t", "r0,n0,r1,n1"])
def test_a_control_in_the_first_columns_is_the_reference(header):
    (result,) = compare_arms(read(f"study,{header}|a,2,20,9,20|b,3,30,12,30")).results.values()
    assert result["common"].median > 1


def test_rows_with_one_label_are_paired_only_on_request():
    rows = ["u,x,2,20", "u,x,15,20", "u,y,1,20", "u,y,14,20", "v,x,5,9", "v,y,4,9"]
    swapped = [rows[1], rows[0], *rows[2:]]

    def evidence(rows, **options):
        data = read("|".join(["group,arm,successes,trials", *rows]))
        return list(compare_arms(data, **options).results["x"].table["log_evidence"])

    summed = evidence(["u,x,17,40", "u,y,15,40", *rows[4:]])
    assert evidence(rows) == evidence(swapped) == summed
    by_order = jbb.effect(jbb.Counts([2, 15, 5], [20, 20, 9]), jbb.Counts([1, 14, 4], [20, 20, 9]))
    assert evidence(rows, paired=True) == list(by_order.table["log_evidence"]) != summed


LAYOUTS = {
    "rows as arms": lambda frame: frame.assign(group=[f"g{i}" for i in range(len(frame))]),
    "shared groups": lambda frame: frame.assign(arm=list("xy") * 3, group=list("aabbcc")),
    "repeated labels": lambda frame: frame.assign(arm=list("xy") * 3, group=list("aaaabb")),
    "three arms": lambda frame: frame.assign(arm=list("xyz") * 2, group=list("aaabbb")),
    "other groups": lambda frame: frame.assign(arm=list("xy") * 3, group=list("abcdef")),
    "an arm a column": lambda frame: pd.DataFrame(
        {"study": list("abc"), "x": cells(frame[:3]), "y": cells(frame[3:])}
    ),
}


def cells(frame):
    return [f"{row.successes}/{row.trials}" for row in frame.itertuples()]


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_shuffling_rows_and_columns_changes_no_estimate_or_bayes_factor(layout, seed):
    generator = np.random.default_rng(seed)
    trials = generator.integers(5, 60, 6)
    counts = {"successes": generator.binomial(trials, generator.beta(3, 5, 6)), "trials": trials}
    frame = LAYOUTS[layout](pd.DataFrame(counts))
    shuffled = frame.sample(frac=1, random_state=generator).sample(
        frac=1, axis=1, random_state=generator
    )

    def results(table):
        data = read(table.to_csv(index=False))
        arm = data.arm("x") if data.arm_names else data
        records = compare_arms(data).records()
        keys = [key for key in ("quantity", "arm", "reference", "model", "group") if key in records]
        groups = jbb.fit(jbb.Hierarchical(), arm).groups()
        return [
            records.sort_values(keys).reset_index(drop=True),
            groups.sort_values(["group", "successes", "trials"]),
            jbb.compare(arm, ["pooled", "hierarchical"]).table,
        ]

    for one, other in zip(results(frame), results(shuffled), strict=True):
        pd.testing.assert_frame_equal(one, other, rtol=1e-7, atol=1e-9, check_like=True)


def test_no_advice_breaks_the_pairing(jbb_command, tmp_path):
    file = tmp_path / "trial.csv"
    rows = [f"{study},{arm},3,20" for study in "abc" for arm in ("Placebo", "Low", "High")]
    file.write_text("\n".join(["study,arm,events,total", *rows[:-1]]))
    margin, run = jbb_command("contrast", file, "--margin=0.1"), jbb_command("contrast", file)
    assert "10-point margin" in margin.stdout and "--unpaired" not in margin.stdout + run.stdout
    assert "3 arms in 3 studies" in run.stdout
    file.write_text(
        "\n".join(["study,arm,events,total", *(r for r in rows[:-1] if "Low" not in r)])
    )
    jbb_command("report", file, "-o", page := tmp_path / "report.html")
    assert "leaves out 1 study that High lacks: c." in page.read_text()


@pytest.mark.parametrize("command", ["compare", "fit", "contrast", "report", "tune"])
def test_too_many_arms_are_refused(jbb_command, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"arm": range(20_000), "successes": 1, "trials": 2}).to_csv(
        "arms.csv", index=False
    )
    run = jbb_command(command, "arms.csv")
    assert run.returncode == 2 and "20,000 arms, and the limit is 1,000" in run.stderr


def test_both_arms_of_metafors_columns_are_compared(jbb_command, tmp_path):
    (file := tmp_path / "trials.csv").write_text("study,ai,n1i,ci,n2i\na,9,20,2,20\nb,12,30,3,30\n")
    run = jbb_command("contrast", file, "--successes=ai", "--trials=n1i", "--format=json")
    common = next(row for row in json.loads(run.stdout) if row["quantity"] == "odds_ratio")
    expected = jbb.effect(jbb.Counts([9, 12], [20, 30]), jbb.Counts([2, 3], [20, 30]))
    assert common["median"] == pytest.approx(np.exp(expected["common"].median))


def test_one_arm_with_trials_among_several_is_refused():
    with pytest.raises(jbb.InputError, match="a, b have no trials"):
        compare_arms(jbb.Counts([0, 0, 3], [0, 0, 10], arms=list("abc")))
