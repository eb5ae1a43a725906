"""A deployment to replay: rows to train the base model on, and the stream that follows them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairkernels.data import acs_income
from fairkernels.data.audit_table import read_groups
from fairkernels.data.labels import binary_labels
from fairkernels.data.table_stream import readings
from fairkernels.data.task_order import natural_order
from fairkernels.fairness import IntersectionEncoder
from fairkernels.inputs.limits import check_limit
from fairkernels.inputs.names import find_column, value_key
from fairkernels.inputs.table_encoder import TableEncoder
from fairkernels.streamfair.part import MAX_GROUPS

Rows = NDArray[np.int64]

AGE_EDGES = (30, 45, 60)
MAX_CHUNKS = 10_000
_MIN_TRAINING_ROWS = 50


@dataclass(frozen=True)
class Deployment:
    """`labels` are 1, 0, or -1 where unknown. Each period's rows are cut into equal chunks."""

    name: str
    table: pd.DataFrame
    encoder: TableEncoder
    labels: Rows
    groups: Rows
    group_names: list[str]
    training: Rows
    periods: Mapping[str, Rows]
    chunks_per_period: int
    shuffle: bool
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_limit("chunks", self.num_chunks, MAX_CHUNKS, "Ask for fewer.")
        check_limit("intersections", len(self.group_names), MAX_GROUPS, "Put numbers in buckets.")
        for period, rows in self.periods.items():
            if not 1 <= self.chunks_per_period <= len(rows):
                raise ValueError(
                    f"cannot cut the {len(rows)} rows of {period or 'the stream'} "
                    f"into {self.chunks_per_period} chunks"
                )

    @property
    def num_chunks(self) -> int:
        return len(self.periods) * self.chunks_per_period

    def chunks(self, random: np.random.Generator) -> list[tuple[str, Rows]]:
        """Each chunk's period and rows."""
        return [
            (period, chunk)
            for period, rows in self.periods.items()
            for chunk in np.array_split(
                random.permutation(rows) if self.shuffle else rows, self.chunks_per_period
            )
        ]


def acs_deployment(
    name: str, training: pd.DataFrame, stream: Mapping[str, pd.DataFrame], chunks_per_period: int
) -> Deployment:
    """Harmonised ACSIncome tables, shuffled within each period, by sex, race and age bucket."""
    parts = [training, *stream.values()]
    table = pd.concat(parts, ignore_index=True)
    table = table.astype(dict.fromkeys(acs_income.CATEGORIES, "category"))
    first, *rest = np.split(np.arange(len(table)), np.cumsum([len(part) for part in parts])[:-1])
    protected = {
        "sex": table["SEX"].map(acs_income.SEX_NAMES),
        "race": table["RAC1P"].map(acs_income.RACE_NAMES),
        "age": table["AGEP"],
    }
    intersections = IntersectionEncoder({"age": AGE_EDGES})
    groups = intersections.fit_transform(protected).numpy()
    features = table[list(acs_income.FEATURES)]
    return Deployment(
        name,
        features,
        TableEncoder().fit(features.iloc[first]),
        table["label"].to_numpy(np.int64),
        groups,
        [", ".join(key) for key in intersections.keys],
        first,
        dict(zip(stream, rest, strict=True)),
        chunks_per_period,
        shuffle=True,
    )


def acs_by_year(table: pd.DataFrame, state: str, chunks_per_year: int = 10) -> Deployment:
    """The paper's stream: train on a state's first year, and stream its later ones."""
    years = {str(year): rows for year, rows in table[table["state"] == state].groupby("year")}
    if len(years) < 2:
        raise ValueError(f"the stream needs two years or more of {state}, got {list(years)}")
    return acs_deployment(state, years.pop(min(years)), years, chunks_per_year)


def table_deployment(
    table: pd.DataFrame,
    label: str,
    group: Sequence[str],
    *,
    buckets: Mapping[str, Sequence[float]] | None = None,
    time: str | None = None,
    positive: Any = None,
    categorical: Sequence[str] = (),
    ignore: Sequence[str] = (),
    train_share: float = 0.2,
    chunks: int = 50,
    shuffle: bool = False,
    name: str = "table",
) -> Deployment:
    """Train on the first `train_share` of the rows, in the order of `time` or of the table.

    All columns but the label, `time` and `ignore` are features. Blank labels are unknown.
    """
    label = find_column(table, label, name)
    edges = {find_column(table, column, name): cuts for column, cuts in (buckets or {}).items()}
    group, categorical, ignore, times = (
        [find_column(table, column, name) for column in columns]
        for columns in (group, categorical, ignore, [time] if time else [])
    )
    group = list(dict.fromkeys([*group, *edges]))
    if not group or label in group:
        raise ValueError(f"group: expected protected columns other than the label, got {group}")
    if not 0 < train_share < 1:
        raise ValueError(f"train_share: expected a value between 0 and 1, got {train_share}")
    if table[label].isna().all():
        raise ValueError(f"{name} has no row with a value in {label!r}")
    labels, positive = binary_labels(table[label], positive)
    protected, warnings = read_groups(table, group, edges)
    intersections = IntersectionEncoder(edges)
    groups = intersections.fit_transform(protected).numpy()
    if intersections.num_groups < 2:
        raise ValueError(f"group: expected two values or more, got {intersections.names}")

    order = np.random.default_rng(0).permutation(len(table)) if shuffle else np.arange(len(table))
    if times:
        order = order[np.argsort(_moments(table[times[0]])[order], kind="stable")]
    first, rest = np.split(order, [round(train_share * len(order))])
    first = first[labels[first] >= 0]
    if len(first) < _MIN_TRAINING_ROWS or len(set(labels[first])) < 2:
        raise ValueError(
            f"the base model needs {_MIN_TRAINING_ROWS} labelled rows of both classes, but the "
            f"first {train_share:.0%} of {name} has {len(first)}, {labels[first].sum()} of them "
            "positive; raise --train-share, or use --shuffle if the file is sorted"
        )
    features = table.drop(columns=[label, *times, *ignore])
    features = features[sorted(features, key=value_key)]  # so that column order changes no result
    codes = [column for column in group if column not in edges and column in features]
    encoder = TableEncoder(categorical=[*categorical, *codes]).fit(features.iloc[first])
    notes = [f"The positive label is {positive}.", *readings(encoder)]
    notes += [f"Warning: {warning}." for warning in warnings]
    return Deployment(
        name,
        features,
        encoder,
        labels,
        groups,
        intersections.names,
        first,
        {"": rest},
        chunks,
        shuffle=False,
        notes=notes,
    )


def _moments(column: pd.Series[Any]) -> Rows:
    """Each row's rank in time."""
    if column.isna().any():
        raise ValueError(
            f"column {column.name!r} is blank in data row {column.isna().argmax() + 1}"
        )
    codes, distinct = column.factorize()
    values = distinct.tolist()
    ordered = natural_order(column.name, values, advice="")
    if ordered is None:
        raise ValueError(f"column {column.name!r} must hold numbers or dates, got {values[0]!r}")
    rank = {value: position for position, value in enumerate(ordered)}
    return np.array([rank[value] for value in values])[codes]
