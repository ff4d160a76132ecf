import io
import json
import os
import subprocess
import sys

import known
import pandas as pd
import pytest

import jbb

TRUTH = known.CASES["eczema control"]["log_evidence"]
CONTROL = "group,successes,trials\na,9,15\nb,11,18\nc,4,10\nd,21,39\ne,12,29\n=1+1,0,10\n"


@pytest.fixture
def control(tmp_path):
    path = tmp_path / "control.csv"
    path.write_text(CONTROL)
    return path


def records(run):
    assert run.returncode == 0, run.stderr
    return pd.DataFrame(json.loads(run.stdout))


def test_compare_prints_a_table_and_a_verdict_for_each_arm(jbb_command):
    text = jbb_command("compare", "--example", "eczema").stdout
    for words in ("Arm: treatment", "Arm: control", "-18.714814", "Do the rates vary", "Priors:"):
        assert words in text


def test_priors_by_set_by_name_and_by_arm(jbb_command):
    table = records(
        jbb_command(
            *("compare", "--example", "eczema", "--models", "pooled,hierarchical"),
            *(
                "--priors",
                "textbook",
                "--prior",
                "treatment:mean=Beta(0.5, 0.5)",
                "--format",
                "json",
            ),
        )
    ).set_index(["arm", "model"])["log_evidence"]
    assert table["control", "hierarchical"] == pytest.approx(TRUTH["hierarchical_textbook"])
    treatment = known.CASES["eczema treatment"]["log_evidence"]
    assert table["treatment", "hierarchical"] == pytest.approx(treatment["hierarchical"])


@pytest.mark.parametrize(("method", "within"), [("quadrature", 1e-6), ("nuts", 0.02)])
def test_fit_as_csv_keeps_labels_as_text(jbb_command, control, method, within):
    run = jbb_command("fit", control, "--method", method, "--format", "csv")
    table = pd.read_csv(io.StringIO(run.stdout))
    assert table.set_index("group").loc["'=1+1", "mean"] == pytest.approx(0.224741, abs=within)
    assert table.set_index("parameter").loc["concentration", "mean"] == float("inf")


def test_fit_predicts_checks_and_maximises(jbb_command, control):
    text = jbb_command("fit", control, "--model", "pooled", "--predict", 20, "--check").stdout
    for words in ("Beta(57.5, 64.5)", "Successes in 20 trials", "more zeros than"):
        assert words in text
    table = records(jbb_command("fit", control, "--method", "mle", "--format", "json"))
    assert table["estimate"][0] == pytest.approx(0.4425, abs=5e-5)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("successes,trials\n1,2\n7,5\n", [], "line 3"),
        ("successes,trials\n-1,2\n", [], "negative"),
        ("successes,trials\n1.5,2\n", [], "whole number"),
        ("successes,trials\n1,\n", [], "missing"),
        ("", [], "empty"),
        (CONTROL, ["--prior", "spread=Beta(1, 1)"], "wrong support"),
        (CONTROL, ["--prior", "sprad=HalfNormal(1)"], "no parameter 'sprad'"),
        (CONTROL, ["--prior", "rate=print(1)"], "the families are"),
        (CONTROL, ["--plot", "plot.txt"], "end the name in .png"),
        (CONTROL, ["--models", "pooled,pooled"], "named twice"),
        (CONTROL, ["--models", "poled"], "no model 'poled'"),
    ],
)
def test_bad_input_gets_one_message(jbb_command, tmp_path, content, options, message):
    (tmp_path / "bad.csv").write_text(content)
    run = jbb_command("compare", tmp_path / "bad.csv", *options)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert message in run.stderr


def test_notes_go_to_standard_error_beside_json(jbb_command, control):
    run = jbb_command(
        "fit", control, "--model", "pooled", "--prior", "rate=Beta(80, 20)", "--format", "json"
    )
    assert len(records(run)) == 7
    assert "in conflict with the data" in " ".join(run.stderr.split())


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["contrast", "1.000/2.000", "15/20"], 2, "could mean two things"),
        (["contrast", "3/10", "3/10"], 0, "nothing to choose between A and B"),
        (["contrast", "usual=3/10", "non-control=5/10", "new=4/9"], 0, "reference arm is new"),
        (["contrast", "drug=3/100", "placebo=19/100"], 0, "--lower-is-better"),
        (["fit", "--example", "drinkers", "--trials", "9"], 2, "not for --example"),
        (
            [
                "fit",
                "--example",
                "germination",
                "--model=pooled",
                "--prior=rate=0.5",
                "--method=mle",
            ],
            0,
            "Log likelihood -10.4",
        ),
    ],
)
def test_edge_cases_get_an_answer_or_a_reason(jbb_command, arguments, status, words):
    run = jbb_command(*arguments)
    assert run.returncode == status
    assert words in " ".join((run.stdout + run.stderr).split())


def in_new_process(*arguments, cache, flags=()):
    command = [sys.executable, *flags, "-m", "jbb", *map(str, arguments)]
    environment = os.environ | {"JBB_CACHE": str(cache)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_csv_is_utf_8_in_any_locale(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("group,successes,trials\nZürich,1,2\n東京,2,3\n", "utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    run = in_new_process(
        "fit", tmp_path / "a.csv", "--model=pooled", "--format=csv", cache=tmp_path
    )
    assert "Zürich" in run.stdout and "東京" in run.stdout


def test_help_does_not_import_jax(tmp_path):
    run = in_new_process("--help", cache=tmp_path, flags=["-X", "importtime"])
    assert "compare" in run.stdout
    assert " jax" not in run.stderr
    assert jbb.__version__ in in_new_process("--version", cache=tmp_path).stdout


def test_the_cache_serves_a_second_run_and_a_damaged_one_costs_only_time(control, tmp_path):
    cache = tmp_path / "cache"
    table = tmp_path / "many.csv"  # enough data sets for a gradient to be compiled
    table.write_text("key,y,n\n" + "".join(f"{k},{k % 5},9\n{k},{k % 3},7\n" for k in range(4100)))
    arguments = ("tune", table, "--by=key", "--model=hierarchical", "--prior=mean=0.3", "--steps=3")

    def kept(pattern):
        return {path: path.read_bytes() for path in cache.rglob(pattern)}

    first = in_new_process(*arguments, cache=cache)
    assert (compiled := kept("*.kernel"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_LOG_COMPILES", "1")
        second = in_new_process(*arguments, cache=cache)
    assert second.stdout == first.stdout and "Compiling" not in second.stderr
    assert kept("*.kernel") == compiled

    for path, content in compiled.items():
        path.write_bytes(content[:40])
    for folder in (cache, control / "below a file"):
        again = in_new_process(*arguments, cache=folder)
        assert (again.stdout, again.stderr) == (first.stdout, "")
    assert all(len(content) > 40 for content in kept("*.kernel").values())
