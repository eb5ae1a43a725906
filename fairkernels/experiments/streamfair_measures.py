"""Tables of what replayed runs served: by chunk, by intersection, by alarm and in sum."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from fairkernels.experiments.streamfair_replay import Run
from fairkernels.streamfair import Alarm
from fairkernels.streamfair.records import Window, name_of

WINDOW_CHUNKS = 5
KEYS = ["stream", "method", "seed"]
SUMMARY_NOTE = "The first five figures pool the later half of the stream; the rest cover all of it."


def _keys(run: Run) -> dict[str, Any]:
    return {key: getattr(run, key) for key in KEYS}


def _pooled(run: Run, start: int, stop: int, min_count: int) -> Window:
    return Window(reduce(operator.add, run.rates[max(start, 0) : stop]), min_count)


def _windows(run: Run, min_count: int) -> Iterator[tuple[int, Window]]:
    for chunk in range(1, len(run.rates) + 1):
        yield chunk, _pooled(run, chunk - WINDOW_CHUNKS, chunk, min_count)


def _figures(run: Run, window: Window) -> dict[str, Any]:
    return {
        "gap": window.gap.value,
        "noise_floor": window.noise_floor,
        "accuracy": window.accuracy,
        "balanced_accuracy": window.balanced_accuracy,
        "positive_share": window.positive_share,
        "worst_group": name_of(window.gap.group, run.group_names),
        "worst_rate": window.gap.rate,
        "worst_rows": window.gap.count,
    }


def by_chunk(runs: Sequence[Run], min_count: int) -> pd.DataFrame:
    """A row for each chunk, measured over that chunk and the four before it."""
    rows = []
    for run in runs:
        alarms = {alarm.chunk: alarm for alarm in run.alarms}
        for chunk, window in _windows(run, min_count):
            events = {key: getattr(alarms.get(chunk), key, False) for key in ("trained", "kept")}
            place = {"chunk": chunk, "period": run.periods[chunk - 1]}
            rows.append(_keys(run) | place | _figures(run, window) | events)
    return pd.DataFrame(rows)


def by_run(runs: Sequence[Run], chunks: pd.DataFrame, min_count: int) -> pd.DataFrame:
    """Figures over the later half of the stream pooled, and the paper's over all its chunks."""
    rows = []
    for run, (_, own) in zip(runs, chunks.groupby(KEYS, sort=False), strict=True):
        length = len(run.rates)
        rows.append(
            _keys(run)
            | _figures(run, _pooled(run, length // 2, length, min_count))
            | {
                "mean_gap": own["gap"].mean(),
                "final_gap": own["gap"].iloc[-1],
                "stream_accuracy": _pooled(run, 0, length, min_count).accuracy,
                "updates": own["trained"].sum(),
                "kept": own["kept"].sum(),
            }
        )
    return pd.DataFrame(rows)


def by_alarm(runs: Sequence[Run]) -> pd.DataFrame:
    rows = [
        _keys(run) | asdict(alarm) | {"group": name_of(alarm.group, run.group_names)}  # type: ignore[arg-type]
        for run in runs
        for alarm in run.alarms
    ]
    return pd.DataFrame(rows, columns=[*KEYS, *(field.name for field in fields(Alarm))])


def by_intersection(run: Run, min_count: int) -> pd.DataFrame:
    """Each intersection's larger deviation, a column a chunk; NaN where it has too few rows."""
    columns = {}
    for chunk, window in _windows(run, min_count):
        deviations = window.deviations.where(window.rates.counts[:, :2] >= min_count, np.nan)
        columns[chunk] = np.fmax.reduce(deviations.numpy(), axis=1)
    return pd.DataFrame(columns, index=run.group_names).dropna(how="all")


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """`by_run` as text, a row for each stream and method: the mean and, over seeds, the spread."""
    titles = {
        "gap": "gap",
        "noise_floor": "noise floor",
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced",
        "positive_share": "positive",
        "mean_gap": "mean gap",
        "final_gap": "final gap",
        "stream_accuracy": "mean accuracy",
    }
    grouped = runs.groupby(["stream", "method"], sort=False)
    table = pd.DataFrame({title: grouped[name].agg(_mean_text) for name, title in titles.items()})
    counts = grouped[["updates", "kept"]].mean().map("{:.3g}".format)
    return table.join(counts).reset_index()


def _mean_text(values: pd.Series[float]) -> str:
    if values.isna().all():
        return "not measured"
    spread = f" ± {values.std():.3f}" if values.count() > 1 and "gap" in str(values.name) else ""
    return f"{values.mean():.3f}{spread}"
