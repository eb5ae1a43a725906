"""Counting a classifier's decisions by intersection: at once, over batches, or over ranks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairkernels.fairness.audit_report import AuditReport
from fairkernels.fairness.batch import check_weights
from fairkernels.fairness.intersections import IntersectionEncoder
from fairkernels.fairness.labels import (
    UNLABELED_ADVICE,
    UNLABELED_CODE,
    Coding,
    Labels,
    positive_class,
    two_classes,
)
from fairkernels.fairness.noise import critical_value
from fairkernels.fairness.ranks import gather_from_ranks
from fairkernels.inputs.arrays import as_column
from fairkernels.ops.rates import soft_rates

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
        if not min_count >= 1:
            raise ValueError(f"min_count: expected at least 1, got {min_count}")
        critical_value(confidence)
        self.min_count, self.confidence = min_count, confidence
        self._coding = Coding(pos_label, unlabeled)
        self._encoder = IntersectionEncoder(buckets, unseen="add")
        # Which class is positive may be evident only later. Until then the second one stands in.
        self._classes: list[Any] = []
        # Weighted decisions, weights, rows and squared weights, each (G, 3).
        self._tables = np.zeros((4, 0, 3))
        # The encoder sorts each batch's new groups, so ids are in order if one batch brought all.
        self._first_groups = 0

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
        if rows and decisions.min() == UNLABELED_CODE:
            row = decisions.argmin()
            raise ValueError(f"y_pred: expected a decision in every row, but row {row} is missing")
        if self._coding.unlabeled in classes:
            raise ValueError(f"y_pred: expected decisions, got {self._coding.unlabeled!r}")
        weights = None
        if sample_weight is not None:
            weights = as_column(sample_weight, "sample_weight", rows).detach().cpu().double()
            check_weights(weights, "sample_weight")
        groups = self._encoder.transform(sensitive_features)
        self._first_groups = self._first_groups or self._encoder.num_groups
        _check_length("sensitive_features", len(groups), rows)
        if rows:
            logits, codes = torch.from_numpy(decisions).float(), truth.codes(classes)
            tables = self._count(logits, torch.from_numpy(codes), groups, weights)
            tables[:, : self._tables.shape[1]] += self._tables
            self._classes, self._tables = classes, tables
        return self

    def _count(self, logits: Tensor, labels: Tensor, groups: Tensor, weights: Tensor | None) -> Any:
        rows = logits, labels, groups, self._encoder.num_groups
        sums, counts, _ = soft_rates(*rows, weights, hard=True)
        if weights is None:
            return torch.stack([sums, counts, counts, counts]).numpy()
        extras = (soft_rates(*rows, w, hard=True)[1] for w in (weights.sign(), weights.square()))
        return torch.stack([sums, counts, *extras]).numpy()

    def _tables_for(self, positive: Any) -> Any:
        if self._classes[:1] != [positive]:
            return self._tables
        swapped = self._tables[:, :, [1, 0, 2]]
        swapped[0] = (swapped[1] - swapped[0]).clip(min=0)
        return swapped

    def report(self, process_group: Any = None) -> AuditReport:
        """The audit so far; with a `process_group`, that of all ranks' rows, on every rank."""
        parts = [self] if process_group is None else gather_from_ranks(self, process_group)
        return self._report_of(parts)

    def _report_of(self, parts: list["Auditor"]) -> AuditReport:
        seen = list(dict.fromkeys(value for part in parts for value in part._classes))
        positive = positive_class(two_classes([], seen, "y_true", UNLABELED_ADVICE), self._coding)
        if len(parts) == 1:
            encoder, tables = self._encoder, self._tables_for(positive)
        else:
            encoder = IntersectionEncoder(self._encoder.buckets)
            ids = [encoder.merge(part._encoder).numpy() for part in parts]
            tables = np.zeros((4, encoder.num_groups, 3))
            for part, its_ids in zip(parts, ids, strict=True):
                tables[:, its_ids[: part._tables.shape[1]]] += part._tables_for(positive)
        known, order = encoder.keys, np.flatnonzero(tables[2].any(1)).tolist()
        if not order:
            raise ValueError("expected rows to audit, got none with a weight above 0")
        keys = [known[i] for i in order]
        if len(parts) > 1 or len(known) > self._first_groups:
            position = dict(zip(keys, order, strict=True))
            keys = encoder.sorted_keys(keys)
            order = [position[key] for key in keys]
        sums, counts, rows, squares = tables[:, order]
        return AuditReport(
            encoder, keys, sums, counts, rows, squares, positive, self.min_count, self.confidence
        )


def _check_length(name: str, length: int, rows: int) -> None:
    if length != rows:
        raise ValueError(f"{name}: expected {rows} rows, as y_true has, got {length}")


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
