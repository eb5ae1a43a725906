"""`fairkernels demo`."""

import shlex
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from fairkernels.cli.console import progress, say, show, show_table

_MEASURES = ("accuracy", "parity gap", "equalized-odds gap")
_PICKS_SHOWN = 5


def demo(
    keep: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="A new folder in which to keep the demo's files."),
    ] = None,
    seed: Annotated[
        int, Option(min=0, max=2**31, metavar="N", help="Fixes everything random.")
    ] = 0,
) -> None:
    """Try it offline, on rotated and coloured handwritten digits."""
    from fairkernels.experiments import demo as parts

    if keep is not None:
        keep.mkdir()
    say("The task: is a handwritten digit 5 or more? Each is rotated, and drawn in red or green.")
    say("Colour is the protected group. It mostly agrees with the label, so models lean on it.")
    _heading("1. Which digits should be labelled next?")
    with TemporaryDirectory() as scratch:
        _select(keep or Path(scratch), seed)
    if keep is not None:
        say(
            f"To repeat this: cd {shlex.quote(str(keep))} && fairkernels select "
            "--labeled labeled.csv --pool pool.csv --label large --group colour "
            f"--budget {parts.BATCH} --out picks.csv --seed {seed}"
        )
    else:
        say("`fairkernels demo --keep FOLDER` keeps the files and shows the command behind this.")

    _heading(f"2. FACTION: {parts.ROUNDS} rounds of {parts.BATCH} labels, tested on other digits")
    with progress("Learning", None):
        outcomes = list(parts.active_learning(seed))
    show_table(("trained on", *_MEASURES), outcomes)
    say("The parity gap is the difference between the colours' shares predicted 5 or more.")
    say("Closing it costs accuracy here, because the colours' true shares differ.")

    _heading("3. StreamFair: watch a deployed classifier, and repair it")
    with progress("Streaming", None):
        outcomes, repairs = parts.monitoring(seed)
    show_table(("classifier", *_MEASURES), outcomes)
    say("The equalized-odds gap is the larger difference between the colours' two error rates.")
    say(f"Chunks after which a repair was kept: {', '.join(map(str, repairs)) or 'none'}")


def _heading(text: str) -> None:
    say()
    say(text, style="bold")


def _select(folder: Path, seed: int) -> None:
    from fairkernels.experiments.demo import BATCH, digit_tables, selection_request
    from fairkernels.experiments.selection.job import Job
    from fairkernels.experiments.selection.picking import pick
    from fairkernels.experiments.selection.results import picks_table
    from fairkernels.ops import build_info
    from fairkernels.report.selection import groups_table
    from fairkernels.report.table_files import write_csv

    labelled, pool, _ = digit_tables(seed)
    write_csv(labelled, folder / "labeled.csv")
    write_csv(pool.drop(columns="large"), folder / "pool.csv")
    with progress("Training and scoring", None):
        job = Job.prepare(selection_request(folder, seed))
        picks = pick(job, BATCH)
    table = picks_table(job, picks)
    write_csv(table, folder / "picks.csv")
    say(
        f"Picked {len(picks)} of {len(pool):,} digits, given {len(labelled)} labels, "
        f"on the {build_info().instruction_set} kernels. The first {_PICKS_SHOWN}:"
    )
    shown = table[["pool_row", "id", "colour", "log_density", "gap", "entropy"]][:_PICKS_SHOWN]
    show_table(list(shown), shown.itertuples(index=False))
    show(groups_table(job, picks))
