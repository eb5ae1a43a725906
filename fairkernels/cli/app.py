"""The `fairkernels` command. Its modules import torch only once a command runs."""

from __future__ import annotations

import atexit
import gc
import io
import sys
from collections.abc import Callable

import typer

from fairkernels.cli.audit import audit
from fairkernels.cli.bench import bench
from fairkernels.cli.console import reports_errors
from fairkernels.cli.demo import demo
from fairkernels.cli.faction import faction
from fairkernels.cli.info import info
from fairkernels.cli.options import ListOptions
from fairkernels.cli.selection import score, select
from fairkernels.cli.streamfair import streamfair

COMMANDS: tuple[Callable[..., None], ...] = (
    demo,
    select,
    score,
    audit,
    faction,
    streamfair,
    bench,
    info,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback()
def _overview() -> None:
    """Choose which rows to label next, and measure and repair a classifier's fairness."""
    # A name that the terminal cannot show must not end the run.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


for _command in COMMANDS:
    app.command(cls=ListOptions)(reports_errors(_command))


def main() -> None:
    """Run the command as a process of its own."""
    # Importing torch and pandas makes some 200,000 lasting objects. Left alone, the collector
    # walks them again and again, and once more at exit, for a fifth of a short command's time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    app(prog_name="fairkernels")
