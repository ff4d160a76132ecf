"""Picking rows, one result an analysis, a file a sample; and any table under any option."""

import gzip
import io
import json
import re
import shlex
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_read import AB, ARMS, read, rows, seeded
from test_read_programs import zipped

import jbb
from jbb.priors.parsing import parse_prior

ANALYSES = (
    "outcome,year,study,T,C|death,1999,a,1/10,3/30|bleeding,2001,a,9/10,1/30|death,2004,b,2/20,4/40"
)
CALLS = {"s1": [(5, 1, 4), (9, 2, 2)], "s2": [(5, 0, 3)], "s10": [(9, 1, 8), (7, 3, 3)]}
SHEET = "sample,condition,age\ns1,sick,50\ns2,sick,61\ns10,well,44\n"
AT_9 = [("s1", "sick", 2, 2), ("s10", "well", 1, 8)]


@pytest.mark.parametrize(
    "where",
    [
        "outcome=death",
        " Outcome == death",
        "outcome!=bleeding",
        "year=1999,2004.0",
        ["year=1999", "year=2004"],
        ["year>=1999", "year!=2001"],
        {"outcome": "death"},
        {"year": [1999, 2004]},
    ],
)
def test_where(where):
    assert rows(read(ANALYSES, where=where)) == ARMS


def test_where_compares_numbers_and_dates():
    text = "group;dose<5;day;y;n|a;9,5;2026-03-09;1;10|c;10;2026-03-10;x;1|b;2;2026-01-31;2;20"
    assert rows(read(text, where="dose<5<9.75")) == rows(read(text, where="day<2026-03-10")) == AB


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("outcome=Death", "no row has 'Death'.*'death', 'bleeding'"),
        ("outcome!=bleed", "no row has 'bleed'"),
        ("study=a,c", "no row has 'c'"),
        ("year>3000", "no row is left"),
        ("study>3", "line 2, column 'study': 'a' cannot be compared"),
        ("year>late", "no number"),
        ("outcome", "COLUMN=VALUE"),
        ("kind=a", "no column 'kind'"),
    ],
)
def test_a_slip_in_where_is_refused(where, message):
    with pytest.raises(jbb.InputError, match=message):
        read(ANALYSES, where=where)


def test_a_picked_row_keeps_its_line():
    text = "kind,group,y,n|" + "u,a,1,2|" * 3000 + "v,a,1,2|v,b,3,2"
    with pytest.raises(jbb.InputError, match="line 3003, column 'y'"):
        read(text, where="kind=v")
    with pytest.raises(jbb.InputError, match="in 'v', line 3003, column 'y'"):
        jbb.read_by(io.StringIO(text.replace("|", "\n")), "kind")


def test_an_analysis_of_means_is_left_out():
    text = (
        "Analysis,Study,T SD,T cases,T N,C cases,C N\n1,a,0,1,10,3,30\n2,c,4.7,0,13,0,13\n"
        "1,b,0,2,20,4,40\n"
    )
    each = jbb.read_by(io.StringIO(text), "Analysis")
    assert ([*each], rows(each["1"])) == (["1"], ARMS)
    assert "left out '2', which has means" in each["1"].reading
    with pytest.raises(jbb.InputError, match="means, not counts"):
        jbb.read(io.StringIO(text), where="Analysis=2")


@pytest.mark.parametrize("command", ["compare", "fit", "contrast"])
def test_a_result_for_each_analysis(tmp_path, jbb_command, command):
    (path := tmp_path / "a.csv").write_text(ANALYSES.replace("|", "\n"))

    def records(*options):
        return json.loads(jbb_command(command, path, "--format", "json", *options).stdout)

    deaths = [row for row in records("--by", "outcome") if row.pop("outcome") == "death"]
    alone = records("--where", "outcome=death")
    assert [{name: row[name] for name in alone[0]} for row in deaths] == alone


def test_an_analysis_without_a_result_does_not_stop_the_rest(tmp_path, jbb_command):
    (path := tmp_path / "a.csv").write_text("test,arm,y,n\nu,A,1,9\nu,B,5,9\nv,A,2,9\n")
    run = jbb_command("contrast", path, "--by", "test", "--plot", tmp_path / "a.png")
    assert (run.returncode, "test: u" in run.stdout) == (0, True)
    assert "test: v has no result" in run.stdout


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "calls").mkdir()
    for sample, calls in CALLS.items():
        text = "".join(f"chr1\t{at}\t{at}\t{100 * y / n}\t{y}\t{n - y}\n" for at, y, n in calls)
        (folder / f"{sample}_pe.bismark.cov.gz").write_bytes(gzip.compress(text.encode()))
    (folder / "samples.csv").write_text(SHEET)
    return folder


def test_a_file_for_each_sample(folder):
    sheet = folder / "samples.csv"
    archive = io.BytesIO(zipped(**{f"run/{p.name}": p.read_bytes() for p in folder.glob("*.gz")}))
    for source in (folder, sorted(folder.iterdir()), archive):
        data = jbb.read(source, samples=sheet, where="start=9", arm="condition", covariates=["age"])
        assert (rows(data), data.covariates["age"].tolist()) == (AT_9, [50, 44])
    tidy = pd.DataFrame(
        [(at, y, n) for calls in CALLS.values() for at, y, n in calls], columns=["start", "y", "n"]
    )
    screened = jbb.screen(folder)
    assert "left out files that are of another kind ('samples.csv')" in screened.attrs["reading"]
    pd.testing.assert_frame_equal(screened.drop(columns="chromosome"), jbb.screen(tidy, "start"))


def test_a_sheet_joins_a_long_or_a_wide_table():
    long = "site,sample,y,n|5,s1,1,4|9,s1,2,2|5,s2,0,3|9,s10,1,8|9,s99,1,1"
    wide = "site,s1_meth,s1_cov,s2_meth,s2_cov,s10_meth,s10_cov|5,1,4,0,3,NA,NA|9,2,2,,,1,8"
    for text in (long, wide):
        assert rows(read(text, samples=io.StringIO(SHEET), where="site=9", arm="condition")) == AT_9
    screened = jbb.screen(io.StringIO(wide.replace("|", "\n")), "site")
    assert screened.status.tolist() == ["ok", "ok"]


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        (SHEET + "s3,well,9", "'s3' has no file"),
        (SHEET + "s1,well,9", "'s1' is in column 'sample' more than once"),
        ("sample,coverage\ns1,9", "have a column 'coverage' too"),
    ],
)
def test_a_sheet_must_fit_the_files(folder, sheet, message):
    with pytest.raises(jbb.InputError, match=message):
        jbb.read(folder, samples=io.StringIO(sheet))


def test_a_message_names_the_sample_s_file(tmp_path):
    for name, text in {"T": "study,y,n\na,1,10\nb,2,20", "C": "n,y,study\n30,3,a\n40,4,b"}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    paths = [tmp_path / "T.csv", tmp_path / "C.csv"]
    assert rows(jbb.read(paths)) == ARMS
    for text, message in [
        ("study,y,n\na,3,30\nb,41,40", r"C\.csv, line 3, column 'y'"),
        ("study,y,total\na,3,30", r"C\.csv has a column 'total', and .*T\.csv has none"),
    ]:
        paths[1].write_text(text)
        with pytest.raises(jbb.InputError, match=message):
            jbb.read(paths)
    with pytest.raises(jbb.InputError, match="named twice"):
        jbb.read([paths[0], paths[0]])


def test_files_of_trials_are_arms_only_if_they_share_their_tasks(tmp_path):
    for key, other, arms in [("doc_id", 0, ["u", "v"]), ("patient", 5, [])]:
        for name, start in (("u", 0), ("v", other)):
            records = [json.dumps({key: start + i, "correct": i % 2}) for i in range(3)]
            (tmp_path / f"{name}.jsonl").write_text("\n".join(records))
        assert jbb.read(tmp_path).arm_names == arms


LABELS = ["Campaign", "study", "variant", "date", "year", "model", "outcome", "sample", "arm"]


@st.composite
def tables(draw):
    names = draw(st.lists(st.sampled_from(LABELS), min_size=1, max_size=3, unique=True))
    counts, cells = draw(
        st.sampled_from([("y,n", "{},9"), ("converted", "{}"), ("T,C", "{}/9,1/8")])
    )
    kinds = [draw(st.sampled_from(["abcdef", "ab", "123"])) for _ in names]
    body = draw(st.lists(st.tuples(*map(st.sampled_from, kinds)), min_size=2, max_size=6))
    lines = [",".join([*row, cells.format(i % 2)]) for i, row in enumerate(body)]
    return "|".join([",".join([*names, counts]), *lines])


@settings(seeded, max_examples=300)
@given(tables())
def test_naming_what_was_picked_changes_nothing(text):
    try:
        data = read(text)
    except jbb.InputError:
        return
    picked = re.findall(
        r"(groups|arms|successes|trials|outcome) from ('\w+'(?: and '\w+')*)", data.reading
    )
    options = {
        role.removesuffix("s") if role in ("groups", "arms") else role: re.findall(
            r"'(\w+)'", names
        )
        for role, names in picked
    }
    for some in [options, *({role: names} for role, names in options.items())]:
        assert rows(read(text, **some)) == rows(data), some


@settings(seeded, max_examples=300)
@given(tables())
def test_advice_never_mixes_outcomes_nor_loses_an_arm(text):
    try:
        read(text)
    except jbb.InputError as error:
        advice = re.findall(r"[Gg]ive --(arm|pool|where) (\S+)|or --(where) (\S+)", str(error))
    else:
        return
    for option, value in ([*filter(None, own)] for own in advice):
        with suppress(jbb.InputError):
            data = read(text, **{option: shlex.split(value)[0]})
            assert option == "where" or "outcome" not in value
            assert len(data.arm_names) == 2 or "T,C" not in text


PIECES = st.sampled_from(
    [*"ayn019,;|\t\"'/%.-*=<>!{}[]:#() \r\0é", "group", "task", "1e999", "chr1\t1\t1\t", "nan", "²"]
)
NOISE = st.lists(PIECES, max_size=16).map("".join)
STARTS = [
    "",
    "group,y,n|a,1,2|",
    "task,u,v|",
    '{"task":1,"y":',
    '[{"y":1,"n":2}',
    "c\t1\t1\t50\t1\t1|",
]
OPTIONS = [
    "where",
    "columns",
    "successes",
    "trials",
    "outcome",
    "success",
    "group",
    "pool",
    "sheet",
]


@settings(seeded, max_examples=600)
@given(st.sampled_from(STARTS), NOISE, st.dictionaries(st.sampled_from(OPTIONS), NOISE, max_size=1))
def test_any_table_and_option_give_counts_or_an_input_error(start, body, options):
    with suppress(jbb.InputError):
        data = read(start + body, **options)
        assert (data.successes <= data.trials).all()


@settings(seeded, max_examples=300)
@given(st.sampled_from(["", "y", "group", "n"]), st.sampled_from(["=", "!=", "<", ">="]), NOISE)
def test_any_condition_gives_counts_or_an_input_error(column, sign, value):
    with suppress(jbb.InputError):
        assert {*rows(read("group,y,n|a,1,10|b,2,20", where=column + sign + value))} <= {*AB}


@settings(seeded, max_examples=500)
@given(
    st.sampled_from(["", "Beta(", "Normal(0,", "BetaMixture([", "StudentT(df=", "Gamma("]),
    NOISE,
    st.sampled_from(["", ")"]),
)
def test_any_text_gives_a_prior_or_an_input_error(start, text, end):
    with suppress(jbb.InputError):
        assert repr(parse_prior(start + text + end))
