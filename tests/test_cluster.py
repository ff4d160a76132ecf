"""screen on Dask, with worker processes on this machine."""

import json
import os
import signal
import socket

import pandas as pd
import pyarrow.parquet as pq
import pytest
from batches import small_table

import jbb
from jbb.analysis import screen_sample

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
cluster_module = pytest.importorskip("jbb.io.cluster")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=1,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("workers"),
            # The workers, and the one that replaces a dead one, compile once between them.
            env={"JBB_CACHE": os.environ["JBB_CACHE"]},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """Or the whole table would be the sample, and the workers would compute nothing."""
    for name in ("_WHOLE", "_ORDINARY", "_EXTREME"):
        monkeypatch.setattr(screen_sample, name, 200)


@pytest.fixture(scope="module")
def frame():
    frame = small_table(600)
    frame.loc[5, "successes"] = 99
    return frame


def stored(path):
    frame = pd.read_parquet(path)
    frame.attrs = json.loads(pq.read_metadata(path).metadata[b"jbb"])
    return frame


def assert_same(result, expected):
    pd.testing.assert_frame_equal(result, expected, rtol=1e-11, atol=1e-13)
    assert result.attrs["priors"] == expected.attrs["priors"]
    assert result.attrs["shares"] == expected.attrs["shares"]


def test_a_dask_frame_needs_no_cluster(frame):
    partitions = dd.from_pandas(frame.assign(row=range(len(frame))), npartitions=7)
    with_empty_start = partitions[partitions.row >= 700].drop(columns="row")
    assert_same(jbb.screen(with_empty_start, "key"), jbb.screen(frame[700:], "key"))


def test_a_worker_dies_on_the_way(client, frame, monkeypatch):
    killed, run = [], cluster_module.ClusterParts.map

    def map_and_kill(self, function, advance=None):
        if advance:  # the last pass, for which the dead worker's parts must be made again
            holders = [address for address, keys in client.has_what().items() if keys]
            killed.append(client.run(os.getpid, workers=holders[:1])[holders[0]])
            os.kill(killed[0], signal.SIGKILL)
        return run(self, function, advance)

    monkeypatch.setattr(cluster_module.ClusterParts, "map", map_and_kill)
    result = jbb.screen(dd.from_pandas(frame, npartitions=9), "key", scheduler=client)
    assert len(killed) == 1
    assert_same(result, jbb.screen(frame, "key"))
    assert result.status.str.startswith("bad counts").sum() == 1


@pytest.mark.parametrize("name", ["folder", "table.csv"])
def test_the_command_takes_an_address(client, frame, jbb_command, tmp_path, name):
    source = tmp_path / name
    if name == "folder":
        dd.from_pandas(frame, npartitions=3).to_parquet(source, write_index=False)
    else:
        frame.to_csv(source, index=False)
    outputs = [tmp_path / "here.parquet", tmp_path / "there.parquet"]
    for path, where in zip(outputs, [(), ("--scheduler", client.scheduler.address)], strict=True):
        assert jbb_command("screen", source, "--by", "key", "-o", path, *where).returncode == 0
    assert_same(*map(stored, outputs))


def test_a_worker_s_refusal_is_an_input_error(client, tmp_path):
    pd.DataFrame({"key": [1], "y": [1], "n": [2]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"key": [1], "y": [1]}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(jbb.InputError, match="b.parquet has no column 'n'"):
        jbb.screen(tmp_path, "key", scheduler=client)


def test_an_address_with_no_scheduler_is_refused(frame, monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECTION_SECONDS", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(jbb.InputError, match="cannot reach a Dask scheduler"):
            jbb.screen(frame, "key", scheduler=f"tcp://127.0.0.1:{reserved.getsockname()[1]}")
