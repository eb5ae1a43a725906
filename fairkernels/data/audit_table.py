"""A table's columns as outcomes, weights and protected attributes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairkernels.data.labels import clean_labels, positive_label, respell
from fairkernels.inputs.column_kinds import to_numbers
from fairkernels.inputs.names import listed, value_key

_MOST_NUMBER_CODES = 20
_BUCKET_ADVICE = "Correct or empty such cells, or leave out its --bucket"


class Outcomes(NamedTuple):
    """Labels (1, 0, or NaN for none), decisions (1, 0), and the file's word for 1."""

    labels: np.ndarray
    decisions: np.ndarray
    positive: Any


def _listed(values: list[Any]) -> str:
    return listed(values, 6, repr)


def _refuse_blanks(blank: Any, name: Any, what: str) -> None:
    if blank.any():
        raise ValueError(f"column {name!r} has no {what} in data row {np.argmax(blank) + 1}")


def _numbers(column: pd.Series[Any], advice: str) -> np.ndarray:
    """float32 stays so, or its 0.1 would lie above a threshold or an edge of 0.1."""
    numbers = to_numbers(column, advice)
    return numbers.astype(np.float32) if column.dtype in ("float32", "Float32") else numbers


def read_outcomes(
    label: pd.Series[Any],
    prediction: pd.Series[Any],
    positive: str | None,
    unlabeled: str | None,
    threshold: float | None,
) -> Outcomes:
    """Predictions are spelled like the labels, or are scores to compare with `threshold`."""
    codes, labels = clean_labels(label).factorize()
    classes = [one for one in labels if unlabeled is None or value_key(one) != value_key(unlabeled)]
    if len(classes) > 2:
        raise ValueError(
            f"column {label.name!r} must hold two labels, got {_listed(classes)}; if one of them "
            "marks rows with no label, name it with --unlabeled"
        )
    known = labels.isin(classes)
    if threshold is None:
        decided, predicted = clean_labels(prediction, classes).factorize()
        _refuse_blanks(decided < 0, prediction.name, "decision")
        others = [value for value in predicted if value not in classes]
        if len(classes) + len(others) > 2:
            raise ValueError(
                f"column {prediction.name!r} must hold the labels of column {label.name!r} "
                f"({_listed(classes)}), got {_listed(others)}; for scores, give --threshold"
            )
        classes += others
    # A file with no positive row is thin, not wrong: its one label is evident beside a 1.
    candidates = classes if len(classes) == 2 else list(dict.fromkeys([*classes, positive or 1]))
    chosen = positive_label(candidates, positive)
    if threshold is None:
        decisions = (predicted == chosen)[decided]
    else:
        scores = _numbers(prediction, "With --threshold, every row needs a score")
        _refuse_blanks(np.isnan(scores), prediction.name, "score")
        decisions = scores > threshold
    truth = np.append(np.where(known, labels == chosen, np.nan), np.nan)[codes]
    return Outcomes(truth, decisions.astype(np.int8), chosen)


def read_weights(column: pd.Series[Any]) -> np.ndarray:
    weights = to_numbers(column, "With --weight, every row needs a number of 0 or more")
    _refuse_blanks(~(weights >= 0), column.name, "weight of 0 or more")
    return weights


def read_groups(
    table: pd.DataFrame, names: Sequence[str], buckets: Mapping[str, Sequence[float]]
) -> tuple[dict[str, Any], list[str]]:
    """The protected columns, and a warning for each that looks like a measurement."""
    columns: dict[str, Any] = {}
    warnings = []
    for name in names:
        column = table[name]
        if name in buckets:
            columns[name] = _numbers(column, _BUCKET_ADVICE)
        elif column.dtype.kind in "iuf":
            columns[name] = column
            if column.nunique() > _MOST_NUMBER_CODES or (column % 1).any():
                warnings.append(
                    f"each number in {name!r} is a group of its own; "
                    f"cut it with --bucket {name}=EDGES"
                )
        else:
            columns[name] = respell(column)
    return columns, warnings
