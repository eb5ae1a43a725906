"""Rows with what is known about them: labelled rows, picks that wait for a label, candidates."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fairkernels.data.labels import clean_labels, respell
from fairkernels.experiments.selection.schema import PICK_NUMBER, POOL_ROW, Schema
from fairkernels.experiments.selection.source import Features, Source
from fairkernels.inputs.column_kinds import to_numbers
from fairkernels.inputs.names import match_column
from fairkernels.storage import State

NOT_A_PICK = 0


@dataclass(frozen=True)
class Records:
    """Arrays with one entry a row. Unknown ids, labels and groups are None."""

    file: np.ndarray
    row: np.ndarray
    """The row's place in `file`, or for a pick in the pool that it came from."""
    pick: np.ndarray
    """The pick's number, which no other round uses."""
    id: np.ndarray
    label: np.ndarray
    groups: np.ndarray
    """(rows, group columns)."""
    features: Features | None

    @classmethod
    def of_pool(
        cls, pool: Source, rows: np.ndarray, schema: Schema, known: Records | None
    ) -> Records:
        """Return some rows of a source, without labels."""
        names = [match_column(pool.head, name) for name in (schema.id or POOL_ROW, *schema.groups)]
        table = pool.take(rows, list(dict.fromkeys(name for name in names if name)))
        cells = np.full((len(rows), len(names)), None, object)
        if schema.id and names[0]:
            cells[:, 0] = [None if pd.isna(cell) else _id_text(cell) for cell in table[names[0]]]
        for place, name in enumerate(names[1:]):
            if name:
                spellings = [] if known is None else _distinct(known.groups[:, place])
                cells[:, 1 + place] = respell(table[name], spellings)
        has_features = pool.is_array or pool.feature_columns
        return cls(
            file=np.full(len(rows), pool.paths[0].name, object),
            row=rows,
            pick=np.full(len(rows), NOT_A_PICK),
            id=cells[:, 0],
            label=np.full(len(rows), None, object),
            groups=cells[:, 1:],
            features=_features(pool, rows, schema) if has_features else None,
        )

    @classmethod
    def of_labelled(cls, source: Source, schema: Schema, known: Records | None) -> Records:
        """Return a labelled file's rows. Picks that come back need not bring their features."""
        if source.is_array or all(match_column(source.head, name) for name in schema.features):
            source = source.reading(schema.features, schema.embeddings)
        if schema.embeddings and not schema.features and not match_column(source.head, POOL_ROW):
            source = source.reading(source.list_columns[:1], embeddings=True)
        rows = np.arange(len(source))
        records = cls.of_pool(source, rows, schema, known)
        column = source.take(rows, [source.column(schema.label)]).iloc[:, 0]
        labels = clean_labels(column, [] if known is None else known.classes)
        records = replace(records, label=labels.to_numpy(copy=True))
        ours = [match_column(source.head, name) for name in (PICK_NUMBER, POOL_ROW)]
        if not all(ours):
            return records
        with source.naming_errors():
            pick, row = (
                to_numbers(cells) for _, cells in source.take(rows, [*map(str, ours)]).items()
            )
        is_pick = (pick > 0) & (row >= 0)
        pick, row = np.where(is_pick, pick, NOT_A_PICK), np.where(is_pick, row, rows)
        return replace(records, pick=pick.astype(np.int64), row=row.astype(np.int64))

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: np.ndarray) -> Records:
        features = self.features
        if isinstance(features, pd.DataFrame):
            features = features.iloc[which]
        elif features is not None:
            features = features[torch.from_numpy(which)]
        arrays = {name: array[which] for name, array in self._arrays().items()}
        return Records(**arrays, features=features)

    def __add__(self, other: Records) -> Records:
        if len(other) == 0:
            return self
        both: Any = [self.features, other.features]
        is_table = isinstance(self.features, pd.DataFrame)
        features = pd.concat(both, ignore_index=True) if is_table else torch.cat(both)
        theirs = other._arrays()
        arrays = {key: np.concatenate([ours, theirs[key]]) for key, ours in self._arrays().items()}
        return Records(**arrays, features=features)

    @property
    def has_label(self) -> np.ndarray:
        return ~pd.isna(self.label)

    @property
    def classes(self) -> list[Any]:
        return _distinct(self.label)

    def group_names(self) -> np.ndarray:
        """Return one name a row for its combination of groups, or None if a part is unknown."""
        names = [None if None in row else " / ".join(map(str, row)) for row in self.groups.tolist()]
        return np.array(names, object)

    def state(self) -> State:
        features: Any = self.features
        if isinstance(features, pd.DataFrame):
            features = {name: column.to_numpy() for name, column in features.items()}
        return {**self._arrays(), "features": features}

    @classmethod
    def from_state(cls, state: State) -> Records:
        features = state["features"]
        table = pd.DataFrame(features, dtype=None) if isinstance(features, dict) else features
        return cls(**{**state, "features": table})

    def _arrays(self) -> dict[str, np.ndarray]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "features"}


def _distinct(cells: np.ndarray) -> list[Any]:
    return [cell for cell in dict.fromkeys(cells.tolist()) if cell is not None]


def _id_text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _features(source: Source, rows: np.ndarray, schema: Schema) -> Features:
    """Return features as floats or text, whatever types the file uses, under the schema's names."""
    features = source.features(rows)
    if isinstance(features, Tensor):
        return features
    columns = {}
    for name, (_, column) in zip(schema.features, features.items(), strict=True):
        if name in schema.numbers or column.dtype.kind in "iuf":
            with source.naming_errors():
                columns[name] = to_numbers(column)
        else:
            columns[name] = column.astype("string").to_numpy(object, na_value=None)
    return pd.DataFrame(columns, index=rows)
