"""`fairkernels streamfair`: replay a deployment, and compare ways to keep its model fair."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fairkernels.cli.console import progress, say, show_table, warn
from fairkernels.cli.options import bucket_edges, split_names, whole_numbers
from fairkernels.cli.outputs import check_outputs

if TYPE_CHECKING:
    from fairkernels.experiments.streamfair_streams import Deployment

_OUTPUTS = ("results.csv", "summary.csv", "alarms.csv", "report.html")
_METHOD_HELP = (
    "default, paper, static, periodic, always-ce, always-fair; or all.  [default: default,static]"
)


def streamfair(
    path: Annotated[
        Path, Argument(help="The table; with --acs, a table or a folktables cache folder.")
    ],
    label: Annotated[str | None, Option(help="The column to predict. Blank is unknown.")] = None,
    group: Annotated[list[str] | None, Option(help="The protected columns.")] = None,
    bucket: Annotated[
        list[str] | None, Option(help="A protected number column and its cuts: age=30,45,60.")
    ] = None,
    time: Annotated[str | None, Option(help="Order the rows by this column.")] = None,
    shuffle: Annotated[
        bool, Option("--shuffle", help="Shuffle the rows, within each value of --time.")
    ] = False,
    positive: Annotated[str | None, Option(help="The positive label, if not evident.")] = None,
    categorical: Annotated[
        list[str] | None, Option(help="Number columns that hold category codes.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(help="Columns that are no features.")] = None,
    train_share: Annotated[float, Option(help="The first rows train the base model.")] = 0.2,
    acs: Annotated[
        list[str] | None, Option(help="Stream ACSIncome by year for these states: CA,TX,NY.")
    ] = None,
    download: Annotated[
        bool, Option("--download", help="With --acs: fetch missing census files into PATH.")
    ] = False,
    chunks: Annotated[
        int | None, Option(min=1, help="Chunks.  [default: 50, or 10 a year with --acs]")
    ] = None,
    labelled: Annotated[float, Option(help="The share of labels that the methods see.")] = 1.0,
    method: Annotated[list[str] | None, Option(help=_METHOD_HELP)] = None,
    tolerance: Annotated[float, Option(help="The gap that the default accepts.")] = 0.1,
    accuracy_budget: Annotated[float, Option(help="What the default may give up.")] = 0.03,
    min_count: Annotated[
        int | None, Option(min=1, help="Rows that a reported rate needs.  [default: 30, ACS 100]")
    ] = None,
    seeds: Annotated[str, Option(help="One run for each, as in 0-4 or 3,7.")] = "0",
    out: Annotated[Path, Option(help="Folder for the results.")] = Path("streamfair-results"),
) -> None:
    """Train a model on early rows, freeze it, and keep it fair over the later ones.

    Writes results.csv, summary.csv, alarms.csv and report.html.
    """
    from fairkernels.cli.census import read_census
    from fairkernels.data.tables import read_table
    from fairkernels.experiments import streamfair_measures as measures
    from fairkernels.experiments.streamfair_replay import preset_methods, replay
    from fairkernels.experiments.streamfair_streams import acs_by_year, table_deployment
    from fairkernels.report.streamfair_page import build_page
    from fairkernels.report.table_files import write_csv

    names = [name.lower() for name in split_names(method)] or ["default", "static"]
    methods = preset_methods(names, tolerance=tolerance, accuracy_budget=accuracy_budget)
    seed_list = whole_numbers(seeds, "--seeds")
    if acs:
        if label or group or bucket or time or positive or categorical or ignore:
            raise ValueError("--acs has fixed columns, so leave out the options that name some")
        states = list(dict.fromkeys(state.upper() for state in split_names(acs)))
        census = read_census(path, states, None, download)
        deployments = [acs_by_year(census, state, chunks or 10) for state in states]
    elif label and (group or bucket):
        deployment = table_deployment(
            read_table(path),
            label,
            split_names(group),
            buckets=bucket_edges(bucket),
            time=time,
            positive=positive,
            categorical=split_names(categorical),
            ignore=split_names(ignore),
            train_share=train_share,
            chunks=chunks or 50,
            shuffle=shuffle,
            name=path.name,
        )
        deployments = [deployment]
    else:
        raise ValueError("name the columns with --label and --group, or the states with --acs")
    out.mkdir(parents=True, exist_ok=True)
    outputs = [out / name for name in _OUTPUTS]
    check_outputs(outputs, [path])
    notes = [note for deployment in deployments for note in _describe(deployment)]
    for note in notes:
        say(note, style="dim")

    steps = len(seed_list) * sum(deployment.num_chunks for deployment in deployments)
    with progress("Replaying chunks", steps) as advance:
        runs = [
            run
            for deployment in deployments
            for seed in seed_list
            for run in replay(deployment, methods, seed, labelled, advance)
        ]
    min_count = min_count or (100 if acs else 30)
    by_chunk = measures.by_chunk(runs, min_count)
    totals = measures.by_run(runs, by_chunk, min_count)
    for table, output in zip((by_chunk, totals, measures.by_alarm(runs)), outputs, strict=False):
        write_csv(table, output)
    build_page(runs, by_chunk, totals, min_count, notes).write(outputs[-1])

    summary = measures.summarise(totals)
    show_table(list(summary.columns), summary.itertuples(index=False), measures.SUMMARY_NOTE)
    if totals["gap"].isna().any():
        warn(f"no rate has {min_count} rows in the later half of the stream; lower --min-count")
    elif totals["mean_gap"].isna().any():
        warn(f"no rate has {min_count} rows in any window, so no gap is drawn; use fewer --chunks")
    for run in runs:
        if run.alarms and not any(alarm.trained for alarm in run.alarms):
            warn(f"{run.method} raised an alarm but never trained: {run.alarms[-1].reason}")
    say(f"Wrote {', '.join(map(str, outputs))}")


def _describe(deployment: Deployment) -> list[str]:
    streamed = sum(map(len, deployment.periods.values()))
    return [
        f"{deployment.name}: {len(deployment.training):,} rows train the base model, then "
        f"{streamed:,} arrive in {deployment.num_chunks:,} chunks, from "
        f"{len(deployment.group_names):,} intersections.",
        *deployment.notes,
    ]
