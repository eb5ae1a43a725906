"""`fairkernels faction`: replay a task stream for several strategies and seeds."""

from __future__ import annotations

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fairkernels.cli.console import progress, say, show_table, warn
from fairkernels.cli.options import split_names, whole_numbers
from fairkernels.cli.outputs import check_outputs

if TYPE_CHECKING:
    from fairkernels.data.task_stream import TaskStream
    from fairkernels.experiments.faction_runs import Setting

DEFAULT_STRATEGIES = ("faction", "paper", "entropy", "random")
BASELINES = ("random", "entropy", "ddu", "qufur", "fal", "fal-cur", "decoupled")
INTERRUPTED = 130


class Stream(str, Enum):
    table = "table"
    acs = "acs"
    stop_and_frisk = "stop-and-frisk"
    mnist = "mnist"
    celeba = "celeba"
    fairface = "fairface"
    ffhq = "ffhq"


class Model(str, Enum):
    mlp = "mlp"
    resnet18 = "resnet18"
    wide_resnet50 = "wide_resnet50"


_STRATEGY_HELP = (
    "faction, faction-blind, control, paper, paper-deo, paper-no-fair-select, paper-no-penalty, "
    f"paper-neither, {', '.join(BASELINES)}; or baselines, or all. NAME=VALUE sets a fair "
    f"method's parameter.  [default: {','.join(DEFAULT_STRATEGIES)}]"
)


def faction(
    paths: Annotated[
        list[Path], Argument(help="The table, or the data set's files or folder.", metavar="PATH")
    ],
    stream: Annotated[Stream, Option(help="What PATH holds.")] = Stream.table,
    out: Annotated[Path, Option(help="Folder for the results.")] = Path("faction-results"),
    label: Annotated[str | None, Option(help="Table: the column to predict.")] = None,
    group: Annotated[
        list[str] | None, Option(help="Table: the protected columns. ACS: SEX or RAC1P.")
    ] = None,
    task: Annotated[
        list[str] | None, Option(help="Table: the columns that mark a task. ACS: state or year.")
    ] = None,
    order: Annotated[
        list[str] | None, Option(help="Table: values of the first task column, in order.")
    ] = None,
    categorical: Annotated[
        list[str] | None, Option(help="Table: number columns that hold category codes.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(help="Table: columns that are no features.")] = None,
    states: Annotated[list[str] | None, Option(help="ACS: states in order, as in CA,TX.")] = None,
    years: Annotated[str | None, Option(help="ACS, stop-and-frisk: as in 2014-2016.")] = None,
    download: Annotated[
        bool, Option("--download", help="ACS: fetch missing census files into the folder PATH.")
    ] = False,
    images: Annotated[Path | None, Option(help="Faces: the folder of pictures.")] = None,
    image_size: Annotated[
        int | None, Option(min=1, help="Pixels a side.  [default: 28 for MNIST, 64 for faces]")
    ] = None,
    parts: Annotated[
        int | None, Option(min=1, help="Tasks an environment.  [default: 3, or 1 for a table]")
    ] = None,
    max_rows: Annotated[
        int | None, Option(min=1, help="Keep this many random rows of each environment.")
    ] = None,
    data_seed: Annotated[int, Option(min=0, help="Samples and splits the rows.")] = 0,
    strategy: Annotated[list[str] | None, Option(help=_STRATEGY_HELP)] = None,
    seeds: Annotated[str, Option(help="One run for each, as in 0-4 or 3,7.")] = "0-2",
    sweep: Annotated[bool, Option(help="Also run each fair method at other settings.")] = True,
    regret: Annotated[
        bool, Option("--regret", help="Compare with a model fitted to each whole task.")
    ] = False,
    model: Annotated[Model, Option(help="The ResNets need torchvision.")] = Model.mlp,
    device: Annotated[str, Option(help="Where the model runs, as in cuda.")] = "cpu",
    warm_start: Annotated[int, Option(min=2, help="Random labels to start from.")] = 100,
    budget: Annotated[int, Option(min=0, help="Labels a task.")] = 200,
    batch: Annotated[int, Option(min=1, help="Labels a query.")] = 50,
) -> None:
    """Replay a stream of tasks and compare ways to choose what to label.

    Each task is tested before it is learnt from. Writes results.csv, summary.csv and report.html.
    If it is interrupted, the same command carries on where it stopped.
    """
    from fairkernels.cli.faction_streams import open_stream
    from fairkernels.experiments.faction_replay import Budget
    from fairkernels.experiments.faction_runs import run_methods, summarise, with_sweeps
    from fairkernels.inputs.devices import find_device
    from fairkernels.report import faction_page
    from fairkernels.report.table_files import write_csv

    chosen, seed_list = _settings(split_names(strategy)), whole_numbers(seeds, "--seeds")
    settings = with_sweeps(chosen) if sweep else chosen
    find_device(device)
    lists = {"group": group, "task": task, "order": order, "states": states}
    lists |= {"categorical": categorical, "ignore": ignore}
    options = {name: split_names(values) for name, values in lists.items()}
    others = {
        "label": label,
        "years": years and whole_numbers(years, "--years"),
        "download": download,
    }
    shape = {"images": images, "size": image_size, "parts": parts, "max_rows": max_rows}
    tasks = open_stream(stream.value, paths, {**options, **others, **shape, "seed": data_seed})
    out.mkdir(parents=True, exist_ok=True)
    outputs = [out / name for name in ("results.csv", "summary.csv", "report.html")]
    check_outputs(outputs, paths)
    _introduce(tasks, budget)

    limits = Budget(warm_start, budget, batch)
    steps = (len(settings) + regret) * len(seed_list) * len(tasks)
    try:
        with progress(f"Replaying {len(settings) * len(seed_list):,} runs", steps) as advance:
            results = run_methods(
                tasks,
                settings,
                seed_list,
                limits,
                model=model.value,
                device=device,
                regret=regret,
                folder=out / "runs",
                advance=advance,
            )
    except KeyboardInterrupt:
        stale = f" The report in {out} is from an earlier run." if outputs[-1].exists() else ""
        warn(f"interrupted; the same command carries on from here.{stale}")
        raise typer.Exit(INTERRUPTED) from None

    page = faction_page.build_page(tasks, results, chosen, limits, model.value)
    for table, path in zip((results, summarise(results)), outputs, strict=False):
        write_csv(table.assign(stream=tasks.name, model=model.value), path)
    page.write(outputs[-1])
    overview = faction_page.overview(results, chosen)
    show_table(
        list(overview.columns), overview.itertuples(index=False), "Mean over tasks and seeds"
    )
    say(f"Wrote {', '.join(map(str, outputs))}")


def _introduce(stream: TaskStream, budget: int) -> None:
    rows = sum(map(len, stream))
    say(f"{stream.name}: {len(stream):,} tasks, {rows:,} rows, {len(stream.group_names)} groups")
    for note in stream.notes:
        say(note, style="dim")
    if small := sum(len(task) <= budget for task in stream):
        warn(f"{small:,} tasks have no more rows than --budget, so every strategy labels them all")


def _settings(names: list[str]) -> list[Setting]:
    from fairkernels.experiments.faction_runs import Setting, resolved
    from fairkernels.faction import METHODS

    shorthands = {"all": tuple(METHODS), "baselines": BASELINES}
    settings = []
    for given in names or DEFAULT_STRATEGIES:
        name, has_value, value = given.lower().partition("=")
        if name not in METHODS and (has_value or name not in shorthands):
            known = ", ".join([*METHODS, *shorthands])
            raise ValueError(f"--strategy must be one of {known}; got {given!r}")
        try:
            number = float(value) if has_value else None
        except ValueError:
            raise ValueError(f"--strategy {given}: expected a number after the =") from None
        settings += [Setting(one, number) for one in shorthands.get(name, (name,))]
    return resolved(settings)
