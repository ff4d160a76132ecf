"""The entry point: the commands, and how failures are reported."""

import atexit
import gc
import os
import sys
import warnings
from typing import Annotated, Any

import typer

import jbb
from jbb.cli.compare import compare
from jbb.cli.contrast import contrast
from jbb.cli.fit import fit
from jbb.cli.plan import plan
from jbb.cli.report import report
from jbb.cli.screen import screen
from jbb.cli.tune import tune
from jbb.errors import InputError
from jbb.text.wording import printable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (compare, fit, contrast, plan, screen, tune, report):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jbb {jbb.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Bayesian analysis of successes out of trials, counted in groups.

    To see it work: jbb compare --example eczema
    """


def _say(kind: str, message: Any) -> None:
    print(f"{kind}: {printable(message)}", file=sys.stderr)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say("Warning", message)


def main() -> None:
    # Collecting among the imports' objects, and again at exit, is a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    warnings.showwarning = _show_warning
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app()
        finally:
            sys.stdout.flush()
    except InputError as error:
        _say("Error", error)
        sys.exit(2)
    except OSError as error:
        _say("Error", error)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would flush again at exit
        sys.exit(1)
