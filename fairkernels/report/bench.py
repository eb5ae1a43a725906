"""Benchmark results as a table, JSON and a plot."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rich.table import Table

from fairkernels.bench.results import Result
from fairkernels.report.terminal import text_table
from fairkernels.storage import atomic_write


def duration(seconds: float) -> str:
    if seconds >= 0.1:
        return f"{seconds * 1e3:,.0f} ms"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


def table(result: Result) -> Table:
    ours = result.entries[0]
    rows = [
        (
            entry.name,
            duration(entry.seconds),
            f"{entry.seconds / ours.seconds:.2f}×",
            f"{result.share_of_peak(entry):.0%}",
            f"{entry.peak_bytes / 2**20:,.1f} MB",
            f"{entry.error:.2g}",
        )
        for entry in result.entries
    ]
    header = ("", "time", "against ours", "of peak", "peak memory", "error / bound")
    peak = f"{result.peak_rate / 1e9:,.0f} G{result.unit}/s"
    return text_table(header, rows, f"{result.title} (measured peak {peak})")


def write_json(results: Sequence[Result], machine: str, path: Path) -> None:
    records = [
        asdict(result)
        | {"speedup": result.speedup, "share_of_peak": result.share_of_peak(result.entries[0])}
        for result in results
    ]
    with atomic_write(path) as draft:
        draft.write_text(json.dumps({"machine": machine, "results": records}, indent=2) + "\n")


def write_plot(results: Sequence[Result], machine: str, path: Path) -> None:
    from fairkernels.report import plots

    columns = min(2, len(results))
    with plots.style():
        figure, panels = plots.panels(-(-len(results) // columns), columns, height=1.8)
        for axes, result in zip(panels, results, strict=False):
            ours, *rivals = result.entries
            entries = [ours, *sorted(rivals, key=lambda entry: entry.seconds)]
            colors = [plots.COLORS[1], *(["#b6bcc4"] * len(rivals))]
            times = [entry.seconds for entry in entries]
            bars = axes.barh([entry.name for entry in entries], times, color=colors)
            axes.bar_label(bars, [duration(time) for time in times], padding=3)
            axes.set(title=result.title, xticks=[], xlim=(0, 1.2 * max(times)))
            axes.spines["bottom"].set_visible(False)
            axes.grid(False)
            axes.invert_yaxis()
        for unused in panels[len(results) :]:
            unused.remove()
        figure.supxlabel(f"Shorter is faster. {machine}", fontsize="medium")
        with atomic_write(path) as draft:
            figure.savefig(draft, dpi=100)
