"""Counting a classifier's decisions by intersection: at once, over batches, or over ranks."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairkernels.fairness.audit_report import AuditReport
from fairkernels.fairness.batch import check_weights, refuse_rows
from fairkernels.fairness.combinations import Key
from fairkernels.fairness.intersections import IntersectionEncoder, column_names
from fairkernels.fairness.labels import (
    UNLABELED_ADVICE,
    UNLABELED_CODE,
    Coding,
    Labels,
    positive_class,
    two_classes,
)
from fairkernels.fairness.noise import check_confidence
from fairkernels.fairness.ranks import gather_from_ranks
from fairkernels.fairness.tally import COUNTS, PLAIN, Tally
from fairkernels.inputs.arrays import as_column, as_tensor

_TORCH_NUMBERS = set("bhilqBHILefd")  # NumPy's codes for the number types that torch takes
_NO_ROWS = Tally(np.zeros((3, 2, 0, 3)))
_DECISIONS_ADVICE = "An audit takes decisions, in y_true's own labels: threshold any scores first."


class Auditor:
    """An audit that takes its rows in batches. The arguments are those of `audit`."""

    def __init__(
        self,
        *,
        min_count: int = 30,
        pos_label: Any = None,
        unlabeled: Any = None,
        buckets: Mapping[Any, Sequence[float]] | None = None,
        confidence: float = 0.95,
    ) -> None:
        _check_options(min_count, confidence)
        self.min_count, self.confidence = min_count, confidence
        self._coding = Coding(pos_label, unlabeled)
        self._encoder = IntersectionEncoder(buckets, unseen="add")
        # Which class is positive may be evident only later. Until then the second one stands in.
        self._classes: list[Any] = []
        self._tally = _NO_ROWS
        self._batches = 0  # that reached the encoder, refused ones too

    def update(
        self, y_true: Any, y_pred: Any, sensitive_features: Any, sample_weight: Any = None
    ) -> "Auditor":
        """Adds a batch. One that is refused leaves the counts as they were."""
        truth = Labels.of(y_true, "y_true", UNLABELED_ADVICE)
        predicted = Labels.of(y_pred, "y_pred", _DECISIONS_ADVICE)
        rows = len(truth.positions)
        _check_length("y_pred", len(predicted.positions), rows)
        labels = [value for value in truth.values if value != self._coding.unlabeled]
        classes = two_classes(self._classes, labels, "y_true", UNLABELED_ADVICE)
        classes = two_classes(classes, predicted.values, "y_true and y_pred", _DECISIONS_ADVICE)
        decisions = predicted.codes(classes)
        if rows and decisions[row := decisions.argmin()] == UNLABELED_CODE:
            raise ValueError(f"y_pred: expected a decision in every row, but row {row} is missing")
        if self._coding.unlabeled in classes:
            raise ValueError(f"y_pred: expected decisions, got {self._coding.unlabeled!r}")
        weights = None
        if sample_weight is not None:
            weights = as_column(sample_weight, "sample_weight", rows).detach().cpu().double()
            check_weights(weights, "sample_weight")
            refuse_rows(weights > 1e100, weights, "sample_weight", "at most 1e100, to be squared")
        self._batches += 1
        groups = self._encoder.transform(sensitive_features)
        _check_length("sensitive_features", len(groups), rows)
        if rows:
            logits, codes = map(
                torch.from_numpy, (decisions.astype(np.float32), truth.codes(classes))
            )
            tally = Tally.of(logits, codes, groups, self._encoder.num_groups, weights)
            self._classes = classes
            self._tally = tally.plus(self._tally) if self._tally.num_groups else tally
        return self

    def _tally_for(self, positive: Any) -> Tally:
        return self._tally.swapped() if self._classes[:1] == [positive] else self._tally

    def report(self, process_group: Any = None) -> AuditReport:
        """The audit so far; with a `process_group`, that of all ranks' rows, on every rank."""
        parts = [self] if process_group is None else gather_from_ranks(self, process_group)
        return self._report_of(parts)

    def _report_of(self, parts: list["Auditor"]) -> AuditReport:
        classes = parts[0]._classes
        for part in parts[1:]:
            classes = two_classes(classes, part._classes, "y_true", UNLABELED_ADVICE)
        positive = positive_class(classes, self._coding)
        if len(parts) == 1:
            encoder, tally = self._encoder, self._tally_for(positive)
        else:
            encoder, tally = IntersectionEncoder(self._encoder.buckets), _NO_ROWS
            for part in parts:
                ids = encoder.merge(part._encoder).numpy()[: part._tally.num_groups]
                tally = part._tally_for(positive).regrouped(ids, encoder.num_groups).plus(tally)
        keys = encoder.keys
        # The encoder sorts a batch's groups, and without weights each has a row that counts.
        if len(parts) > 1 or self._batches > 1 or tally.bins is not None:
            keys, tally = _in_order(encoder, tally)
        if not tally.num_groups:
            raise ValueError("expected rows to audit, got none with a weight above 0")
        return AuditReport(
            encoder.given_columns, keys, tally, positive, self.min_count, self.confidence
        )


def _in_order(encoder: IntersectionEncoder, tally: Tally) -> tuple[list[Key], Tally]:
    """The groups that have rows, sorted."""
    known = encoder.keys[: tally.num_groups]
    keys = encoder.sorted_keys(list(compress(known, tally.tables[PLAIN, COUNTS].any(1))))
    places = {key: place for place, key in enumerate(keys)}
    ids = np.array([places.get(key, -1) for key in known], dtype=np.int64)
    return keys, tally.regrouped(ids, len(keys))


def _check_options(min_count: int, confidence: float) -> None:
    if not min_count >= 1:
        raise ValueError(f"min_count: expected at least 1, got {min_count}")
    check_confidence(confidence)


def _check_length(name: str, length: int, rows: int) -> None:
    if length != rows:
        raise ValueError(f"{name}: expected {rows} rows, as y_true has, got {length}")


def _plain_numbers(values: Any) -> Tensor | None:
    """`values` as a tensor, if it already holds numbers on the host."""
    if type(values) is Tensor:
        return values if values.is_cpu and not values.requires_grad else None
    if not (type(values) is np.ndarray or hasattr(values, "iloc")):
        return None
    dtypes = values.dtypes.tolist() if hasattr(values, "columns") else [values.dtype]
    codes = {d.char if isinstance(d, np.dtype) else "O" for d in dtypes}
    return as_tensor(values, "values") if codes <= _TORCH_NUMBERS or codes == {"?"} else None


def _report_at_once(
    y_true: Any, y_pred: Any, features: Any, min_count: int, confidence: float
) -> AuditReport | None:
    """One op call, for 0/1 labels and decisions, and features that are small integers."""
    columns = _plain_numbers(features)
    if columns is None:
        return None
    labels, decisions, names = (
        _plain_numbers(y_true),
        _plain_numbers(y_pred),
        column_names(features),
    )
    if labels is None or decisions is None or (names and len(set(names)) < len(names)):
        return None
    keys, tables = torch.ops.fairkernels._count_decisions.default(labels, decisions, columns)
    if keys is None:
        return None
    _check_options(min_count, confidence)
    keys = keys.bool() if columns.dtype == torch.bool else keys
    return AuditReport(names, keys.numpy(), Tally(tables.numpy()), 1, min_count, confidence)


def audit(
    y_true: Any,
    y_pred: Any,
    sensitive_features: Any,
    min_count: int = 30,
    *,
    sample_weight: Any = None,
    pos_label: Any = None,
    unlabeled: Any = None,
    buckets: Mapping[Any, Sequence[float]] | None = None,
    confidence: float = 0.95,
    process_group: Any = None,
) -> AuditReport:
    """Measures binary decisions on each intersection of one or more protected columns.

    A rate with fewer than `min_count` rows takes no part in the gap. A row whose label is missing
    or equals `unlabeled` counts toward selection rates only. `buckets` is `IntersectionEncoder`'s.
    With a `process_group`, each rank passes its own rows, and all get the report on all rows.
    """
    options = sample_weight, pos_label, unlabeled, buckets, process_group
    if all(option is None for option in options) and (
        report := _report_at_once(y_true, y_pred, sensitive_features, min_count, confidence)
    ):
        return report
    auditor = Auditor(
        min_count=min_count,
        pos_label=pos_label,
        unlabeled=unlabeled,
        buckets=buckets,
        confidence=confidence,
    )
    try:
        auditor.update(y_true, y_pred, sensitive_features, sample_weight)
    except (TypeError, ValueError) as error:
        if process_group is not None:
            gather_from_ranks(error, process_group)  # the other ranks are waiting in report
        raise
    return auditor.report(process_group)
