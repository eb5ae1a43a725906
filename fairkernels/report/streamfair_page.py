"""The HTML page of `fairkernels streamfair`."""

from __future__ import annotations

from collections.abc import Sequence

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fairkernels.experiments import streamfair_measures as measures
from fairkernels.experiments.streamfair_replay import Run
from fairkernels.report import plots
from fairkernels.report.page import Page

_HEAT_MAP_ROWS = 40
_ALARM_ROWS = 200
_CURVES = {
    "gap": "Equalized-odds gap",
    "balanced_accuracy": "Balanced accuracy",
    "positive_share": "Share predicted positive",
}


def build_page(
    runs: Sequence[Run],
    chunks: pd.DataFrame,
    totals: pd.DataFrame,
    min_count: int,
    notes: Sequence[str] = (),
) -> Page:
    """`chunks` and `totals` are the runs' tables. The first method and seed are shown in detail."""
    seeds = ", ".join(map(str, totals["seed"].unique()))
    page = Page(
        "StreamFair replay", f"Each chunk is predicted before it is learnt from. Seeds: {seeds}"
    )
    for stream, own in totals.groupby("stream", sort=False):
        lead = next(run for run in runs if run.stream == stream)
        page.section(str(stream))
        page.facts(_headline(own, lead.method))
        page.table(
            measures.summarise(own).drop(columns="stream"),
            f"{measures.SUMMARY_NOTE} "
            "A low gap with few rows predicted positive is a collapse, not a repair.",
        )
        with plots.style():
            over_time = _over_time(chunks[chunks["stream"] == stream], lead)
        page.figure(
            over_time,
            f"Over a window of {measures.WINDOW_CHUNKS} chunks, among rates with at least "
            f"{min_count} rows: the mean and spread over seeds. A fair classifier stays below the "
            f"noise floor 19 times in 20. The floor is that of {lead.method}, and the updates "
            f"are from its seed {lead.seed}.",
        )
        _add_details(page, lead, min_count)
    if notes:
        page.section("How the data was read")
        for note in notes:
            page.paragraph(note)
    return page


def _headline(totals: pd.DataFrame, method: str) -> dict[str, object]:
    means = totals.groupby("method").mean(numeric_only=True)
    shown = [name for name in dict.fromkeys(["static", method]) if name in means.index]
    facts: dict[str, object] = {}
    for column, title in (("gap", "Gap"), ("balanced_accuracy", "Balanced accuracy")):
        facts |= {f"{title}, {name}": means.at[name, column] for name in shown}
    return facts | {"Noise floor": means.at[method, "noise_floor"]}


def _add_details(page: Page, run: Run, min_count: int) -> None:
    deviations = measures.by_intersection(run, min_count)
    if deviations.empty:
        page.paragraph(f"No intersection has {min_count} rows in a window: lower --min-count.")
    else:
        worst = deviations.loc[deviations.max(axis=1).nlargest(_HEAT_MAP_ROWS).index]
        with plots.style():
            heat_map = _heat_map(worst, run)
        page.figure(
            heat_map,
            f"{run.method}, seed {run.seed}: each intersection's larger distance from the overall "
            f"TPR or FPR, worst first ({len(worst)} of {len(run.group_names)} intersections). "
            f"Grey cells have fewer than {min_count} rows for both rates.",
        )
    columns = ["chunk", "detector", "group", "rate", "rows", "kept", "reason"]
    alarms = measures.by_alarm([run])[columns].head(_ALARM_ROWS)
    if len(alarms):
        alarms["kept"] = alarms["kept"].map({True: "yes", False: "no"})
        page.table(alarms, f"Alarms of {run.method}, seed {run.seed}", folded=len(alarms) > 15)
    else:
        page.paragraph(f"{run.method} raised no alarm with seed {run.seed}.")


def _over_time(chunks: pd.DataFrame, lead: Run) -> Figure:
    figure, panels = plots.panels(1, 3, height=3.8, width_ratios=[2, 1.1, 1.1])
    for axes, (column, title) in zip(panels, _CURVES.items(), strict=True):
        for index, (method, own) in enumerate(chunks.groupby("method", sort=False)):
            values = own.groupby("chunk")[column]
            mean = values.mean()
            plots.curve(axes, mean.index, mean, values.std(), label=str(method), index=index)
        axes.set(title=title, xlabel="chunk")
        _mark_chunks(axes, lead)
    floor = chunks[chunks["method"] == lead.method].groupby("chunk")["noise_floor"].mean()
    panels[0].fill_between(floor.index, 0, floor, color="#d5d9df", lw=0, label="noise floor")
    panels[0].set_ylim(bottom=0)
    panels[2].set_ylim(bottom=0)
    _mark_updates(panels[0], lead)
    plots.legend(figure)
    return figure


def _heat_map(deviations: pd.DataFrame, run: Run) -> Figure:
    rows, columns = deviations.shape
    figure, (axes,) = plots.panels(height=1.3 + 0.19 * rows)
    image = axes.imshow(
        deviations,
        aspect="auto",
        interpolation="none",
        cmap=mpl.colormaps["YlOrRd"].with_extremes(bad="#eceff2"),
        vmin=0,
        vmax=max(deviations.max(axis=None), 0.2),
        extent=(0.5, columns + 0.5, rows - 0.5, -0.5),
    )
    axes.set_yticks(range(rows), [plots.shorten(name, 50) for name in deviations.index])
    axes.set(title="Deviation by intersection", xlabel="chunk")
    axes.grid(False)
    _mark_chunks(axes, run)
    _mark_updates(axes, run)
    figure.colorbar(image, ax=axes, pad=0.01, aspect=max(rows, 8))
    return figure


def _mark_chunks(axes: Axes, run: Run) -> None:
    starts = {period: run.periods.index(period) + 1 for period in dict.fromkeys(run.periods)}
    if len(starts) > 1:
        axes.set_xticks(list(starts.values()), [f"{at}\n{name}" for name, at in starts.items()])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _mark_updates(axes: Axes, run: Run) -> None:
    for alarm in run.alarms:
        if alarm.trained:
            label, style = ("update kept", "--") if alarm.kept else ("update refused", ":")
            colour = "#4b5563" if alarm.kept else "#c1121f"
            axes.axvline(alarm.chunk + 0.5, color=colour, ls=style, lw=0.9, label=label)
