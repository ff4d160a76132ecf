"""What `jbb report` writes, and how a browser takes it."""

import base64
import io
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.image import imread

import jbb

HOSTILE = ["<b>x</b>", "[red]", "$a_b$", "=1+1", "</svg><script>", "{{ 7 * 7 }}", "東京"]


class Page(HTMLParser):
    """The tags, the addresses, the text in pictures and the text of each section."""

    def __init__(self, path):
        super().__init__()
        self.path, self.tags, self.addresses, self.ids = path, [], [], []
        self.sections, self.drawn, self._section = {}, [], ""
        self.paragraphs, self._is_prose = [], False
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        named = dict(attributes)
        self.addresses += [named[n] for n in ("src", "href", "xlink:href") if n in named]
        self.ids += [named["id"]] if "id" in named else []
        if tag == "section":
            self._section = named["id"]
        if tag in ("p", "figcaption", "h2", "h3"):
            self.paragraphs, self._is_prose = [*self.paragraphs, ""], True

    def handle_endtag(self, tag):
        self._is_prose &= tag not in ("p", "figcaption", "h2", "h3")

    def handle_data(self, text):
        self.sections[self._section] = self.sections.get(self._section, "") + text
        if self.tags[-1:] == ["text"]:
            self.drawn.append(text)
        if self._is_prose:
            self.paragraphs[-1] += text


def assert_reads_as_before(page, name):
    """With RENEW_SNAPSHOTS set, it keeps the new words instead, for review in the diff."""
    said = "".join(" ".join(text.split()) + "\n" for text in page.paragraphs)
    assert not re.search(r"[a-z]_[a-z]|--[a-z]|\de[+-]\d", said)
    said = re.sub(r"(jbb|below) \d[\d.]*\d", r"\1 ...", said)
    path = Path(__file__).with_name("reports") / f"{name}.txt"
    if "RENEW_SNAPSHOTS" in os.environ:
        path.write_text(said, "utf-8")
    assert said == path.read_text("utf-8")


@pytest.fixture
def report(jbb_command, tmp_path, monkeypatch):
    """The page for a table, in which | ends a line, or for other arguments."""
    monkeypatch.chdir(tmp_path)

    def write(*arguments, table=None):
        if table:
            (tmp_path / "counts.csv").write_text(table.replace("|", "\n"), "utf-8")
        run = jbb_command("report", *["counts.csv"] * bool(table), *arguments)
        assert run.returncode == 0 and "Warning" not in run.stderr, run.stderr
        return Page(tmp_path / "report.html")

    return write


@pytest.fixture
def hostile(report):
    rows = [
        f"{group},{arm},{place + shift},10"
        for place, group in enumerate(HOSTILE)
        for shift, arm in enumerate(HOSTILE[:2])
    ]
    return report("--title", "<i>t</i>", table="|".join(["group,arm,y,n", *rows]))


def test_two_arms_lead_with_their_comparison(report):
    settings = matplotlib.rcParams["svg.fonttype"]
    page = report("--example", "eczema")
    order = ["answer", "arms", "rates", "models", "checks", "data", "priors", "method"]
    assert list(page.sections)[1:] == order
    answer = page.sections["answer"]
    assert (
        answer.index("risk ratio is 1.62") < answer.index("Silny 2006") < answer.index("If there")
    )
    assert "Do the rates vary" not in answer
    assert "without Silny 2006 (0/10)" in page.sections["rates"]
    assert {"← favours control", "favours treatment →", "weight"} <= {*page.drawn}
    for words in ("log odds ratio ~ StudentT(3, 0, 1)", "spread ~ HalfNormal(1)"):
        assert words in page.sections["priors"]
    assert_reads_as_before(page, "eczema")
    saved = {a.partition(";")[0]: base64.b64decode(a.partition(",")[2]) for a in page.addresses}
    assert ElementTree.fromstring(saved["data:image/svg+xml"]).tag.endswith("}svg")
    assert imread(io.BytesIO(saved["data:image/png"])).std() > 0
    assert f"jbb {jbb.__version__}" in page.sections["method"]
    assert page.path.stat().st_size < 400_000
    assert len(set(page.ids)) == len(page.ids)
    assert all(a.startswith("data:") or a[1:] in page.ids for a in page.addresses)
    assert matplotlib.rcParams["svg.fonttype"] == settings


def test_excess_zeros_pick_the_model_and_the_page_is_the_same_each_time(report):
    page = report("--example", "drinkers")
    assert_reads_as_before(page, "drinkers")
    assert "-185.338632" in page.sections["models"]
    assert "under the zero-inflated model" in page.sections["method"]
    first = page.path.read_bytes()
    with matplotlib.rc_context({"font.size": 20, "axes.facecolor": "black"}):
        assert report("--example", "drinkers").path.read_bytes() == first


RARE = [(0, 1), (2, 0), (0, 0), (1, 0), (3, 1), (0, 0), (5, 2)]
DEATHS = [(0, 47), (18, 148), (8, 119), (46, 810), (31, 215), (9, 148)]
TABLES = {
    "rare": ["study,ai,n1i,ci,n2i", *(f"S{i},{a},400,{c},390" for i, (a, c) in enumerate(RARE))],
    "providers": ["hospital,deaths,operations", *(f"H{y},{y},{n}" for y, n in DEATHS)],
    "leaderboard": [
        "task,model,passed,attempts",
        *(f"t{i},{m},{i * 5 % 7 + j},8" for i in range(7) for j, m in enumerate("abc")),
    ],
    "regression": ["dose,died,n", *(f"{i},{y},20" for i, y in enumerate([1, 4, 9, 13, 18]))],
    "screen": [
        "site,arm,y,n",
        *(
            f"{i},{'ab'[j % 2]},{8 + (i + j) % 5 + 15 * (i < 6) * (j % 2)},30"
            for i in range(40)
            for j in range(6)
        ),
    ],
}
OPTIONS = {
    "rare": "--lower-is-better",
    "leaderboard": "--arm model",
    "regression": "--formula dose",
    "screen": "--by site --arm arm --reference a",
}


@pytest.mark.parametrize("name", TABLES)
def test_each_kind_of_report_keeps_its_words(report, name):
    assert_reads_as_before(
        report(*OPTIONS.get(name, "").split(), table="|".join(TABLES[name])), name
    )


def test_the_raw_eczema_file_needs_no_option(report, real_data):
    page = report(real_data / "raw" / "eczema.tsv")
    assert "Treatment group against Control group, is 3.24" in page.sections["answer"]
    assert "left out totals" in page.sections["data"]
    assert str(real_data) not in page.path.read_text("utf-8")


def test_labels_stay_text_and_the_counts_can_be_saved(hostile):
    assert not {"b", "i", "script"} & set(hostile.tags)
    assert all(label in hostile.sections["data"] and label in hostile.drawn for label in HOSTILE)
    *_, address = (a for a in hostile.addresses if a.startswith("data:text/csv"))
    saved = jbb.read(io.BytesIO(base64.b64decode(address.partition(",")[2])))
    assert list(saved.arm("[red]").successes) == [1, 2, 3, 4, 5, 6, 7]
    assert "'=1+1" in saved.groups


@pytest.mark.parametrize(
    ("table", "options", "section", "words"),
    [
        ("y,n|3,10", [], "answer", "only one group has trials"),
        ("y,n|0,10|0,20|0,9", [], "answer", "no success at all"),
        ("y,n|0,0|0,0|0,0", [], "answer", "no group has any trials"),
        ("variant,y,n|A,35,50|B,15,20", ["--prior", "rate=Beta(1, 1)"], "arms", "0.9692"),
        ("variant,y,n|A,3,9|B,5,9", ["--prior", "spread=HalfNormal(2)"], "priors", "Normal(2)"),
        ("arm,y,n|a,1,50|b,9,50|c,20,50", ["--lower-is-better"], "answer", "best choice is a"),
        ("arm,y,n|a,1,50|b,9,50|c,20,50", ["--reference", "b"], "arms", "c against b"),
        (
            "arm,y,n|a,1,9|a,2,9|b,5,9",
            ["--prior", "b:rate=Beta(2, 8)"],
            "priors",
            "Beta(2, 8) in b",
        ),
        ("y,n|3,10|5,10|1,9", ["--model", "separate", "--level", "0.8"], "rates", "90%"),
        ("y,n|3,10|5,10|1,9", ["--prior-odds", "pooled=4"], "method", "probabilities of 0.5, "),
    ],
)
def test_other_shapes_and_options(report, table, options, section, words):
    assert words in report(*options, table=table).sections[section]


def test_many_groups_are_abridged(report):
    page = report(table="y,n|" + "|".join(f"{1 + i % 9},{10 + i // 2999}" for i in range(3000)))
    assert "3,000 groups, in order of their medians" in page.drawn
    shown = page.path.stat().st_size - sum(len(a) for a in page.addresses if "csv" in a[:20])
    assert page.tags.count("tr") < 120 and shown < 500_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.html", "-o", "in.html"], "it is the input"),
        (["in.html", "-o", "old.pdf"], "end the name in .html"),
        (["in.html", "-o", "absent/page.html"], "cannot write absent/page.html"),
        (["absent.csv"], "no such file"),
        ([], "give either a FILE or --example"),
        (["in.html", "--level", "95"], "level must be between 0 and 1"),
        (["in.html", "--model", "best"], "no model 'best'"),
        (["in.html", "--prior", "slope=1"], "no parameter 'slope'"),
        (["--example", "eczema", "--reference", "placebo"], "no arm 'placebo'"),
    ],
)
def test_a_refusal_leaves_all_files_as_they_were(
    jbb_command, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    files = {"in.html": "y,n\n1,5\n2,5\n3,5\n", "report.html": "the last report"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    run = jbb_command("report", *arguments)
    assert run.returncode == 2 and message in run.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_a_browser_finds_no_error_and_no_outside_request(hostile, tmp_path):
    """The page's security policy turns any request into an error on the console."""

    def load(path):
        flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
        flags += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        flags += ["--dump-dom", "--enable-logging=stderr"]
        flags += [
            "--host-resolver-rules=MAP * ~NOTFOUND",
            f"--user-data-dir={tmp_path / path.stem}",
        ]
        flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        command = ["chromium", *flags, path.as_uri()]
        run = subprocess.run(
            command, capture_output=True, encoding="utf-8", timeout=120, check=True
        )
        return run.stdout, [line for line in run.stderr.splitlines() if ":CONSOLE" in line]

    document, errors = load(hostile.path)
    assert errors == []
    assert document.count("<svg") == hostile.tags.count("svg") >= hostile.tags.count("figure") > 3
    assert "<title>&lt;i&gt;t&lt;/i&gt;</title>" in document

    faulty = tmp_path / "faulty.html"
    faulty.write_text(document.replace("</main>", '<img src="absent.png"></main>'), "utf-8")
    assert "absent.png" in load(faulty)[1][0]
