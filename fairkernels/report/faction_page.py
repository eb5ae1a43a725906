"""The HTML page of a FACTION replay."""

from __future__ import annotations

import math
from collections.abc import Sequence

import pandas as pd
import torch

from fairkernels.data.task_stream import TaskStream
from fairkernels.experiments.faction_replay import Budget
from fairkernels.experiments.faction_runs import Setting, results_of, summarise
from fairkernels.inputs.names import listed
from fairkernels.report import faction_plots
from fairkernels.report.page import Page

MODEL_NAMES = {"mlp": "MLP", "resnet18": "ResNet-18", "wide_resnet50": "Wide ResNet-50"}
# A summary column, its heading and its decimals.
COLUMNS = (
    ("accuracy", "Accuracy", 3),
    ("balanced_accuracy", "Balanced accuracy", 3),
    ("ddp", "DDP", 3),
    ("eod", "EOD", 3),
    ("mi", "MI", 4),
    ("violation", "Violation", 2),
    ("regret", "Regret", 2),
)
PER_TASK = {
    "accuracy": "Accuracy (higher is better)",
    "ddp": "DDP: gap in selection rate",
    "eod": "EOD: gap in error rates",
    "mi": "MI of prediction and group (nats)",
}
RUNNING = {
    "cumulative_violation": "Cumulative fairness violation",
    "cumulative_regret": "Cumulative regret",
}
MOST_NAMES = 12


def build_page(
    stream: TaskStream,
    results: pd.DataFrame,
    settings: Sequence[Setting],
    budget: Budget,
    model: str = "mlp",
) -> Page:
    """Tables and curves for the resolved `settings`, and a trade-off plot of all the results."""
    summary, seeds = summarise(results), results["seed"].unique().tolist()
    spread = "" if len(seeds) == 1 else " Bands, bars and ± are one standard deviation over seeds."
    page = Page(
        f"Fair active learning on {stream.name}",
        "Each task is tested first, and only then may a strategy ask for some of its labels.",
    )
    page.facts(
        {
            "Tasks": len(stream),
            "Rows": f"{sum(map(len, stream)):,}",
            "Groups": listed(stream.group_names, 4),
            "Labels": f"{budget.warm_start:,} to start, then {budget.per_task:,} a task "
            f"in batches of {min(budget.batch, budget.per_task):,}",
            "Model": MODEL_NAMES.get(model, model),
            "Seeds": listed(seeds, 6),
        }
    )
    page.section("Results")
    page.table(
        overview(results, settings, spread=True),
        f"Accuracy, DDP, EOD and MI are means over the tasks; the rest are totals.{spread} "
        "Balanced accuracy near chance means that a strategy bought its fairness by predicting "
        "one class for everyone.",
    )
    swept = len(summary) > len(settings)
    page.section("Fairness against accuracy", "Top left is best.")
    page.figure(
        faction_plots.trade_off(summary, settings),
        "Filled points are the rows of the table above. A line follows a fair method's own "
        "parameter, with its values beside the points."
        if swept
        else "Each point is a row of the table above.",
    )
    if swept:
        every = [Setting(*row) for row in summary[["method", "value"]].itertuples(index=False)]
        methods = list(summary["method"].unique())
        every.sort(key=lambda setting: (methods.index(setting.method), setting.value))
        page.table(overview(results, every, True, True), "Every point as a table", folded=True)
    page.section("Task by task")
    page.figure(
        faction_plots.curves(results, settings, PER_TASK),
        "Measured on all of a task's rows before any of them was learnt from.",
    )
    running = {column: title for column, title in RUNNING.items() if column in results}
    page.figure(faction_plots.curves(results, settings, running), "Running sums over the tasks.")
    _describe_stream(page, stream)
    _define_measures(page, "regret" in results)
    return page


def overview(
    results: pd.DataFrame,
    settings: Sequence[Setting],
    spread: bool = False,
    with_values: bool = False,
) -> pd.DataFrame:
    """One row of text for each setting."""
    summary = summarise(results)
    rows = []
    for setting in settings:
        found = results_of(summary, setting).iloc[0]
        row: dict[str, str | None] = {"Strategy": faction_plots.title_of(setting, with_values)}
        for column, heading, decimals in COLUMNS:
            if column in found:
                deviation = found[f"{column}_sd"] if spread else math.nan
                row[heading] = _with_spread(found[column], deviation, decimals)
        rows.append(
            {**row, "Labels": f"{found['labels']:,.0f}", "Time": f"{found['seconds']:.1f} s"}
        )
    return pd.DataFrame(rows)


def _with_spread(mean: float, deviation: float, decimals: int) -> str | None:
    if math.isnan(mean):
        return None
    return f"{mean:.{decimals}f}" + (
        "" if math.isnan(deviation) else f" ± {deviation:.{decimals}f}"
    )


def _describe_stream(page: Page, stream: TaskStream) -> None:
    page.section(
        "The stream",
        f"Classes: {listed(stream.class_names, MOST_NAMES)}. "
        f"Groups: {listed(stream.group_names, MOST_NAMES)}.",
    )
    for note in stream.notes:
        page.paragraph(note)
    rows = []
    for task in stream:
        sizes = torch.bincount(task.groups, minlength=len(stream.group_names))
        smallest = int(sizes.argmin())
        share = float((task.labels == len(stream.class_names) - 1).double().mean())
        rows.append(
            {
                "Task": task.name,
                "Rows": f"{len(task):,}",
                f"Share of class “{stream.class_names[-1]}”": f"{share:.0%}",
                "Smallest group": stream.group_names[smallest],
                "Its rows": f"{int(sizes[smallest]):,}",
            }
        )
    page.table(pd.DataFrame(rows), "The tasks in order", folded=True)


def _define_measures(page: Page, regret: bool) -> None:
    meanings = {
        "DDP": "The largest minus the smallest share of a group that is given a class.",
        "EOD": "The same gap in true-positive rate or in false-positive rate, whichever is larger.",
        "MI": "The mutual information of the predicted class and the group.",
        "Violation": "The largest minus the smallest mean predicted probability of a group.",
    }
    if regret:
        meanings["Regret"] = (
            "Cross-entropy, less that of the same model fitted to all of the task's labels "
            "with no fairness penalty."
        )
    page.section("The measures")
    page.table(
        pd.DataFrame(meanings.items(), columns=["Measure", "Meaning (lower is better)"]),
        "Small groups inflate every gap by chance. A task with one group has no gap and is left "
        "out of the means.",
    )
