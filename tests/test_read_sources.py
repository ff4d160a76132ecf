"""Workbooks, Parquet folders, and the limits on a table's size."""

import gzip
import io
import uuid
import zipfile
from importlib import import_module
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from test_read import AB, read, rows

import jbb
from jbb.io.columns import Columns
from jbb.io.long import read_long

FILES = Path(__file__).parent / "files"


def part(path, sites):
    path.parent.mkdir(parents=True, exist_ok=True)
    keys = {} if sites is None else {"site": sites}
    size = 1 if sites is None else len(sites)
    pq.write_table(pa.table(keys | {"y": [1] * size, "n": [9] * size}), path)


def keys_of(source):
    pieces, _ = read_long(source, ["site"], Columns(), lambda _: None)
    return [key for piece in pieces for key in piece.keys["site"].to_pylist()]


def test_a_folder_has_the_rows_that_pyarrow_finds(tmp_path):
    folder = tmp_path / "table"
    for name in ("a.parquet", "000001_0", "b.parquet.gzip", "_tmp/c.parquet", "../far/d.parquet"):
        part(folder / name, [name])
    (folder / "link").symlink_to(tmp_path / "far")
    (folder / "_SUCCESS").touch()
    expected = sorted(pyarrow.dataset.dataset(folder).to_table()["site"].to_pylist())
    assert sorted(keys_of(folder)) == sorted(jbb.read(folder).groups) == expected
    assert len(expected) == 4
    (folder / "README").write_text("notes")
    assert "not Parquet ('README')" in jbb.read(folder).reading
    (folder / "loop").symlink_to(folder)
    with pytest.raises(jbb.InputError, match="count twice"):
        jbb.read(folder)


@pytest.mark.parametrize(
    ("log", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_with_a_log_is_refused(tmp_path, log, kind):
    part(tmp_path / "a.parquet", ["a"])
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    with pytest.raises(jbb.InputError, match=f"{kind} table"):
        jbb.read(tmp_path)


def test_hive_s_null_is_a_missing_key(tmp_path):
    for value in ("__HIVE_DEFAULT_PARTITION__", "a%20b"):
        part(tmp_path / f"site={value}" / "0.parquet", None)
    assert keys_of(tmp_path) == [None, "a b"]


@pytest.mark.parametrize("names", ["abc", "cba"])
def test_keys_of_two_types_stay_apart(tmp_path, names):
    for name, sites in zip(names, ([7, 8], ["007", "7"], [None]), strict=True):
        part(tmp_path / f"{name}.parquet", sites)
    assert sorted(keys_of(tmp_path), key=str) == ["007", "7", "7", "8", None]


def test_uuids_are_keys(tmp_path, jbb_command):
    ids = [uuid.UUID(int=7), uuid.UUID(int=2**127 + 11)]
    sites = pa.array([one.bytes for one in ids * 2] + [None], pa.binary(16))
    part(path := tmp_path / "a.parquet", sites.cast(pa.uuid()) if hasattr(pa, "uuid") else sites)
    assert keys_of(path) == [*map(str, ids * 2), None]
    assert jbb.read(pq.read_table(path)[1:3]).groups.tolist() == list(map(str, ids[::-1]))
    run = jbb_command("screen", path, "--by", "site", "-o", out := tmp_path / "out.csv")
    assert (run.returncode, pd.read_csv(out).site[:2].tolist()) == (0, list(map(str, ids)))


def workbook(**cells):
    book = openpyxl.Workbook()
    for row in [("group", "y", "n"), *AB]:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place].value, book.active[place].number_format = value, "0.0"
    book.save(content := io.BytesIO())
    return io.BytesIO(content.getvalue())


def test_stray_cells_cost_nothing():
    assert rows(jbb.read(workbook(XFD1=None, XFD1048576=None))) == AB
    assert rows(jbb.read(workbook(XFD1="checked"))) == AB
    assert len(jbb.read(FILES / "stray_format.xlsx").trials) == 6
    assert "1 footnote ('checked')" in jbb.read(workbook(Z90000="checked")).reading


@pytest.mark.parametrize(
    ("added", "message"),
    [
        (b"<row><c><v>1</v></c></row>" * 10**6, "200 times its size"),
        (b'<row r="2000000000"><c><v>1</v></c></row>', "cannot be read as a workbook"),
    ],
    ids=["dense", "tall"],
)
def test_a_workbook_s_size_is_limited(added, message):
    with (
        zipfile.ZipFile(workbook()) as old,
        zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</sheetData>", added + b"</sheetData>"))
    with pytest.raises(jbb.InputError, match=message):
        jbb.read(io.BytesIO(content.getvalue()))


@pytest.mark.parametrize("reader", [jbb.read, keys_of])
def test_endless_text_is_refused(reader):
    billion = gzip.compress(b"site,y,n\n") + gzip.compress(b"a,1,2\n" * 10**6) * 1000
    with pytest.raises(jbb.InputError, match="limit of 200 times its size"):
        reader(io.BytesIO(billion))
    for good in (1, 3000):
        with pytest.raises(jbb.InputError, match=f"line {good + 2} is longer than the limit"):
            reader(io.BytesIO(b"site,y,n\n" + b"a,1,2\n" * good + b"a,1," * 10**7))


@pytest.mark.parametrize(
    ("module", "limit", "reader", "message"),
    [
        ("read", "MOST_ROWS", jbb.read, "rows than the limit of 30; .*screen"),
        ("read", "MOST_CELLS", jbb.read, "rows than the limit of 10 for 3 columns"),
        ("one_analysis", "MOST_GROUPS", jbb.read, "groups than the limit of 30"),
        ("long", "MOST_LONG_ROWS", keys_of, "rows than the limit of 30"),
    ],
)
def test_rows_are_limited(monkeypatch, module, limit, reader, message):
    monkeypatch.setattr(import_module(f"jbb.io.{module}"), limit, 30)
    with pytest.raises(jbb.InputError, match=message):
        reader(io.StringIO("site,y,n\n" + "a,1,2\n" * 100))


def test_wide_tables_are_read_up_to_a_limit():
    def wide(columns):
        names = ",".join(f"measurement{i}" for i in range(columns))
        return f"group,y,n,{names}|a,1,10{',0.5' * columns}|b,2,20{',0.7' * columns}"

    assert rows(read(wide(12_000))) == AB
    with pytest.raises(jbb.InputError, match="20,003 columns, and the limit is 20,000"):
        read(wide(20_000))


@pytest.mark.parametrize(
    "note",
    [
        "* by protocol",
        "* by protocol,,",
        ",* by protocol,",
        "Source: Smith, Jones, Lee and others, 2004",
        "† by protocol, not by intention, as planned|CI = confidence interval||",
        ",,|Confidential,,",
    ],
)
def test_footnotes_are_left_out_and_mentioned(note):
    data = read(text := f"site,y,n|a,1,10|b,2,20||{note}")
    assert (rows(data), "footnote" in data.reading) == (AB, True)
    assert keys_of(io.StringIO(text.replace("|", "\n"))) == ["a", "b"]


@pytest.mark.parametrize(
    "last", ["c,,", "c,3", "c", "c,NA,NA", "*c,3,", "St John of God,3", "* by protocol|c,3,30"]
)
def test_a_spoilt_last_row_is_no_footnote(last):
    with pytest.raises(jbb.InputError, match="line 4"):
        read(f"group,y,n|a,1,10|b,2,20|{last}")


def test_too_many_arms_are_refused_by_the_commands(tmp_path, jbb_command):
    pd.DataFrame({"arm": np.arange(5000), "y": 1, "n": 2}).to_csv(path := tmp_path / "a.csv")
    for command in ("fit", "compare", "tune"):
        run = jbb_command(command, path)
        assert (run.returncode, "5,000 arms" in run.stderr) == (2, True)
