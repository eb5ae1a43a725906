"""Any table with task columns as a task stream."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch

from fairkernels.data.labels import clean_labels, respell
from fairkernels.data.task_order import chosen_order, natural_order, rising
from fairkernels.data.task_stream import MAX_TASKS, Rows, Task, TaskStream, cut_into_tasks
from fairkernels.inputs.column_kinds import CATEGORY, NUMBER, UNUSED
from fairkernels.inputs.limits import check_limit
from fairkernels.inputs.names import find_column, listed
from fairkernels.inputs.table_encoder import TableEncoder

MAX_CLASSES = 100
MAX_GROUPS = 256


def table_stream(
    table: pd.DataFrame,
    label: str,
    group: str | Sequence[str],
    task: str | Sequence[str],
    *,
    order: Sequence[object] | None = None,
    categorical: Sequence[str] = (),
    ignore: Sequence[str] = (),
    parts: int = 1,
    max_rows: int | None = None,
    seed: int = 0,
    name: str = "table",
) -> TaskStream:
    """One environment for each combination of the `task` columns, cut into `parts` tasks.

    Numbers and dates come in rising order, and other values in order of appearance;
    `order` lists the values of the first task column to use instead. All columns but the label,
    the task columns and `ignore` are features, the `group` columns included.
    """
    label = find_column(table, label, name)
    groups, tasks, categorical, ignore = (
        [find_column(table, one, name) for one in ([names] if isinstance(names, str) else names)]
        for names in (group, task, categorical, ignore)
    )
    if not groups or not tasks or len({label, *groups, *tasks}) <= len(groups) + len(tasks):
        raise ValueError(
            "label, group and task must each name a column, and no column twice; "
            f"got {label!r}, {groups} and {tasks}"
        )
    keys = pd.DataFrame({column: respell(table[column]) for column in (*groups, *tasks)})
    keys[label] = clean_labels(table[label])
    complete = keys.notna().all(axis=1).to_numpy()
    notes = []
    if not complete.all():
        notes.append(f"Left out {(~complete).sum():,} rows with a blank label, group or task.")
    keys, table = keys[complete], table[complete]
    features = table.drop(columns=[label, *tasks, *ignore])
    classes = _classes(keys[label])
    environments, order_notes = _environments(keys[tasks], order)
    return encode_tasks(
        name,
        features,
        classes,
        _groups(keys[groups]),
        cut_into_tasks(environments, parts, max_rows, seed),
        notes + order_notes,
        [column for column in (*categorical, *groups) if column in features],
    )


def encode_tasks(
    name: str,
    features: pd.DataFrame,
    labels: pd.Categorical,
    groups: pd.Categorical,
    rows_by_task: Mapping[str, Rows],
    notes: Sequence[str] = (),
    categorical: Sequence[str] | None = None,
) -> TaskStream:
    """Encode the chosen rows with one encoder, so that a column means the same in every task."""
    tasks: list[Task] = []
    if rows_by_task:
        rows = np.concatenate(list(rows_by_task.values()))
        features, labels, groups = features.iloc[rows], labels[rows], groups[rows]
        groups = groups.remove_unused_categories()
        encoder = TableEncoder(categorical=categorical)
        inputs = encoder.fit_transform(features)
        notes = [*notes, *readings(encoder)]
        columns = (
            inputs,
            *(torch.tensor(ids.codes, dtype=torch.int64) for ids in (labels, groups)),
        )
        sizes = [len(part) for part in rows_by_task.values()]
        parts = zip(rows_by_task, *(column.split(sizes) for column in columns), strict=True)
        tasks = [Task(*part) for part in parts]
    class_names, group_names = (tuple(map(str, ids.categories)) for ids in (labels, groups))
    return TaskStream(name, tuple(tasks), class_names, group_names, tuple(notes))


def readings(encoder: TableEncoder) -> list[str]:
    """Sentences that say how a fitted encoder reads its columns."""
    lists: dict[str, list[str]] = {NUMBER: [], CATEGORY: [], UNUSED: []}
    for column, kind, remark in encoder.describe():
        if kind in (NUMBER, CATEGORY):
            lists[kind].append(column)
        else:
            lists[UNUSED].append(f"{column} ({remark})")
    titles = {NUMBER: "Read as numbers", CATEGORY: "Read as categories", UNUSED: "Not used"}
    return [f"{titles[kind]}: {', '.join(columns)}." for kind, columns in lists.items() if columns]


def _classes(labels: pd.Series) -> pd.Categorical:
    values = rising(labels.unique().tolist())
    if len(values) < 2:
        raise ValueError(f"the label {labels.name!r} must have at least two values, got {values}")
    check_limit(f"classes in {labels.name!r}", len(values), MAX_CLASSES, "Is it the label?")
    return pd.Categorical(labels, categories=pd.Index(values, dtype=object))


def _groups(columns: pd.DataFrame) -> pd.Categorical:
    grouped = columns.groupby(list(columns), sort=True)
    check_limit(f"groups in {list(columns)}", grouped.ngroups, MAX_GROUPS, "Bucket the values.")
    names = [_joined(key) for key in grouped.size().index]
    if len(names) < 2:
        raise ValueError(f"the group {list(columns)} must have at least two values, got {names}")
    return pd.Categorical.from_codes(grouped.ngroup(), categories=pd.Index(names))


def _environments(
    columns: pd.DataFrame, order: Sequence[object] | None
) -> tuple[dict[str, Rows], list[str]]:
    """Each environment's rows, in order of arrival, and notes on what was assumed of that order."""
    advice = "Choose task columns with fewer values."
    check_limit(f"tasks in {list(columns)}", len(columns.drop_duplicates()), MAX_TASKS, advice)
    ranks, notes = pd.DataFrame(), []
    for position, name in enumerate(columns):
        values = columns[name].unique().tolist()
        if order is not None and position == 0:
            values = chosen_order(name, values, order)
        elif (natural := natural_order(name, values)) is not None:
            values = natural
        else:
            notes.append(f"{name} is taken in order of first appearance: {listed(values, 12)}.")
        ranks[name] = pd.Index(values, dtype=object).get_indexer(pd.Index(columns[name]))
    wanted = (ranks >= 0).all(axis=1).to_numpy()
    found = sorted(ranks.groupby(list(ranks)).indices.items())
    environments = {
        _joined(tuple(columns.iloc[rows[0]])): np.asarray(rows)
        for _, rows in found
        if wanted[rows[0]]
    }
    return environments, notes


def _joined(key: object) -> str:
    return " / ".join(map(str, key if isinstance(key, tuple) else (key,)))
