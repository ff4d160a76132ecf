"""Layouts, dialects and messages of `jbb.read`."""

import csv
import gzip
import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jbb
from jbb.io.columns import Columns

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)
AB = [("a", 1, 10), ("b", 2, 20)]
ARMS = [("a", "T", 1, 10), ("b", "T", 2, 20), ("a", "C", 3, 30), ("b", "C", 4, 40)]
FRAME = pd.DataFrame(AB, columns=["group", "successes", "trials"])


def read(text, **options):
    """Read text in which | ends a line."""
    return jbb.read(io.StringIO(text.replace("|", "\n")), **options)


def rows(data):
    columns = [data.groups, data.arms, data.successes, data.trials]
    return list(zip(*(column.tolist() for column in columns if column is not None), strict=True))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("Study,Events,Total|a,1,10|b,2,20", {}, AB),
        ("variant;Visitors;Conversions|a;10;1|b;20;2", {}, AB),
        ("who\ty\tn|a\t1\t10|b\t2\t20", {}, AB),
        ("Site,No. of events,Sample size|a,1,10|b,2,20", {}, AB),
        ("group,successes,failures|a,1,9|b,2,18", {}, AB),
        ("group,failures,trials|a,9,10|b,18,20", {}, AB),
        ("who,cured,seen|a,1,10|b,2,20", {"successes": "CURED", "trials": "seen"}, AB),
        ("group,cured|a,1/10|b,2 of 20 (10%)", {}, AB),
        ("Results, 2024||group,y,n|a,1,10|  |,,|b,2,20||", {}, AB),
        ("sep=;|Rows;2|group;y;n|a;1,0;10|b;2;2e1", {}, AB),
        ("group,y,n|a,1,10,|b,2,20,", {}, AB),
        ("group,y,n,|a, 1, 10| b ,2,20", {}, AB),
        ('"","group","y","n"|"1","a",1,10|"2","b",2,20', {}, AB),
        ("y,n|a,1,10|b,2,20", {}, AB),
        ("X,group,y,n|1,a,1,10|2,b,2,20", {}, AB),
        ("group,rate,n|a,0.1,10|b,0.10,20", {}, AB),
        ("group;rate;n|a;10,0 %;10|b;10%;20", {}, AB),
        ("group,cured,n|a,10,10|b,10,20", {"percent": "cured"}, AB),
        (
            "group,rate,n|a,0.5,1000|b,0.123,1000|c,,0",
            {},
            [("a", 500, 1000), ("b", 123, 1000), ("c", 0, 0)],
        ),
        ("group,y,n|007,1,10|NA,2,20", {}, [("007", 1, 10), ("NA", 2, 20)]),
        ('group,y,n|a,"1,234","1,000,000"', {}, [("a", 1234, 10**6)]),
        ("group;y;n|a;1.234;1\u00a0000\u00a0000", {}, [("a", 1234, 10**6)]),
        ("group,y,n|a,1.000,2.000", {"decimal": ","}, [("a", 1000, 2000)]),
        ("group,y,n|a,1.000,2.000", {"decimal": "."}, [("a", 1, 2)]),
        ("study,T,C|a,1/10,3/30|b,2/20,4/40|Totals,3/30,7/70", {}, ARMS),
        ("study,T,C,Total|a,1/10,3/30,4/40|b,2/20,4/40,6/60|Total,3/30,7/70,10/100", {}, ARMS),
        ("study,events_T,total_T,C events,C total|a,1,10,3,30|b,2,20,4,40", {}, ARMS),
        (",T,,C,|study,events,total,events,total|a,1,10,3,30|b,2,20,4,40", {}, ARMS),
        ("study,arm,y,n|a,T,1,10|b,T,2,20|a,C,3,30|b,C,4,40|Total,T,3,30|Total,C,7,70", {}, ARMS),
        ("study,treatment,y,n|a,T,1,10|b,T,2,20|a,C,3,30|b,C,4,40|Total,,10,100", {}, ARMS),
        ("study,T,C|,3/30,7/70|a,1/10,3/30|b,2/20,4/40", {"totals": "drop"}, ARMS),
        ("group,y,n|Overall,3,30|a,1,10|b,2,20", {}, AB),
        ("group,y,n|a,1,10|b,2,20|All sites,3,30", {}, AB),
        ("group,y,n|a,1,10|b,2,20|ALL,3,31", {}, [*AB, ("ALL", 3, 31)]),
        ("group,y,n|a,1,10|b,2,20|Total,3,31", {"totals": "drop"}, AB),
        ("group,y,n|a,1,10|b,2,20|Total,3,30", {"totals": "keep"}, [*AB, ("Total", 3, 30)]),
        ("site,outcome|a,Yes|b,no|a,FALSE|a,1", {}, [("a", 2, 3), ("b", 0, 1)]),
        ("who,use|a,Y|b,N|a,N", {"outcome": "use", "group": "who"}, [("a", 1, 2), ("b", 0, 1)]),
        ("site,outcome,count|a,yes,1|a,no,9|b,no,18|b,yes,2", {}, AB),
        ("site,arm,y|a,T,1|a,C,0|a,T,0", {}, [("a", "T", 1, 2), ("a", "C", 0, 1)]),
        ("dataset,y,n|a,1,10|b,2,20", {}, AB),
        (
            "dataset,group,y,n|u,a,1,10|v,a,2,20",
            {"pool": "dataset"},
            [("a u", 1, 10), ("a v", 2, 20)],
        ),
    ],
)
def test_layouts(text, options, expected):
    assert rows(read(text, **options)) == expected


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("days,people|0,22|1,6|2,18", {"trials": 7}),
        ("days,frequency|0,22|1,6|2,18|Total,46", {"trials": "7"}),
        ("a,b|0,22|1,6|2,18", {"trials": 7, "successes": "a", "frequency": "b"}),
        ("successes,trials,frequency|0,7,22|1,7,6|2,7,18", {}),
    ],
)
def test_frequency_tables(text, options):
    data = read(text, **options)
    assert rows(data) == [(0, 7), (1, 7), (2, 7)]
    assert data.frequency.tolist() == [22, 6, 18]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Title||Group,Y,N|a,1,10||,,|b,21,20", {}, "line 7, column 'Y': 21 successes in only 20"),
        ('group,y,n|"a|a",1,10|b,-2,20', {}, "line 4, column 'y': -2 is negative"),
        ("group,y,n|a,1,10.5|b,1,2.5", {}, r"line 2, column 'n': 10.5 is not a whole.*1 more"),
        ("group,y,n|a,,10|b,2,20|Total,3,30", {}, "line 2, column 'y': the value is missing"),
        ("group,y,n|a,1,{ten}", {}, "line 2, column 'n': '{ten}' is not a number"),
        ("group,y,n|a,1,1e999", {}, "above the limit"),
        ("group,y,failures,n|a,1,2,4", {}, "do not add up"),
        ("group,failures,n|a,5,4", {}, "column 'failures': 5 failures in only 4"),
        ("study,T,C|a,1/10,3/30|b,2/20,4", {}, "line 3, column 'C': '4' is not a count like"),
        ("site,outcome|a,yes|a,maybe", {}, "line 3, column 'outcome': 'maybe' is not 0/1"),
        ("site,outcome|a,yes|,no", {}, "line 3, column 'site': the group is missing"),
        ("group,rate,n|a,0.25,1000", {}, "line 2, column 'rate'.* from 245 to 255"),
        ("group,rate,n|a,0.25,10", {}, "no count out of 10"),
        ("group,rate,n|a,25,100", {}, "--percent"),
        ("group,y,n|a,1,1.000", {}, "line 2, column 'n'.*--decimal"),
        ("group,y,n|a,1,10|b,2,20|Total,3,31", {}, "line 4 is labelled 'Total'.*--totals"),
        ("group,y,n|a,1,10|b,2,20|,3,30", {}, "line 4 has no label.*--totals"),
        ("y,n|1,10|2,20|3,30|6,60", {}, "line 5 has no label.*--totals"),
        ("group,clicks,conversions,n|a,2,1,10", {}, "pick one with --successes"),
        ("group,y,n,n|a,2,3,10", {}, "pick one with --trials"),
        ("group,successes|a,1", {}, "--trials"),
        ("who,use|a,Y|b,N", {}, "--outcome .perhaps 'use'"),
        ("who,use|a,Y|b,N", {"outcome": "use"}, "--group"),
        ("y,people|0,22|1,6|2,18", {"trials": 7}, "--frequency 'people'"),
        ("dataset,group,y,n|u,a,1,10|v,a,2,20", {}, "jbb screen --by dataset"),
        ("study,drug,y,n|a,u,1,9|a,v,1,9|b,u,1,9|b,v,1,9", {}, "'drug' tells.*--arm"),
        ("group,arm,y,n|a,Control,1,10|b,control,2,20", {}, "spell them alike"),
        ("group,y,n|a,1,10", {"trials": "m"}, "no column 'm'; the columns are 'group'"),
        ("group,y,n|a,1,10", {"successes": "y", "outcome": "y"}, "not both"),
        ("group,y,n|a,1,10|b,2|c,3,30", {}, "line 3 has 2 cells where the table has 3"),
        ('y,n,note|1,10,"open|2,20,x|', {}, "line 2: a quotation mark"),
        ("a,1,10|b,2,20", {}, "--columns"),
        ("group,y,n|", {}, "no rows"),
        (" ||", {}, "empty"),
    ],
)
def test_messages(text, options, message):
    with pytest.raises(jbb.InputError, match=message):
        read(text, **options)


def test_the_reading_is_echoed():
    assert read("Trial 7||Site;Events;N|a;1;1.000|b;2;20|Total;3;1.020").reading == (
        "one row a group: successes from 'Events', trials from 'N', groups from 'Site'; "
        "header on line 3; '.' separates thousands; left out totals in 1 row ('Total')"
    )


def test_labels_that_look_alike_never_split_a_group_silently():
    assert rows(read("site,outcome|a b,1|a\u00a0b,0|é,1|e\u0301,1")) == [("a b", 1, 2), ("é", 2, 2)]
    for other in ("a b\0", "a  b", "a\u200b b"):
        with pytest.raises(jbb.InputError, match="has both"):
            read(f"site,outcome|a b,1|{other},0")


def test_an_empty_column_labels_nothing():
    assert read("group,y,n|,1,10|,2,20").groups is None
    assert rows(read("group,who,y,n|,a,1,10|,b,2,20")) == AB


def test_a_total_is_found_below_many_different_labels():
    body = "".join(f"g{i},1,2|" for i in range(3000))
    assert len(read(f"group,y,n|{body}Total,3000,6000").trials) == 3000


def test_keywords_override_columns():
    data = read("g,a,b|a,1,10|b,2,20", columns=Columns(successes="a", trials="a"), trials="b")
    assert rows(data) == AB


def test_files_streams_and_frames(tmp_path, monkeypatch):
    FRAME.to_csv(tmp_path / "a.csv.gz")
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_parquet(tmp_path / "parts", partition_cols="group")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FRAME.to_csv().encode())))
    frames = [FRAME, FRAME.set_index("group"), FRAME.astype("category"), FRAME.convert_dtypes()]
    frames.append(FRAME.assign(successes=[1, "2"], notes=[[1], {}], raw=b"\xff"))
    for source in [*tmp_path.iterdir(), "-", *frames]:
        assert rows(jbb.read(source)) == AB
    with pytest.raises(jbb.InputError, match="row 2, column 'trials': the value is missing"):
        jbb.read(FRAME.assign(trials=[10, None]))


def test_binned_labels():
    frame = FRAME.assign(group=pd.cut([1, 5], [0, 2, 9]))
    assert jbb.read(frame).groups.tolist() == ["(0, 2]", "(2, 9]"]


def test_polars():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame(FRAME.to_dict("list"), schema_overrides={"group": polars.Categorical})
    assert rows(jbb.read(frame)) == rows(jbb.read(frame.lazy())) == AB


def test_excel(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Results"], [], ["Site", "%", "N"], ["007", 0.1, 10], ["NA", 0.25, 20]]:
        book.active.append(row)
    book.active["B4"].number_format = book.active["B5"].number_format = "0%"
    book.save(path := tmp_path / "a.xlsx")
    assert rows(jbb.read(path)) == [("007", 1, 10), ("NA", 5, 20)]
    book.copy_worksheet(book.active)["C5"] = -1
    book.save(path)
    with pytest.raises(jbb.InputError, match="--sheet"):
        jbb.read(path)
    with pytest.raises(jbb.InputError, match="row 5, column 'N': -1 is negative"):
        jbb.read(path, sheet="Sheet Copy")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (bytes(100), "is not text"),
        (gzip.compress(b"g,y,n\n" + b"a,1,2\n" * 600_000 + b"\xe9,1,2\n"), "line 600002 is not"),
        (b"y,n,g\n" + b"1,2,a\n" * 3000 + b'1,2,"a\n1,2,a\n', "line 3002: a quotation mark"),
        (gzip.compress(b"y,n\n1,2\n" * 99)[:-12], "cannot be read"),
        (b"PAR1 cut short", "cannot be read"),
        (b"PK\x03\x04 cut short", "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("error")
def test_unreadable_files(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(jbb.InputError, match=f"a.csv: .*{message}"):
        jbb.read(tmp_path / "a.csv")


@seeded
@given(
    table=st.lists(
        st.tuples(
            st.text('ab07é ,;\t"\n=', min_size=1, max_size=5).map(str.strip).filter(bool),
            st.integers(0, 10**7),
            st.integers(0, 10**7),
        ).map(lambda row: (row[0], min(row[1:]), max(row[1:]))),
        min_size=1,
        max_size=6,
    ),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.permutations(range(3)),
    title=st.booleans(),
    thousands=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_any_dialect_reads_back(
    table, delimiter, ending, quoting, order, title, thousands, encoding
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([["Results, by site"], []] if title else [])
    mark = ("." if delimiter == ";" else ",") if thousands else ""
    body = [(label, *(f"{n:,}".replace(",", mark) for n in counts)) for label, *counts in table]
    writer.writerows([row[i] for i in order] for row in [("Site", "EVENTS", "Total"), *body])
    assert rows(jbb.read(io.BytesIO(text.getvalue().encode(encoding)))) == table


@seeded
@given(st.integers(1, 3000), st.floats(0, 1), st.integers(0, 3))
def test_a_percentage_gives_the_true_count_or_none(trials, share, digits):
    successes = round(share * trials)
    try:
        data = read(f"percent,n|{100 * successes / trials:.{digits}f},{trials}")
    except jbb.InputError:
        assert trials >= 100 * 10**digits
    else:
        assert rows(data) == [(successes, trials)]


@settings(seeded, max_examples=200)
@given(
    st.sampled_from(["", "group,y,n|", "site;outcome|", "g,rate,n|", "T,C|1/2,1/2|"]),
    st.text('ay019,;|"/%.- \r', max_size=25),
)
def test_any_text_gives_counts_or_an_input_error(header, body):
    try:
        data = read(header + body)
    except jbb.InputError as error:
        assert "\n" not in str(error)
    else:
        assert np.all((data.successes >= 0) & (data.successes <= data.trials))


def test_raw_files_equal_tidy_copies(real_data):
    raw = real_data / "raw"
    eczema = jbb.read(raw / "eczema.tsv")
    assert eczema.arm_names == ["Treatment group", "Control group"]
    assert [r[:1] + r[2:] for r in rows(eczema)] == [
        r[:1] + r[2:] for r in rows(jbb.datasets.eczema())
    ]

    tidy = pd.read_csv(raw / "UCBadmit.csv", sep=";").drop(columns="reject")
    data = jbb.read(
        raw / "UCBadmit.csv", successes="admit", failures="reject", arm="applicant.gender"
    )
    assert rows(data) == list(tidy.itertuples(index=False, name=None))

    use = pd.read_csv(raw / "Contraception.csv").groupby("district").use
    expected = [(str(district), (used == "Y").sum(), len(used)) for district, used in use]
    assert rows(jbb.read(raw / "Contraception.csv", outcome="use")) == expected

    sites = pd.read_csv(raw / "test1.myCpG.txt", sep="\t")
    counts = (sites.freqC * sites.coverage / 100).round()
    expected = list(zip(sites.chrBase, counts, sites.coverage, strict=True))
    assert rows(jbb.read(raw / "test1.myCpG.txt")) == expected


def test_tidy_files(real_data):
    for path in real_data.glob("*.csv"):
        tidy = pd.read_csv(path).drop(columns="frequency", errors="ignore")
        assert rows(jbb.read(path)) == list(tidy.itertuples(index=False, name=None))


def test_the_arms_of_an_unlabelled_row_are_one_group():
    data = jbb.read(io.StringIO("treatment,control\n20/23,9/15\n10/16,11/18\n"))
    assert list(data.arm("treatment").groups) == list(data.arm("control").groups) == ["1", "2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("site,success,enrolled\na,1,10\nb,0,30\nc,1,12\n", "give --trials"),
        ("site,date\na,1/12\nb,3/12\n", "no counts were found"),
        ("study,arm,events,n\nA,drug,8,9\n,control,2,9\nB,drug,1,9\n,control,5,9\n", "line 3"),
        ("site,outcome,n\na,yes,3\na,no,4\n", "--outcome 'outcome' with --frequency"),
    ],
)
def test_tables_that_could_be_misread_are_refused(text, message):
    with pytest.raises(jbb.InputError, match=message):
        jbb.read(io.StringIO(text))


def test_numbered_days_pair_the_arms_and_n_of_n_needs_no_option():
    days = jbb.read(io.StringIO("day,arm,n,N\n1,A,3,9\n1,B,4,9\n2,A,5,8\n2,B,6,8\n"))
    assert rows(days.arm("B")) == [("1", "B", 4, 9), ("2", "B", 6, 8)]
