"""What users stored with a release opens in every later one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import jbb

FOLDER = Path(__file__).with_name("released")


def test_a_screen_of_0_1_0_plots_and_repeats():
    stored = pd.read_parquet(path := FOLDER / "screen_0.1.0.parquet")
    assert len(jbb.plot(stored).axes) == 2
    saved = json.loads(pq.read_metadata(path).metadata[b"jbb"])
    again = jbb.screen(FOLDER / "sites.csv", "site", priors=saved["priors"], shares=saved["shares"])
    assert list(again["site"]) == list(stored["site"])
    assert list(again["status"]) == list(stored["status"])
    np.testing.assert_allclose(again["local_fdr"], stored["local_fdr"], atol=1e-6)
