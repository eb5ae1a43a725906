"""Binary labels of any type, as the op's codes: 0 negative, 1 positive, -1 unlabelled."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairkernels.fairness.combinations import integer_offsets
from fairkernels.inputs.arrays import as_column
from fairkernels.inputs.vocabulary import Vocabulary, columns_of, factorize

UNLABELED_CODE = -1
UNLABELED_ADVICE = "If one of them marks unlabelled rows, name it with unlabeled=."
_INVALID_CODE = 2
_GLANCE = 4096
_SIGNED = torch.int8, torch.int16, torch.int32, torch.int64


class Coding(NamedTuple):
    """How to read labels. Without `by_order`, only 0/1 and -1/1 have an evident positive."""

    pos_label: Any = None
    unlabeled: Any = None
    by_order: bool = True


class Labels(NamedTuple):
    """Each row's position among the distinct values; -1 where the value is missing."""

    positions: NDArray[np.int64]
    values: list[Any]

    @classmethod
    def of(cls, column: Any, name: str, advice: str) -> "Labels":
        columns = columns_of(column, name)
        if len(columns) != 1:
            raise ValueError(f"{name}: expected one value a row, got {len(columns)} columns")
        if offsets := integer_offsets(columns[0], 2):
            return cls(offsets[0], offsets[1].tolist())
        if len(columns[0]) > 100 * _GLANCE:  # listing millions of scores would take long
            head = factorize(columns[0].take(np.arange(_GLANCE)), name)[1]
            if len(head) > 3:
                two_classes([], head, name, advice)
        return cls(*factorize(columns[0], name))

    def codes(self, classes: Sequence[Any]) -> NDArray[np.int8]:
        """Each row's position in `classes`; any other row is unlabelled."""
        table = [classes.index(v) if v in classes else UNLABELED_CODE for v in self.values]
        return np.array([*table, UNLABELED_CODE], dtype=np.int8)[self.positions]


def two_classes(known: Sequence[Any], seen: Sequence[Any], name: str, advice: str) -> list[Any]:
    """`known` followed by the new values of `seen`, of which there may be two in all."""
    fresh = [value for value in seen if value not in known][:6]
    classes = [*known, *(Vocabulary(fresh).labels if fresh else ())]
    if len(classes) > 2:
        listed = ", ".join(map(repr, classes[:5])) + (", ..." if len(classes) > 5 else "")
        raise ValueError(f"{name}: expected at most two label values, got {listed}. {advice}")
    return classes


def positive_class(classes: Sequence[Any], coding: Coding) -> Any:
    """`pos_label`; else 1 among 0/1 or -1/1; else the later of two values in sorted order."""
    if coding.pos_label is not None:
        if len(classes) == 2 and coding.pos_label not in classes:
            raise ValueError(f"pos_label: expected one of {classes}, got {coding.pos_label!r}")
        return coding.pos_label
    if set(classes) <= {0, 1} or set(classes) <= {-1, 1}:
        return 1
    if len(classes) == 2 and coding.by_order:
        return Vocabulary(classes).labels[1]
    raise ValueError(f"pos_label: needed to tell which class is positive, given labels {classes}")


def _checked_codes(y: Any, coding: Coding, logits: Tensor) -> Tensor:
    labels = Labels.of(y, "y", UNLABELED_ADVICE)
    seen = [value for value in labels.values if value != coding.unlabeled]
    classes = two_classes([], seen, "y", UNLABELED_ADVICE)
    positive = positive_class(classes, coding)
    negative = next((value for value in classes if value != positive), None)
    codes = torch.from_numpy(labels.codes([negative, positive]))
    return column_beside(codes, "y", logits)


def _unchecked_codes(y: Tensor, coding: Coding) -> Tensor:
    """Needs no look at the values from the host: a third label gets a code that the op refuses."""
    if not y.dtype.is_signed:
        y = y.long()
    known = y == y
    if coding.unlabeled is not None:
        known = known & (y != coding.unlabeled)
    positive = y == (1 if coding.pos_label is None else coding.pos_label)
    other = known & ~positive
    negative = y == y.index_select(0, other.byte().argmax(0, keepdim=True)) if len(y) else other
    if coding.pos_label is None:
        negative = negative & ((y == 0) | (y == -1))
    codes = positive.to(torch.int8).masked_fill(other & ~negative, _INVALID_CODE)
    return codes.masked_fill(~known, UNLABELED_CODE)


def column_beside(values: Any, name: str, logits: Tensor) -> Tensor:
    """`values` as one number for each logit, on the logits' device."""
    if type(values) is Tensor and values.shape == logits.shape and values.device == logits.device:
        return values
    return as_column(values, name, logits.shape[0]).to(logits.device)


def is_numeric(column: Any) -> bool:
    kind = getattr(getattr(column, "dtype", None), "kind", "O")
    return isinstance(column, Tensor) or kind in "biuf"


def readings(
    y: Any, coding: Coding, logits: Tensor, traced: bool = False
) -> Iterator[tuple[Tensor | None, bool]]:
    """Codes to try on the op, cheapest first, and whether -1 among them means unlabelled.

    The last is checked, and raises if the labels are not binary. A trace takes the first.
    """
    if y is None:
        yield None, True
        return
    pos_label, unlabeled, _ = coding
    if isinstance(y, Tensor) or is_numeric(y):
        y = column_beside(y, "y", logits)
        if pos_label in (None, 1) and unlabeled in (None, -1) and not traced:
            yield y.detach() if y.requires_grad else y, unlabeled is not None
        if unlabeled is None and y.dtype in _SIGNED and not traced and y.numel():
            low, high = (end.item() for end in y.aminmax())
            if high - low == 1:  # two neighbouring integers leave no room for a third
                yield y == positive_class([low, high], coding), True
        if all(value is None or isinstance(value, Real) for value in (pos_label, unlabeled)):
            yield _unchecked_codes(y, coding), True
    yield _checked_codes(y, coding, logits), True
