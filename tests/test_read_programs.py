"""Files as other programs write them: JSON, calls of methylation, wide tables, packed files."""

import bz2
import gzip
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from test_read import AB, ARMS, read, rows

import jbb

FILES = Path(__file__).parent / "files"
TRIALS = [("a", 1), ("b", 0), ("a", 0), ("a", 1)]
SUMS = [("a", 2, 3), ("b", 0, 1)]
TEXT = "group,y,n\nMüller – é,1,10\nb,2,20\n"


def lines(records):
    return "\n".join(map(json.dumps, records))


def from_text(text, **options):
    return jbb.read(io.StringIO(text), **options)


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, own in members.items():
            archive.writestr(name, own)
    return content.getvalue()


@pytest.mark.parametrize("write", [lines, json.dumps, lambda r: json.dumps({"runs": r}, indent=1)])
@pytest.mark.parametrize("values", [(0, 1), (0.0, 1.0), (False, True), "IC", ("no", "Yes")])
def test_records_of_trials(write, values):
    extra = {"messages": [{"role": "user"}], "usage": {"tokens": 7}, "answer": "so " * 100}
    data = from_text(write([{"task_id": t, "score": values[y]} | extra for t, y in TRIALS]))
    assert rows(data) == SUMS
    assert "long or nested 'messages', 'usage', 'answer'" in data.reading


def test_records_of_groups_and_lists_of_columns():
    frame = pd.DataFrame(AB, columns=["group", "y", "n"])
    for text in (frame.to_json(orient="records"), json.dumps(frame.to_dict("list"))):
        assert rows(from_text(text)) == AB
    assert rows(from_text('{"group": "a", "y": 1, "n": 10}')) == AB[:1]


def test_an_option_reaches_a_nested_or_long_field():
    long = {"a": "a" * 300, "b": "b" * 300}
    records = [{"q": long[t], "scores": {"match": {"value": "IC"[y]}}} for t, y in TRIALS]
    data = from_text(lines(records), group="q", outcome="scores.match.value")
    assert rows(data) == [(long[t], y, n) for t, y, n in SUMS]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"task": 1, "correct": 1}\n\n{"task": 1, "corr', "line 3.*not valid JSON"),
        (
            '{"task": 1, "correct": 1}\n{"task": 1}',
            "line 2, column 'correct': the value is missing",
        ),
        ('[{"task": 1, "reward": 1}, {"task": 1, "reward": 0.5}]', "record 2.*'0.5' is not 0/1"),
        ('[{"task": 1, "reward": 1}, 7]', "record 2 is not an object"),
        ('{"a": [{"y": 1}], "b": [{"y": 1}]}', "--sheet"),
        ('{"y": {"0": 1}, "n": {"0": 2}}', "orient='records'"),
        ('{"a":' * 100_000, "nested too deeply"),
        ("[]", "empty"),
    ],
    ids=range(8),
)
def test_bad_json(text, message):
    with pytest.raises(jbb.InputError, match=message):
        from_text(text)


def test_any_value_can_be_the_success():
    text = "site,status|a,cured|b,died|a,None|a,Improved"
    data = read(text, success="cured,improved")
    assert rows(data) == SUMS
    assert "a failure 'None', 'died'" in data.reading
    assert rows(read("site,grade|a,2.0|b,1|a,0|a,2", outcome="grade", success=2)) == SUMS
    for options, message in [
        ({"success": "cured,improvd"}, "no outcome is 'improvd'"),
        ({"success": "status"}, "--successes names a column"),
    ]:
        with pytest.raises(jbb.InputError, match=message):
            read(text, **options)
    with pytest.raises(jbb.InputError, match="line 6, column 'status': the value is missing"):
        read(f"{text}|b,NA", success="cured")


@pytest.mark.parametrize(
    "text",
    [
        "a,x,1,10|b,y,2,20",
        "# made today||a;x;1;10|b;y;2;20|",
        "Results|a\tx\t1\t10|b\ty\t2\t20",
        "who,note,cured,seen|a,x,1,10|b,y,2,20",
        "a,x,1,10,|b,y,2,20,",
    ],
)
def test_columns_are_named_by_an_option(text):
    assert rows(read(text, columns="group,-,successes,trials")) == AB
    assert rows(read(text, columns=["g", "-", "k", "m"], trials="m")) == AB


def test_named_columns_lose_no_row():
    assert rows(read("a,yes|b,no|a,no|a,yes", columns="group,outcome")) == SUMS
    assert rows(read("a,Y|b,N|a,N|a,Y", columns="group,outcome")) == SUMS
    for text, message in [("a,1,10,5|b,2,20,5", "3 names.*4 cells"), ("a,NA,NA|b,2,20", "line 1")]:
        with pytest.raises(jbb.InputError, match=message):
            read(text, columns="group,y,n")


BED = "chr1\t{0}\t{0}\tm\t9\t+\t{0}\t{0}\t255,0,0\t"


@pytest.mark.parametrize(
    "row",
    [
        "chr1\t{0}\t{0}\t{p}\t{y}\t{u}",
        "chr1\t{0}\t{0}\t{whole}\t{y}\t{u}  ",
        BED + "{n}\t{p:.2f}\t{y}\t{u}\t0\t1\t2\t3\t4",
        BED + "{n} {p:.2f} {y} {u} 0 1 2 3 4",
        BED + "{more}\t{p:.2f}\t{u}\t{y}\t5",
        BED + "{more}\t{p:.2f}\t{u}\t{y}\t5\t0\t0",
        BED + "{n}\t{p:.2f}",
    ],
    ids=["Bismark", "MethylDackel", "modkit", "spaces", "modbam2bed", "wider", "ENCODE"],
)
@pytest.mark.parametrize("above", ["", 'track type="bedGraph" description="a b"\n'])
def test_calls_of_methylation(row, above):
    truth = [(7, 1, 3), (9, 5, 10), (12, 0, 4), (20, 17, 19)]
    text = "\n".join(
        row.format(at, y=y, n=n, u=n - y, more=n + 5, p=100 * y / n, whole=100 * y // n)
        for at, y, n in truth
    )
    assert rows(from_text(above + text)) == [(f"chr1:{at}", y, n) for at, y, n in truth]


def test_calls_must_agree_with_their_percentages():
    good = "chr1\t5\t5\t25\t1\t3\n"
    for before in (0, 3000):
        with pytest.raises(jbb.InputError, match=f"line {before + 1}: 1 of 5 reads.*--columns"):
            from_text(good * before + "chr1\t6\t6\t25\t1\t4\n")


def test_two_modifications_are_not_mixed():
    text = (BED + "4\t25.00\t1\t3\t0\t0\t0\t0\t0\n").format(7)
    with pytest.raises(jbb.InputError, match="--where modification=h"):
        from_text(text + text.replace("\tm\t", "\th\t"))


@pytest.mark.parametrize(
    ("header", "options", "arms"),
    [
        ("Ee,Ne,Ec,Nc", {}, "ec"),
        ("event.e,n.e,event.c,n.c", {}, "ec"),
        (
            "dead_T,size_T,dead_C,all_C",
            {"successes": "dead_T,dead_C", "trials": "size_T,all_C"},
            "TC",
        ),
        ("T_a,T_b,C_a,C_b", {"successes": "*_a", "trials": "*_b"}, "TC"),
        ("T,p,C,q", {"successes": ["T", "C"], "trials": ["p", "q"]}, "TC"),
    ],
)
def test_arms_under_any_names(header, options, arms):
    named = dict(zip("TC", arms, strict=True))
    data = read(f"study,{header}|a,1,10,3,30|b,2,20,4,40", **options)
    assert rows(data) == [(group, named[arm], y, n) for group, arm, y, n in ARMS]


@pytest.mark.parametrize("header", ["xi,ni", "numerator,denominator"])
def test_usual_names(header):
    assert rows(read(f"who,{header}|a,1,10|b,2,20")) == AB
    assert rows(read("who,refCount,altCount|a,1,9|b,2,18")) == AB


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"successes": "a,c", "trials": "b,d,e"}, "each arm needs one of both"),
        ({"successes": "a,c"}, "--trials or --failures too"),
        ({"successes": "a", "trials": "b,d"}, "--successes must name as many"),
        ({"successes": "z*", "trials": "b,d"}, "no column is like"),
    ],
)
def test_lists_of_columns_must_match(options, message):
    with pytest.raises(jbb.InputError, match=message):
        read("a,b,c,d,e|1,2,3,4,5", **options)


def test_a_column_for_each_model():
    text = "question,small,large|7,0,1|7.1,1,1|8,0,0|8.1,0,1"
    tidy = [("7", "small", 1, 2), ("8", "small", 0, 2), ("7", "large", 2, 2), ("8", "large", 1, 2)]
    assert rows(read(text)) == rows(read(text, group="question")) == tidy
    assert rows(read(text.replace("7,0,1", "7,0e0,1.00") + "|Total,1,3")) == tidy
    renamed = text.replace("question", "case")
    for outcome in ("small,large", "*"):
        assert rows(read(renamed, outcome=outcome, group="case")) == tidy
    assert len(read(text + "|9,1,1").trials) == 10  # then 7.1 is a question of its own
    assert rows(read("small,large|0,1|1,1", outcome="*"))[2:] == [
        ("1", "large", 1, 1),
        ("2", "large", 1, 1),
    ]
    with pytest.raises(jbb.InputError, match="--outcome"):
        read("patient,smoker,male|1,0,1|2,1,1")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "pack",
    [
        bytes,
        gzip.compress,
        bz2.compress,
        lambda content: pa.compress(content, "zstd", asbytes=True),
        lambda content: zipped(**{"a.csv": content, "__MACOSX/._a.csv": b"\0"}),
    ],
)
def test_encodings_and_packing(encoding, pack):
    assert rows(jbb.read(io.BytesIO(pack(TEXT.encode(encoding))))) == [("Müller – é", 1, 10), AB[1]]


def test_an_accent_far_down_a_windows_file():
    data = jbb.read(io.BytesIO(b"g,y,n\n" + b"a,1,2\n" * 600_000 + b"\xe9,1,2\n"))
    assert data.groups[-1] == "é"


@pytest.mark.parametrize("name", ["sites.xls", "sites.ods"])
def test_other_workbooks(name):
    assert rows(jbb.read(FILES / name)) == AB


def test_a_sheet_s_percentages_are_never_taken_for_a_hundredth():
    def sheet(style, *table):
        book = openpyxl.Workbook()
        for row in [("site", "percent", "n"), *table]:
            book.active.append(row)
        book.active["B2"].number_format = book.active["B3"].number_format = style
        book.save(content := io.BytesIO())
        return io.BytesIO(content.getvalue())

    both = [("a", 0.25, 400), ("b", 0.5, 400)]
    assert rows(jbb.read(sheet("0.00", *both))) == [("a", 1, 400), ("b", 2, 400)]
    assert rows(jbb.read(sheet("0%", ("a", 0.1, 10), ("b", 0.1, 20)))) == AB
    with pytest.raises(jbb.InputError, match="give --proportion"):
        jbb.read(sheet("0%", *both))


def test_real_files_equal_tidy_copies(real_data):
    tools = real_data / "tools"
    runs = pd.read_json(tools / "taubench.json").groupby("task_id").reward
    assert rows(jbb.read(tools / "taubench.json")) == [(str(t), r.sum(), len(r)) for t, r in runs]

    sites = pd.read_csv(tools / "allelic_counts.csv", sep="\t")
    tidy = sites[["variantID", "refCount", "totalCount"]]
    assert rows(jbb.read(tools / "allelic_counts.csv")) == [*tidy.itertuples(index=False)]

    bed = pd.read_csv(tools / "modkit.bed.gz", sep="\t", header=None)
    assert [row[1:] for row in rows(jbb.read(tools / "modkit.bed.gz"))] == [
        *zip(bed[11], bed[9], strict=True)
    ]

    wide = pd.read_csv(tools / "aime.csv")
    sums = wide.drop(columns="Question").groupby(np.floor(wide.Question).astype(int)).sum()
    tidy = [(str(q), model, y, 4) for model in sums for q, y in sums[model].items()]
    assert rows(jbb.read(tools / "aime.csv")) == tidy

    bcg, data = pd.read_csv(path := real_data / "covariates" / "bcg.csv"), jbb.read(path)
    assert data.arm("control").trials.tolist() == (bcg.cpos + bcg.cneg).tolist()
    assert data.arm("treatment").successes.tolist() == bcg.tpos.tolist()

    (aspirin,) = jbb.read_by(tools / "revman_web.csv", "Analysis name").values()
    assert rows(aspirin)[::7] == [
        ("AMIS", "Experimental", 246, 2267),
        ("AMIS", "Control", 219, 2257),
    ]

    folder = tools / "bismark"
    data = jbb.read(folder)
    for sample in pd.read_csv(folder / "samples.csv")["sample"]:
        calls = pd.read_csv(folder / f"{sample}.bismark.cov.gz", sep="\t", header=None)
        assert rows(data.arm(sample)) == [
            (f"{c}:{at}", sample, y, y + u) for c, at, _, _, y, u in calls.itertuples(index=False)
        ]
