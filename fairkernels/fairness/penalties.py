"""Differentiable penalties on unequal rates, to add to any training loss."""

from typing import Any

import torch
from torch import Tensor

from fairkernels.fairness.batch import Batch, check_ids, check_num_groups, is_traced, make_batch
from fairkernels.fairness.labels import UNLABELED_CODE, Coding, column_beside
from fairkernels.fairness.ranks import add_over_ranks
from fairkernels.inputs.arrays import as_tensor
from fairkernels.ops.rates_eager import eager_penalty
from fairkernels.ops.rates_reference import Criterion, Form, Penalty, penalty_of_table

_FORMS = {form.name.lower(): form.value for form in Form}
_EQUALIZED_ODDS, _EQUAL_OPPORTUNITY, _DEMOGRAPHIC_PARITY = (each.value for each in Criterion)


def equalized_odds_penalty(
    logits: Any,
    y: Any,
    groups: Any,
    num_groups: int,
    *,
    form: str = "absolute",
    damping: float = 0.0,
    weights: Any = None,
    temperature: float = 1.0,
    pos_label: Any = None,
    unlabeled: Any = None,
    process_group: Any = None,
) -> Tensor:
    """The sum over groups of |TPR - overall TPR| and |FPR - overall FPR|, on soft rates.

    `form` is "absolute", "squared", or "range" for the largest minus the smallest rate. `damping`
    trusts a rate of n rows by n / (n + damping). A rate with no rows is left out. Logits of shape
    (N, C) are class scores, with `y` the class index: the penalty is then the mean over each class
    against the rest. The other arguments are those of `soft_rates`.
    """
    rows = y, groups, num_groups, weights, temperature
    coding = Coding(pos_label, unlabeled, process_group is None)
    return _penalty(logits, rows, coding, _EQUALIZED_ODDS, form, damping, process_group)


def equal_opportunity_penalty(
    logits: Any,
    y: Any,
    groups: Any,
    num_groups: int,
    *,
    form: str = "range",
    damping: float = 0.0,
    weights: Any = None,
    temperature: float = 1.0,
    pos_label: Any = None,
    unlabeled: Any = None,
    process_group: Any = None,
) -> Tensor:
    """The largest minus the smallest soft TPR. Options are those of `equalized_odds_penalty`."""
    rows = y, groups, num_groups, weights, temperature
    coding = Coding(pos_label, unlabeled, process_group is None)
    return _penalty(logits, rows, coding, _EQUAL_OPPORTUNITY, form, damping, process_group)


def demographic_parity_penalty(
    logits: Any,
    groups: Any,
    num_groups: int,
    *,
    form: str = "range",
    damping: float = 0.0,
    weights: Any = None,
    temperature: float = 1.0,
    process_group: Any = None,
) -> Tensor:
    """The largest minus the smallest soft selection rate. It needs no labels."""
    rows = None, groups, num_groups, weights, temperature
    return _penalty(logits, rows, Coding(), _DEMOGRAPHIC_PARITY, form, damping, process_group)


def _penalty(
    logits: Any,
    rows: tuple[Any, Any, int, Any, float],
    coding: Coding,
    criterion: int,
    form: str,
    damping: float,
    process_group: Any,
) -> Tensor:
    if form not in _FORMS:
        raise ValueError(f"form: expected one of {list(_FORMS)}, got {form!r}")
    if not damping >= 0:
        raise ValueError(f"damping: expected a number of rows, at least 0, got {damping}")
    if rows[0] is None and criterion != _DEMOGRAPHIC_PARITY:
        raise TypeError("y: expected labels, got None; only demographic parity needs none")
    logits = as_tensor(logits, "logits")
    width = logits.shape[1] if logits.ndim == 2 else 1
    penalty = Penalty(width if width > 2 else 1, criterion, _FORMS[form], damping)
    read = _class_batch if width > 1 else make_batch

    if process_group is None:
        batch = read(logits, *rows, coding)
        if batch.is_eager_on_cpu():
            sparse = penalty.classes == 1 and rows[2] > 16 * logits.shape[0] + 8192
            return (_renumbered(batch) if sparse else batch).first_valid(eager_penalty, penalty)
        sums, counts, sizes = _tables(batch, penalty)
    else:
        check_num_groups(rows[2])
        shape = 3, rows[2] * penalty.classes, 3
        sums, counts, sizes = add_over_ranks(
            lambda: _tables(read(logits, *rows, coding), penalty), shape, logits, process_group
        )
    value = penalty_of_table(sums, counts, sizes, penalty)
    return value if logits.dtype == torch.float64 else value.float()


def _renumbered(batch: Batch) -> Batch:
    """Only the groups that have rows, which spares passes over a large, empty table."""
    batch.check()
    present, groups = batch.groups.long().unique(return_inverse=True)
    return batch._replace(groups=groups, num_groups=max(len(present), 1))


def _tables(batch: Batch, penalty: Penalty) -> tuple[Tensor, Tensor, Tensor]:
    """Sums, counts, and the number of rows of weight above 0 behind each count."""
    sums, counts = batch.tally()
    if batch.weights is None or not penalty.damping:
        return sums, counts, counts
    logits, y, groups, num_groups, _, temperature, coding = batch
    ones = batch.weights.detach().sign()
    plain = Batch(logits.detach(), y, groups, num_groups, ones, temperature, coding)
    return sums, counts, plain.tally(hard=True)[1]


def _class_batch(
    scores: Tensor,
    y: Any,
    groups: Any,
    num_groups: int,
    weights: Any,
    temperature: float,
    coding: Coding,
) -> Batch:
    """Class scores as binary rows: each class against the rest, with a set of groups of its own."""
    classes = scores.shape[1]
    scores = scores if scores.dtype == torch.float64 else scores.float()
    if coding.pos_label is not None:
        raise ValueError("pos_label: expected None, since with class scores y is the class index")
    margin = scores[:, 1] - scores[:, 0] if classes == 2 else scores.detach().select(1, 0)
    batch = make_batch(margin, y, groups, num_groups, weights, temperature, coding)
    if classes == 2:
        return batch
    if not temperature > 0:
        raise ValueError(f"temperature: expected a positive number, got {temperature}")
    indices = torch.arange(classes, device=scores.device)
    if not is_traced(scores):
        batch.check()
    labels = None if y is None else _class_labels(column_beside(y, "y", margin), indices, coding)
    shares = (scores if temperature == 1 else scores / temperature).softmax(1)
    logits = torch.logit(shares, torch.finfo(scores.dtype).eps)
    groups = batch.groups.double() if batch.groups.is_floating_point() else batch.groups.long()
    ids = torch.add(indices, groups.unsqueeze(1), alpha=classes).flatten()
    repeated = None if batch.weights is None else batch.weights.repeat_interleave(classes)
    codes = Coding(unlabeled=UNLABELED_CODE)
    return make_batch(logits.flatten(), labels, ids, num_groups * classes, repeated, 1.0, codes)


def _class_labels(y: Tensor, indices: Tensor, coding: Coding) -> Tensor:
    unknown = y != y
    if coding.unlabeled is not None:
        unknown = unknown | (y == coding.unlabeled)
    if not is_traced(y):
        check_ids(y.masked_fill(unknown, 0), len(indices), "y")
    matches = y[:, None] == indices
    # A row of no class gets a code that the op refuses.
    codes = torch.where(matches.any(1, keepdim=True), matches.to(torch.int8), 2)
    return codes.masked_fill(unknown[:, None], UNLABELED_CODE).flatten()
