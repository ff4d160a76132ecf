"""Output is whole or absent, and its labels stay text."""

import errno

import pandas as pd
import pyarrow.parquet as pq
import pytest

from jbb import InputError
from jbb.io.write import safe_for_spreadsheets, table_format, to_csv, whole_file, write_table

LABELS = ["=1+1", "+x", "@a", "-b", " =c", "-3", "a=b"]
SAFE = ["'=1+1", "'+x", "'@a", "'-b", "' =c", "-3", "a=b"]


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_labels_stay_text(kind):
    frame = pd.DataFrame({"=label": pd.Series(LABELS, dtype=kind), "value": -1.5})
    expected = {"'=label": SAFE, "value": [-1.5] * len(SAFE)}
    assert safe_for_spreadsheets(frame).to_dict("list") == expected
    assert frame["=label"].tolist() == LABELS


def test_to_csv_writes_a_named_index():
    frame = pd.DataFrame({"arm": ["@a", "b"], "group": ["=g", "h"], "value": [-1, "-x"]})
    text = "arm,group,value\n'@a,'=g,-1\nb,h,'-x\n"
    assert to_csv(frame) == to_csv(frame.set_index("arm")) == text
    assert to_csv(frame.set_index(["arm", "group"])) == text


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, ""), InputError)],
)
def test_a_failure_leaves_the_old_file(tmp_path, failure, raised):
    path = tmp_path / "out.csv"
    with whole_file(path) as temporary:
        temporary.write_text("old")
        assert not path.exists()
    with pytest.raises(raised), whole_file(path) as temporary:
        temporary.write_text("new")
        raise failure
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "message"), [("no/out.csv", "No such file"), ("out.txt", "end the name in")]
)
def test_a_bad_path_is_refused_before_any_work(tmp_path, name, message):
    with pytest.raises(InputError, match=f"cannot write .*{message}"):
        table_format(tmp_path / name)
        with whole_file(tmp_path / name):
            pytest.fail("the block ran")


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_a_table_is_written_whole(tmp_path, name):
    frame, path = pd.DataFrame({"key": ["=a", "b,c"], "value": [-0.1, 1 / 3]}), tmp_path / name
    write_table(path, table_format(path), frame, {"priors": "default"})
    if name.endswith("parquet"):
        table = pq.read_table(tmp_path / name)
        assert table.to_pydict() == {"key": ["=a", "b,c"], "value": [-0.1, 1 / 3]}
        assert pq.read_metadata(tmp_path / name).metadata[b"priors"] == b"default"
    else:
        frame = pd.read_csv(tmp_path / name)
        assert frame.to_dict("list") == {"key": ["'=a", "b,c"], "value": [-0.1, 1 / 3]}
