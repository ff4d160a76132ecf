"""Long tables, piece by piece."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from jbb import InputError
from jbb.io import delimited, frames
from jbb.io.columns import Columns
from jbb.io.long import read_long


def pieces_of(source, by, advance=lambda _: None, **options):
    return read_long(source, by, Columns(**options), advance)[0]


def only_piece(text, by=("set",), **options):
    (piece,) = pieces_of(io.StringIO(text.replace("|", "\n")), by, **options)
    return piece.keys.to_pydict() | piece.counts.to_pydict()


@pytest.mark.parametrize("kind", ["a.csv", "a.csv.gz", "a.parquet", "folder", "frame"])
def test_pieces_add_up_to_the_table(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(frames, "PIECE_ROWS", 700)
    monkeypatch.setattr("jbb.io.parquet.PIECE_ROWS", 700)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 8_000)
    index = np.arange(3_000)
    frame = pd.DataFrame({"site": index // 6, "y": index % 7, "n": index % 5 + 6})
    source = frame if kind == "frame" else tmp_path / kind
    if "csv" in kind:
        frame.to_csv(source, index=False)
    elif kind == "a.parquet":
        frame.to_parquet(source)
    elif kind == "folder":
        source.mkdir()
        frame[:1000].to_parquet(source / "0.parquet")
        frame[1000:].astype("int32").to_parquet(source / "1.parquet")
    reports = []
    pieces = pieces_of(source, ["SITE"], reports.append)
    assert len(pieces) > 2
    keys = pa.concat_tables(piece.keys for piece in pieces)["site"].to_pylist()
    assert keys == frame.site.astype(str if "csv" in kind else int).tolist()
    assert (
        np.concatenate([piece.counts["successes"] for piece in pieces]).tolist() == frame.y.tolist()
    )
    assert np.concatenate([piece.counts["trials"] for piece in pieces]).tolist() == frame.n.tolist()
    assert all("problem" not in piece.counts.column_names for piece in pieces)
    assert sum(reports) == pytest.approx(0 if kind == "a.csv.gz" else 1)


def test_bad_counts_do_not_raise():
    piece = only_piece("set,Y,N|007,1,10|NA,11,10|,,|c,x,10|d,1,|e,2,20")
    assert piece["set"] == ["007", "NA", "c", "d", "e"]
    assert piece["successes"] == [1, 0, 0, 0, 2]
    assert piece["trials"] == [10, 0, 0, 0, 20]
    assert {row: cause for row, cause in enumerate(piece["problem"]) if cause} == {
        1: "bad counts: column 'Y': 11 successes in only 10 trials",
        2: "bad counts: column 'Y': 'x' is not a number",
        3: "bad counts: column 'N': the value is missing",
    }


@pytest.mark.parametrize("text", ["set,cured|a,1/4", "set,pct,n|a,25,4", "set,y,failures|a,1,3"])
def test_layouts_are_those_of_read(text):
    piece = only_piece(text)
    assert (piece["successes"], piece["trials"]) == ([1], [4])
    assert not piece.keys() & {"frequency", "group"}


def test_one_row_a_trial_comes_with_its_group():
    piece = only_piece("set,site,outcome|a,u,yes|a,v,no|a,,no")
    assert piece["group"] == ["u", "v", ""]
    assert (piece["successes"], piece["trials"]) == ([1, 0, 0], [1, 1, 0])
    assert list(map(bool, piece["problem"])) == [False, False, True]


def test_arms_in_columns_can_be_a_key():
    pieces = pieces_of(io.StringIO("set,T,C\na,1/4,2/5\n"), ["set", "arm"])
    assert [(piece.keys.to_pylist(), piece.counts["trials"].to_pylist()) for piece in pieces] == [
        ([{"set": "a", "arm": "T"}], [4]),
        ([{"set": "a", "arm": "C"}], [5]),
    ]


def test_totals_are_never_counted_unasked():
    text = "set,group,y,n|a,u,1,4|a,v,1,5|a,Total,2,9"
    assert "--totals" in only_piece(text)["problem"][2]
    assert only_piece(text, totals="drop")["trials"] == [4, 5]
    assert only_piece(text, totals="keep")["trials"] == [4, 5, 9]


def test_an_unknown_key_is_refused():
    with pytest.raises(InputError, match="--by: there is no column 'gene'"):
        only_piece("set,y,n|a,1,4", by=["gene"])


def test_a_late_line_of_spaces_loses_and_repeats_no_row(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2_000)
    lines = [f"{key},1,2\n" + "\n" * (key % 50 == 0) for key in range(1_000)]
    text = "".join(["set,y,n\n", *lines[:900], "  \n", *lines[900:]])
    keys = pa.concat_tables(piece.keys for piece in pieces_of(io.StringIO(text), ["set"]))
    assert keys["set"].to_pylist() == [str(key) for key in range(1_000)]
