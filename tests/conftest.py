import gc
import os
import subprocess
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# For the workers, which fill the cores already: BLAS's idle threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Tracing is slowed by pytest's deep stacks, and by collections that walk all earlier traces.
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(100_000)

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory, worker_id):
    """Compiling is most of the tests' time, so the workers of one run share theirs."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent
    os.environ["JBB_CACHE"] = str(folder / "kernels")


@pytest.fixture(autouse=True)
def nothing_spent_yet(monkeypatch):
    """Whether a test compiles must not depend on those before it."""
    monkeypatch.setattr("jbb.runtime.kernels._spent", defaultdict(float))


@pytest.fixture(scope="session")
def real_data():
    """The folder of other people's data sets, which may not be copied into the project."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not beside the checkout")
    return folder


@pytest.fixture
def jbb_command(monkeypatch, capsys):
    """Runs the command line in this process."""
    from jbb.cli.main import main

    monkeypatch.setattr("warnings.showwarning", warnings.showwarning)  # which `main` replaces

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jbb", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        return subprocess.CompletedProcess(arguments, stopped.value.code, *capsys.readouterr())

    return run
