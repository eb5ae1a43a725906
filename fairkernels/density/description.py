"""What was applied to each cell, in plain Python values."""

from itertools import product
from typing import Any, Literal, TypedDict

from fairkernels.density.assembly import Fit
from fairkernels.density.parameters import Parameters
from fairkernels.density.persistence import Source
from fairkernels.density.regularisation import Settings
from fairkernels.ops import TRIANGULAR
from fairkernels.ops.fit import BORROWED, FLOAT32_ERROR, FLOAT64_ERROR, SHRINKAGE


class CellReport(TypedDict):
    label: Any
    group: Any
    rows: int | None
    prior: float
    shrinkage: float
    ridge: float
    jitter: float
    borrowed_scale: bool
    form: Literal["triangular", "low-rank", "empty"]
    rank: int | None
    arithmetic: str
    estimated_error: float
    fast: bool


def describe(source: Source, fit: Fit, settings: Settings) -> list[CellReport]:
    count, cells = fit.priors.numel(), fit.fast
    rows: list[Any] = [None] * count
    if not isinstance(source, Parameters):
        rows = source.moments.counts.tolist()
    ranks = [TRIANGULAR] * count if cells.ranks is None else cells.ranks.flatten().tolist()
    fast = [False] * count if cells.fast is None else cells.fast.flatten().tolist()
    priors, summaries = fit.priors.flatten().tolist(), fit.summaries.reshape(count, -1).tolist()
    error = FLOAT64_ERROR if fit.needs_float64 else FLOAT32_ERROR
    reports = []
    for k, (label, group) in enumerate(product(source.classes.labels, group_labels(source))):
        fitted, low_rank = priors[k] > 0, ranks[k] != TRIANGULAR
        reports.append(
            CellReport(
                label=label,
                group=group,
                rows=rows[k],
                prior=priors[k],
                shrinkage=summaries[k][SHRINKAGE],
                ridge=settings.ridge * fitted,
                jitter=fit.jitter * fitted,
                borrowed_scale=bool(summaries[k][BORROWED]),
                form="empty" if not fitted else "low-rank" if low_rank else "triangular",
                rank=ranks[k] if fitted and low_rank else None,
                arithmetic=str(cells.factors.dtype).removeprefix("torch."),
                estimated_error=summaries[k][error],
                fast=fitted and fast[k],
            )
        )
    return reports


def group_labels(source: Source) -> list[Any]:
    return list(source.groups.labels) or [None]
