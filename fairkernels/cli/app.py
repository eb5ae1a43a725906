"""The `fairkernels` command. Its modules import torch only once a command runs."""

from __future__ import annotations

import io
import sys

import typer

from fairkernels.cli.console import reports_errors

COMMANDS = (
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


for _command in COMMANDS:
    app.command()(reports_errors(_command))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="fairkernels")
