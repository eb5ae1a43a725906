"""The figures of a FACTION replay: curves over the tasks, and fairness against accuracy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairkernels.experiments.faction_runs import Setting, results_of
from fairkernels.faction import METHODS
from fairkernels.report import plots

SYMBOLS = {"mu": "μ", "shortlist": "l", "beta": "β", "alpha": "α"}
MOST_NAMED_TASKS = 24
MOST_BANDS = 6  # more bands than this hide the lines


def title_of(setting: Setting, with_value: bool = False) -> str:
    """The method's name, with its parameter when asked for or when that is not the default."""
    method = METHODS[setting.method]
    if method.parameter is None or (setting.value == method.default and not with_value):
        return method.title
    return f"{method.title}, {SYMBOLS[method.parameter]} = {setting.value:g}"


def curves(
    results: pd.DataFrame, settings: Sequence[Setting], measures: Mapping[str, str]
) -> Figure:
    """One panel for each of `measures` (column to title), with a line for each setting."""
    names = results.groupby("task")["name"].first()
    with plots.style():
        rows = (len(measures) + 1) // 2
        height = 2.6 + (0.9 + 0.2 * (len(settings) // 5)) / rows
        figure, panels = plots.panels(rows, min(len(measures), 2), height, sharex=True)
        for axes, (column, title) in zip(panels, measures.items(), strict=True):
            for index, setting in enumerate(settings):
                by_task = results_of(results, setting).groupby("task")[column]
                spread = by_task.std() if len(settings) <= MOST_BANDS else None
                label = title_of(setting)
                plots.curve(axes, names.index, by_task.mean(), spread, label=label, index=index)
            axes.set_title(title)
            if column not in ("accuracy", "cumulative_regret"):
                axes.set_ylim(bottom=0)
            _name_tasks(axes, names)
        plots.legend(figure)
    return figure


def trade_off(summary: pd.DataFrame, settings: Sequence[Setting]) -> Figure:
    """Accuracy against EOD and against DDP, with a line along each method's parameter."""
    first_use = {setting.method: settings.index(setting) for setting in reversed(settings)}
    with plots.style():
        figure, panels = plots.panels(1, 2, 4.6 + 0.2 * (len(first_use) // 4), sharey=True)
        for axes, column in zip(panels, ("eod", "ddp"), strict=True):
            marks = []
            for name, index in sorted(first_use.items(), key=lambda item: item[1]):
                points = summary[summary["method"] == name].sort_values("value")
                marks += _draw_sweep(axes, points, column, index, settings[index])
            axes.set_xlabel(f"{column.upper()} (lower is fairer)")
            axes.set_title(f"Accuracy against {column.upper()}")
            axes.margins(0.08)
            _write_values(axes, marks)
        panels[0].set_ylabel("Accuracy")
        plots.legend(figure, columns=5 if len(first_use) <= 5 else 4)
    return figure


def _name_tasks(axes: Axes, names: pd.Series) -> None:
    shown = names.iloc[:: -(-len(names) // MOST_NAMED_TASKS)]
    labels = [plots.shorten(name, 20) for name in shown]
    axes.set_xticks(shown.index, labels, rotation=45, ha="right", rotation_mode="anchor", size=8.5)


def _draw_sweep(
    axes: Axes, points: pd.DataFrame, column: str, index: int, chosen: Setting
) -> list[tuple[float, float, str, str]]:
    """Draw one method. Returns where its parameter's values belong: x, y, text and colour."""
    method, look = METHODS[chosen.method], plots.look(index)
    marker = plots.MARKERS[index % len(plots.MARKERS)]
    x, y = points[column].to_numpy(), points["accuracy"].to_numpy()
    swept = method.parameter is not None and len(points) > 1
    label = f"{method.title}, by {SYMBOLS[str(method.parameter)]}" if swept else title_of(chosen)
    down, across = (points[f"{name}_sd"].fillna(0).to_numpy() for name in ("accuracy", column))
    axes.errorbar(x, y, down, across, fmt="none", ecolor=look["color"], elinewidth=0.8, alpha=0.3)
    own = results_of(points, chosen)
    if swept:
        axes.plot(x, y, marker=marker, markersize=5, markerfacecolor="white", label=label, **look)
    filled = {**look, "linestyle": "none", "label": None if swept else label}
    axes.plot(own[column], own["accuracy"], marker=marker, markersize=7.5, **filled)
    values = points["value"] if swept else ()
    return [(x[at], y[at], f"{value:g}", look["color"]) for at, value in enumerate(values)]


def _write_values(axes: Axes, marks: list[tuple[float, float, str, str]]) -> None:
    """Write each value by its point, unless it would run into one that is already there."""
    room = np.array([0.05 * np.ptp(axes.get_xlim()), 0.04 * np.ptp(axes.get_ylim())])
    written: list[tuple[float, float]] = []
    for x, y, text, color in marks:
        if np.isfinite(x) and all((np.abs(np.subtract((x, y), at)) > room).any() for at in written):
            label = axes.annotate(text, (x, y), (6, 6), textcoords="offset points", size=8)
            label.set(
                color=color, zorder=4, bbox={"fc": "white", "lw": 0, "pad": 0.5, "alpha": 0.8}
            )
            written.append((x, y))
