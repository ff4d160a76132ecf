"""The commands on each field's page run, and open with the lines that the page shows."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "docs/meta-analysis.md", "docs/ab-tests.md", "docs/evaluations.md"]


def commands(page):
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    return [part.partition("\n")[::2] for block in blocks for part in block.split("$ jbb ")[1:]]


@pytest.mark.parametrize(("command", "shown"), [own for page in PAGES for own in commands(page)])
def test_a_command_prints_what_its_page_shows(jbb_command, monkeypatch, tmp_path, command, shown):
    monkeypatch.chdir(shutil.copytree(ROOT / "docs" / "examples", tmp_path / "examples"))
    run = jbb_command(*shlex.split(command))
    assert run.returncode == 0, run.stderr
    assert run.stdout.split()[: len(shown.split())] == shown.split()


def test_six_bismark_files_become_a_table_and_a_report(jbb_command, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "experiments" / "workloads.py"))["bismark_files"](tmp_path, 900)
    for command, _ in commands("docs/methylation.md"):
        words = [w for word in command.split() for w in sorted(Path().glob(word)) or [word]]
        assert (run := jbb_command(*words)).returncode == 0, run.stderr
    sites = pd.read_parquet("sites.parquet")
    assert len(sites) == 1000 and 0 < (sites.q_value <= 0.05).sum() < 50
    assert "<svg" in Path("sites.html").read_text("utf-8") and Path("volcano.png").stat().st_size


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        assert (target := page.parent / path if path else page).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
