"""No analyses, models or arms are mixed or dropped in silence, in any order of rows and columns."""

import io
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_read import read, rows

import jbb
from jbb.io import frames, parts
from jbb.io.columns import Columns

FILES = Path(__file__).parent / "files"
TASKS = "task,{}|a,{u},1|a,{v},0|b,{u},1|b,{v},1|c,{u},0|c,{v},0"
REVMAN = (
    "Analysis number,Study,Experimental cases,Experimental N,Control cases,Control N"
    "|1,a,1,10,3,30|1,b,2,20,4,40|2,c,5,50,6,60"
)
TIMES = "study,arm,weeks,y,n|a,T,4,1,9|a,C,4,2,9|a,T,8,3,9|a,C,8,4,9|b,T,4,5,9|b,C,4,6,9"

SPLIT = [
    (TASKS.format("model,correct", u="u", v="v"), {}, "model"),
    (TASKS.format("model,correct", u=1, v=2), {"group": "task"}, "model"),
    (TASKS.format("model,correct", u="u", v="v"), {"group": ""}, "model"),
    (TASKS.format("solver,correct", u="u", v="v"), {}, "solver"),
    (TASKS.format("step,correct", u=1000, v=2000), {}, "step"),
    ("task,model,correct|a,u,1|a,v,0|a,v,1|b,u,1|c,v,0", {}, "model"),
    *(
        (f"site,{name},response|a,u,1|a,v,0|a,v,1|b,u,1|b,u,0|b,v,0|c,v,0", {}, name)
        for name in ("drug", "Intervention", "dose", "treatment_group", "prompt", "model_version")
    ),
    (TASKS.format("prompt_version,correct", u=1, v=2), {}, "prompt_version"),
    (TASKS.format("shots,correct", u=0, v=1), {}, "shots"),
    (TASKS.format("setting,correct", u=0, v=1), {}, "setting"),
    (TASKS.format("run,correct", u="gpt4", v="llama"), {}, "run"),
    ("site,year,y,n|a,2023,1,9|a,2024,2,9|b,2023,3,9|b,2024,4,9|c,2024,5,9", {}, "year"),
    (
        "site,sex,outcome,count|"
        + "|".join(f"{s},{x},{o},3" for s in "abc" for x in "fm" for o in "01"),
        {},
        "sex",
    ),
    (REVMAN, {}, "Analysis number"),
    (REVMAN, {"group": "Study"}, "Analysis number"),
    (REVMAN, {"successes": "Control cases", "trials": "Control N"}, "Analysis number"),
    (TIMES, {}, "weeks"),
    (TIMES, {"group": "study", "arm": "arm"}, "weeks"),
    ("study,harm,y,n|a,death,1,9|a,bleed,2,9|b,death,3,9", {"group": "study"}, "harm"),
    ("author,outcome,T,C|a,death,1/9,2/9|b,bleed,3/9,4/9", {}, "outcome"),
    ("outcome,arm,y,n|death,T,1,9|death,C,2,9|bleed,T,3,9|bleed,C,4,9", {}, "outcome"),
    ("question,model,y,n|a,u,1,9|a,v,2,9|b,u,3,9|b,v,4,9", {}, "model"),
    ("dataset,group,y,n|u,a,1,10|v,a,2,20", {"group": "group"}, "dataset"),
    (
        "study,drug,dose,y,n|"
        + "|".join(f"{s},{d},{x},1,9" for s in "abc" for d in "uv" for x in (5, 9)),
        {},
        "drug",
    ),
]


@pytest.mark.parametrize(("text", "options", "column"), SPLIT)
def test_a_column_that_splits_the_rows_is_named_and_can_be_pooled(text, options, column):
    with pytest.raises(jbb.InputError, match=f"column '{column}' tells apart") as refusal:
        read(text, **options)
    advised = str(refusal.value).partition("--pool")[2]
    assert bool(advised) == (column not in ("outcome", "Analysis number"))
    pool = shlex.split(advised)[0] if advised else column
    assert f"pooled over '{column}'" in read(text, **options, pool=pool).reading
    if "--arm" in str(refusal.value) and column != "drug":
        assert len(read(text, **options, arm=column).arm_names) == 2


def test_pooling_keeps_the_arms_and_their_pairing():
    assert rows(read(TIMES, pool="weeks").arm("C")) == [
        ("a 4", "C", 2, 9),
        ("a 8", "C", 4, 9),
        ("b 4", "C", 6, 9),
    ]
    models = TASKS.format("model,correct", u="u", v="v")
    assert rows(read(models, pool="model")) == [("a", 1, 2), ("b", 2, 2), ("c", 0, 2)]
    assert rows(read(models, arm="model").arm("v")) == [
        ("a", "v", 0, 1),
        ("b", "v", 1, 1),
        ("c", "v", 0, 1),
    ]


HARMLESS = [
    (TASKS.format("epoch,correct", u=1, v=2), {}, "epoch"),
    (TASKS.format("generation,correct", u=0, v=1), {}, "generation"),
    ("model,task,correct|u,a,1|u,b,0|v,a,1|v,b,1|w,a,0|w,b,0", {"group": "model"}, "task"),
    ("site,sex,outcome|a,f,1|a,m,0|a,m,1|b,f,1|b,f,0|c,m,0|c,f,1", {}, "sex"),
    ("site,replicate,y,n|a,1,1,9|a,2,2,9|b,1,3,9|b,2,4,9", {}, "replicate"),
    ("study,age,y,n|a,60,1,9|a,61,2,9|b,74,3,9", {}, "age"),
    (TASKS.format("run,correct", u=7, v=42), {}, "run"),
    ("task,prompt,correct|a,p,1|a,q,0|b,r,1|b,s,1", {}, "prompt"),
    ("study,outcome,y,n|a,death,1,9|a,death,2,9", {}, "outcome"),
    ("study,arm,y,n|a,T,1,9|a,C,2,9|b,T,3,9|b,C,4,9", {"arm": "", "group": "study"}, "arm"),
    ("study,T,C|a,1/9,2/9|b,3/9,4/9", {"successes": "T"}, "C"),
]


@pytest.mark.parametrize(("text", "options", "column"), HARMLESS)
def test_other_columns_are_passed_over_and_mentioned(text, options, column):
    assert read(text, **options).reading.endswith(f"passed over '{column}'")


PAIRED = "{},model,correct,category|1,u,1,p|1,v,0,p|2,u,1,p|2,v,1,p|3,u,0,q|3,v,0,q"
RAMP = "user_id,date,variant,converted|" + "|".join(
    f"{user},2024-01-0{day},{arm},{user % 2}"
    for user, (day, arm) in enumerate(zip("11112222", "AAABABBB", strict=True))
)
SEGMENTS = "date,{},variant,visitors,conversions|" + "|".join(
    f"2024-01-0{day},{part},{arm},9,{day}" for day in "12" for part in "pq" for arm in "AB"
)
CITED = "{},year,arm,events,total|" + "|".join(
    f"{study},{arm},1,9" for study in ("Smith,2001", "Smith,2004", "Lee,2004") for arm in "TC"
)
STUDIES = ["Lee 2004", "Smith 2001", "Smith 2004"]
STRATA = [f"2024-01-0{day} {part}" for day in "12" for part in "pq"]
GROUPED = [
    *(
        (PAIRED.format(name), {"arm": "model"}, ["1", "2", "3"])
        for name in ("question_id", "instance_id", "doc_id", "prompt_id", "id", "qid", "puzzle")
    ),
    (PAIRED.format("question_id"), {"arm": "model", "group": "question_id"}, ["1", "2", "3"]),
    ("task,model,correct,tokens|a,u,1,9|a,v,0,8|b,u,1,7|b,v,1,9", {"arm": "model"}, ["a", "b"]),
    (
        "puzzle,seed,arm,correct|"
        + "|".join(f"{p},{s},{a},1" for p in "ab" for s in "123" for a in "uv"),
        {},
        ["a", "b"],
    ),
    ("patient,arm,response|a,before,0|a,after,1|b,before,1|b,after,1", {}, ["a", "b"]),
    (RAMP, {}, ["2024-01-01", "2024-01-02"]),
    (RAMP, {"arm": "variant"}, ["2024-01-01", "2024-01-02"]),
    (SEGMENTS.format("device"), {}, STRATA),
    (SEGMENTS.format("shop"), {"pool": "shop"}, STRATA),
    (CITED.format("study"), {}, STUDIES),
    (CITED.format("study"), {"group": "study"}, STUDIES),
    (CITED.format("author"), {}, STUDIES),
]


@pytest.mark.parametrize(("text", "options", "groups"), GROUPED)
def test_the_groups_are_what_the_arms_share(text, options, groups):
    data = read(text, **options)
    assert [sorted(data.arm(arm).groups) for arm in data.arm_names] == [groups, groups]
    assert "groups from" in data.reading


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("user_id,arm,converted|1,A,1|2,A,0|3,B,1|4,B,1", {}),
        ("user_id,arm,converted|1,A,1|1,A,0|2,A,0|3,A,1|3,B,1|4,B,1|5,B,0", {}),
        ("age,sex,arm,response|30,f,A,1|30,m,A,0|41,f,A,0|30,f,B,1|41,m,B,1|41,f,B,0", {}),
        (RAMP, {"arm": "variant", "group": ""}),
        (RAMP, {"arm": "variant", "pool": "date"}),
    ],
)
def test_arms_that_share_no_units_are_added_up(text, options):
    data = read(text, **options)
    assert (data.groups, len(data.trials)) == (None, 2)


def test_a_study_s_rare_events_are_not_taken_for_single_trials():
    with pytest.raises(jbb.InputError, match="second row in an arm.*give --trials"):
        read("study,arm,y,enrolled|a,T,1,30|a,C,0,31|b,T,0,50|b,C,1,48")


def test_strata_of_any_name_are_offered_pooling():
    with pytest.raises(jbb.InputError, match="if they are strata.*--pool 'date'"):
        read(SEGMENTS.format("shop"))
    data = read(SEGMENTS.format("shop"), pool="date")
    assert len(set(data.arm("A").groups) & set(data.arm("B").groups)) == 4


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("author,year,events,total|Lee,2004,1,9|Smith,2001,2,9|Smith,2004,3,9", STUDIES),
        ("study,year,y,n|a,1960,1,9|a,1961,2,9|b,1974,3,9", ["a 1960", "a 1961", "b 1974"]),
        ("study,year,y,n|a,1960,1,9|b,1960,2,9", ["a", "b"]),
        ("dose,deaths,total|1,0,5|2,1,5|4,3,5", ["1", "2", "4"]),
    ],
)
def test_a_year_or_a_dose_labels_rows_that_nothing_else_does(text, groups):
    assert read(text).groups.tolist() == groups


GAPS = [
    "study,low,high,placebo|a,3/30,5/30,6/30|b,4/40,,8/40",
    "study,low,high,placebo|a,3/30,5/30,6/30|b,4/40,NA,8/40|All,7/70,5/30,14/70",
    "study,r_low,n_low,r_high,n_high,r_placebo,n_placebo|a,3,30,5,30,6,30|b,4,40,NA,,8,40",
]


@pytest.mark.parametrize("text", GAPS)
def test_a_study_may_lack_one_of_three_arms(text):
    data = read(text)
    assert rows(data.arm("high")) == [("a", "high", 5, 30)]
    assert rows(data.arm("low")) == [("a", "low", 3, 30), ("b", "low", 4, 40)]
    assert "left out the arm 'high' in 1 row" in data.reading


@pytest.mark.parametrize(
    "text",
    [
        "study,T,C|a,3/30,5/30|b,4/40,",
        "study,T,C,Total|a,3/30,5/30,8/60|b,4/40,,4/40",
        "study,r1,n1,r2,n2,r3,n3|a,3,30,5,30,6,30|b,4,40,8,40,,40",
        "study,low,high,placebo|a,3/30,5/30,6/30|b,,,",
    ],
)
def test_other_blank_cells_are_errors(text):
    with pytest.raises(jbb.InputError, match="line 3.*(missing|no counts)"):
        read(text)


@pytest.mark.parametrize("name", ["M/F", "male/female", "Sex (F / M)", "Gender"])
def test_men_beside_women_are_no_arm(name):
    data = read(f"who,{name},drug,placebo|Smith et al,12/18,3/15,5/15|Lee et al,22/18,4/20,8/20")
    assert (data.arm_names, data.groups[0]) == (["drug", "placebo"], "Smith et al")
    assert data.reading.endswith(f"passed over {name!r}")


@pytest.mark.parametrize("name", ["drug n/N", "events/total", "5 mg/kg", "Women"])
def test_other_names_with_a_stroke_are_arms(name):
    assert read(f"study,{name},placebo|a,3/15,5/15").arm_names == [name, "placebo"]


def test_real_covariates_are_read_and_real_analyses_are_not_mixed(real_data):
    for name, groups in {"crowder": 21, "lirat": 58, "cbpp": 56, "bcg": 26}.items():
        assert len(jbb.read(real_data / "covariates" / f"{name}.csv").trials) == groups
    assert len(jbb.read(real_data / "covariates" / "lirat.csv", group="diet").trials) == 58
    bcg, tidy = jbb.read(real_data / "covariates" / "bcg.csv"), jbb.read(real_data / "bcg.csv")
    assert sorted(row[1:] for row in rows(bcg)) == sorted(row[1:] for row in rows(tidy))
    women = jbb.read(real_data / "raw" / "Contraception.csv", outcome="use")
    assert women.reading.endswith("passed over 'woman', 'livch', 'age', 'urban'")
    for name, column in {"revman_web": "Analysis name", "cruxeval": "mode"}.items():
        with pytest.raises(jbb.InputError, match=f"column '{column}' tells apart"):
            jbb.read(real_data / "tools" / f"{name}.csv")


PAIRS = [
    ("ai,n1i,ci,n2i", "trials", ["treatment", "control"]),
    ("ai,bi,ci,di", "failures", ["treatment", "control"]),
    ("tpos,tneg,cpos,cneg", "failures", ["treatment", "control"]),
    ("events_c,total_c,events_t,total_t", "trials", ["c", "t"]),
    ("r0,n0,r1,n1", "trials", ["0", "1"]),
    ("event.e,n.e,event.c,n.c", "trials", ["e", "c"]),
    ("Ee,Ne,Ec,Nc", "trials", ["e", "c"]),
    ("cures_drug,adults_drug,cures_sham,adults_sham", "trials", ["drug", "sham"]),
    ("Drug cured,Drug seen,Sham cured,Sham seen", "trials", ["Drug", "Sham"]),
]


@pytest.mark.parametrize(("header", "size", "arms"), PAIRS)
def test_naming_one_arm_s_columns_gives_both_arms(header, size, arms):
    text, names = f"study,{header}|a,1,10,3,30|b,2,20,4,40", header.split(",")
    counts = [("a", 0, 1, 10), ("b", 0, 2, 20), ("a", 1, 3, 30), ("b", 1, 4, 40)]
    expected = [(g, arms[arm], y, n + y * (size == "failures")) for g, arm, y, n in counts]
    for start in (0, 2):
        named = {"successes": names[start], size: names[start + 1]}
        assert sorted(rows(read(text, **named))) == sorted(expected)
        alone = read(text, **named, arm="")
        assert (alone.arms, alone.successes.tolist()) == (None, [start + 1, start + 2])
    if (header, size, arms) in PAIRS[:6]:
        assert rows(read(text)) == expected


@pytest.mark.parametrize(
    ("header", "named", "others"),
    [
        ("cured,seen,cured2,seen2", ("cured", "seen"), "'cured2', 'seen2'"),
        ("events,total,events,total", ("events", "total"), r"'events \(2\)', 'total \(2\)'"),
        ("events_t,total_t,events_c,totl", ("events_t", "total_t"), "'events_c'"),
        (
            "cured_north,seen_north,cured_south,seen_south",
            ("cured_north", "seen_north"),
            "'cured_south'",
        ),
        ("ai,n1i,ci,n2i", ("ai", "n2i"), "'n1i', 'ci'"),
    ],
)
def test_a_second_arm_that_is_in_doubt_is_named(header, named, others):
    with pytest.raises(jbb.InputError, match=f"another arm seems to be in {others}"):
        read(f"study,{header}|a,1,10,3,30", successes=named[0], trials=named[1])


def test_pairs_of_columns_are_no_arms_beside_a_column_of_arms():
    text = "study,arm,y_early,n_early,y_late,n_late|a,T,1,9,2,8|a,C,3,9,4,8"
    assert rows(read(text, successes="y_late", trials="n_late")) == [
        ("a", "T", 2, 8),
        ("a", "C", 4, 8),
    ]


@pytest.mark.parametrize(
    "header", ["ref_count,all_count,ref_quality,all_quality", "y_t,n_t,y_rate,n_days"]
)
def test_other_measures_are_no_arms(header):
    successes, trials, *_ = header.split(",")
    data = read(f"site,{header}|a,1,10,3,30", successes=successes, trials=trials)
    assert rows(data) == [("a", 1, 10)]


def test_two_candidates_for_an_arm_s_successes():
    text = "day,clicks_a,conversions_a,n_a,clicks_b,conversions_b,n_b|1,5,1,9,6,2,8"
    with pytest.raises(jbb.InputError, match="any of 'clicks_a', 'conversions_a'"):
        read(text)
    data = read(text, successes="conversions_a", trials="n_a")
    assert rows(data) == [("1", "a", 1, 9), ("1", "b", 2, 8)]


def test_an_arm_that_excel_made_dates_of():
    pytest.importorskip("openpyxl")
    with pytest.raises(jbb.InputError, match="row 2, column 'control': '2026-03-10' is a date"):
        jbb.read(FILES / "arm_as_dates.xlsx")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["10-Mar", "10-Apr", "13/20"], "line 2, column 'C': '10-Mar' is a date.*as text"),
        (["10-Mar", "Apr-50", "12-Jan"], "is a date"),
        (["3/10/2026", "4/10/2026", "4/1/1950"], "is a date"),
        (["10. Mrz", "10. Apr", "12. Jan"], "is a date"),
        (["46091", "46122", "13/20"], "'46091' is not a count like"),
        (["NR", "NR", "13/20"], "'NR' is not a count like"),
    ],
)
def test_an_arm_with_mostly_bad_cells_is_not_dropped(cells, message):
    with pytest.raises(jbb.InputError, match=message):
        read("study,T,C|a,20/23,{}|b,14/50,{}|c,19/40,{}".format(*cells))


def test_real_dates_are_no_arm():
    for name, dates in [("Start date", "2026-03-10 2026-04-12"), ("seen", "2019-03-10 2021-04-12")]:
        assert read(f"study,T,{name}|a,1/9,{{}}|b,2/9,{{}}".format(*dates.split())).arms is None
    with pytest.raises(jbb.InputError, match="dates in 'T', 'C'.*as text"):
        read("study,T,C|a,10-Mar,11-Mar|b,10-Apr,12-Jan")


def data_sets(source, by="site", **options):
    """The trials of each data set's groups, as `screen` and `tune` get them."""
    if isinstance(source, str):
        source = io.StringIO(source.replace("|", "\n"))
    with parts.open_parts(source, by, Columns(**options)) as found:
        return sorted(np.concatenate(found.map(lambda part: part.counts.sizes)).tolist())


REPLICATES = "site,{},y,n|s,1,1,9|s,1,2,9|s,2,3,9|s,2,4,9"


@pytest.mark.parametrize(
    ("text", "column"),
    [
        *((REPLICATES.format(n), n) for n in ("condition", "arm", "model", "timepoint")),
        ("site,sample,drug,y,n|s,a,u,1,9|s,a,v,2,9|s,b,u,3,9|s,b,v,4,9", "drug"),
        ("site,sample,T,C|s,a,1/9,2/9|s,b,3/9,4/9", "arm"),
        ("site,sample,condition,outcome|s,a,u,1|s,b,u,0|s,c,v,1|s,d,v,0", "condition"),
        ("site,task,model,correct|s,a,u,1|s,a,v,0|s,b,u,1|s,b,v,0", "model"),
    ],
)
def test_a_long_table_s_arms_are_not_mixed(text, column):
    with pytest.raises(jbb.InputError, match=f"'{column}' splits.*--by.*--pool '{column}'"):
        data_sets(text)
    assert data_sets(text, ["site", column]) == [2, 2]
    assert data_sets(text, pool=column) == [2 if column == "model" and "task" in text else 4]


@pytest.mark.parametrize(
    "text",
    [
        "site,variant,y,n|s,A,1,9|s,B,2,9|t,A,3,9|t,B,4,9",
        "site,arm,converted|s,A,1|s,A,0|s,B,1|t,A,0|t,B,1|t,B,1",
        "site,A,B|s,1/9,2/9|t,3/9,4/9",
        "site,condition,y,n|s,A,1,9|s,A,2,9|t,B,3,9|t,B,4,9",
        "site,sample,sex,y,n|s,a,f,1,9|s,b,m,2,9|t,a,f,3,9|t,b,m,4,9",
    ],
)
def test_arms_may_be_a_data_set_s_groups(text):
    assert data_sets(text) == [2, 2]


def test_an_arm_that_starts_late_in_a_long_table_is_found(monkeypatch):
    monkeypatch.setattr(frames, "PIECE_ROWS", 1000)
    monkeypatch.setattr(parts, "PIECE_ROWS", 1000)
    index = np.arange(6000)
    frame = pd.DataFrame({"site": index % 1500, "condition": index // 3000, "y": 1, "n": 9})
    with pytest.raises(jbb.InputError, match="'condition' splits"):
        data_sets(frame)
    assert data_sets(frame, arm="") == [4] * 1500


def test_tune_does_not_mix_arms(jbb_command, tmp_path):
    (path := tmp_path / "a.csv").write_text(REPLICATES.format("tissue").replace("|", "\n"))
    run = jbb_command("tune", path, "--by", "site", "--arm", "tissue")
    assert (run.returncode, "does not compare arms" in run.stderr) == (2, True)
    assert data_sets(path, ["site", "tissue"], arm="tissue") == [2, 2]


LABELLED = [
    *((text, options) for text, options, _ in SPLIT + HARMLESS + GROUPED),
    *((text, {}) for text in GAPS),
    *(
        (
            f"study,{h}|a,1,10,3,30|b,2,20,4,40",
            {"successes": h.split(",")[0], size: h.split(",")[1]},
        )
        for h, size, _ in PAIRS
    ),
    (TIMES, {"pool": "weeks"}),
    ("who,town,y,n|a,u,1,9|b,v,2,9|c,w,3,9", {}),
    ("herd,period,y,n|a,p,1,9|a,q,2,9|b,p,3,9|c,q,4,9", {}),
    ("site,study,sample,y,n|u,a,x,1,9|u,b,y,2,9|v,c,z,3,9", {}),
    ("row,who,arm,y,n|r1,a,T,1,9|r2,a,C,2,9|r3,b,T,3,9|r4,b,C,4,9", {}),
    ("study,treatment,condition,y,n|a,T,u,1,9|a,C,u,2,9|b,T,v,3,9|b,C,v,4,9", {}),
    ("variant,condition,y,n|A,u,1,9|B,u,2,9|C,v,3,9", {}),
    ("day,week,arm,y,n|1,7,A,1,9|1,7,B,2,9|2,8,A,3,9|2,8,B,4,9", {}),
    ("trial,T,C|11,1/9,2/9|12,3/9,4/9|13,5/9,6/9", {}),
    ("study,events_T,total_t,events_C,total_c|a,1,10,3,30|b,2,20,4,40", {}),
    ("X,group,y,n|1,a,1,9|2,b,2,9|3,c,4,9", {}),
    ("who,note,y,n|a,u,1,9|b,v,2,9|Total,w,3,18", {}),
    ("group,y,n|a,1,9|b,2,9|c,4,9|,7,27", {}),
    ("group,y,n|a,1,9|b,2,9|c,4,9|,7,27", {"totals": "drop"}),
    ("study,arm,y,n|a,T,1,9|b,T,2,9|Total,T,3,18|a,C,3,9|b,C,4,9|Total,C,7,18", {}),
    ("region,site,y,n|u,a,1,9|u,b,2,9|u,Subtotal,3,18|v,c,3,9|v,d,4,9|v,Subtotal,7,18", {}),
    ("study,T,C|a,1/10,3/30|b,2/20,4/40|,3/30,7/70", {"totals": "drop"}),
    ("site,y,people|a,0,22|b,1,6|c,2,18", {"trials": 7}),
    ("site,y,age|a,10,22|b,31,6|c,52,18", {"trials": 70}),
    ("site,rate,n|a,0.5,1000|b,0.123,1000", {}),
]


def outcome(table, options):
    """The reading, or the refusal without the places and the order of the names in it."""
    try:
        return sorted(rows(read("|".join(map(",".join, table)), **options)))
    except jbb.InputError as error:
        return sorted(re.findall(r"[^\W\d]+", str(error)))


@pytest.mark.parametrize(("text", "options"), LABELLED)
@settings(max_examples=6)
@given(data=st.data())
def test_the_order_of_rows_and_columns_changes_nothing(text, options, data):
    header, *body = table = [line.split(",") for line in text.split("|")]
    order = data.draw(st.permutations(range(len(header))))
    shuffled = [[row[i] for i in order] for row in [header, *data.draw(st.permutations(body))]]
    assert outcome(shuffled, options) == outcome(table, options)


@settings(max_examples=150)
@given(data=st.data())
def test_nor_does_it_with_any_labels(data):
    names = ["site", "who", "town", "arm", "treatment", "variant", "model", "day", "dose", "metric"]
    header = data.draw(
        st.lists(st.sampled_from(names), max_size=3, unique=True).map(lambda n: ["name", *n])
    )
    header[0] = data.draw(st.sampled_from(["study", "player"]))
    counts, cells = data.draw(
        st.sampled_from(
            [("y,n", "{},9"), ("correct", "{}"), ("T,C", "{}/9,2/8"), ("pct,n", "{}0,10")]
        )
    )
    labels = [st.sampled_from("123" if name in ("day", "dose") else "uvw") for name in header]
    drawn = data.draw(st.lists(st.tuples(*labels, st.sampled_from("01")), min_size=2, max_size=7))
    header += counts.split(",")
    body = [[*row[:-1], *cells.format(row[-1]).split(",")] for row in drawn]
    order = data.draw(st.permutations(range(len(header))))
    shuffled = [[row[i] for i in order] for row in [header, *data.draw(st.permutations(body))]]
    assert outcome(shuffled, {}) == outcome([header, *body], {})


def test_the_first_rows_do_not_decide_the_layout():
    index = np.arange(6000)
    frame = pd.DataFrame({"site": index % 2, "variant": index // 2, "y": 1, "n": 9})
    for ordered in (frame, frame.sort_values("site")):
        assert len(jbb.read(ordered).arm_names) == 3000
