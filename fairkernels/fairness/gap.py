"""The worst-intersection equalized-odds gap, with what sampling noise explains of it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fairkernels.fairness import noise
from fairkernels.fairness.noise import Floats
from fairkernels.fairness.rates import Rates
from fairkernels.ops.rates_reference import NEGATIVES, POSITIVES

RATE_COLUMNS = {"tpr": POSITIVES, "fpr": NEGATIVES}
FLOOR_LEVEL = 0.95


class SampleSizes(NamedTuple):
    """What weighted counts do not tell: the rows behind each rate, and Kish's effective number."""

    rows: Tensor
    effective: Tensor


class Gap(NamedTuple):
    """The largest |group rate - overall rate|; NaN, with no group, if nothing can be compared."""

    value: float
    group: int | None
    rate: str | None
    count: int  # type: ignore[assignment]
    noise_floor: float
    left_out: list[tuple[int, str]]


class GapBound(NamedTuple):
    """The gap that remains after the most that noise can explain is taken off each rate."""

    value: float
    group: int | None
    rate: str | None


class _Comparison(NamedTuple):
    """One rate over the groups that have rows for it; `measured` indexes the other arrays."""

    name: str
    groups: NDArray[np.intp]
    measured: NDArray[np.intp]
    rates: Floats
    shares: Floats
    rows: Floats
    sizes: Floats
    overall: float

    @property
    def independent(self) -> NDArray[np.intp]:
        """The measured groups, but only the smaller of a pair, whose deviations move as one."""
        if len(self.groups) == 2:
            return self.measured[[self.shares[self.measured].argmin()]]
        return self.measured


def _comparisons(rates: Rates, min_count: int, sizes: SampleSizes | None) -> Iterator[_Comparison]:
    tables = (*rates, *(sizes or (rates.counts, rates.counts)))
    sums, counts, rows, effective = (table.numpy(force=True) for table in tables)
    for name, column in RATE_COLUMNS.items():
        groups = np.flatnonzero(counts[:, column] > 0)
        hits, mass, seen = sums[groups, column], counts[groups, column], rows[groups, column]
        measured = np.flatnonzero(seen >= min_count)
        if len(groups) > 1 and len(measured):
            total = mass.sum()
            size = effective[groups, column]
            overall = float(hits.sum() / total)
            yield _Comparison(
                name, groups, measured, hits / mass, mass / total, seen, size, overall
            )


def _noise_floor(comparisons: list[_Comparison]) -> float:
    parts, kinds = [], 0
    for each in comparisons:
        if 0 < each.overall < 1:
            kind, *rest = noise.deviation_outcomes(
                each.overall, each.shares, each.sizes, each.independent
            )
            parts.append((kind + kinds, *rest))
            kinds += len(rest[-1])
    if not parts:
        return 0.0
    kind, value, probability, repeats = (np.concatenate(part) for part in zip(*parts, strict=True))
    return noise.percentile_of_largest(kind, value, probability, repeats, FLOOR_LEVEL)


def worst_gap(
    rates: Rates, min_count: int = 30, *, sizes: SampleSizes | None = None, with_floor: bool = True
) -> Gap:
    """The gap among rates with at least `min_count` rows, from a table of hard decisions.

    The noise floor is the 95th percentile of a fair classifier's gap at the same counts. It is
    computed, not simulated, takes most of the time, and is NaN unless `with_floor`.
    Weighted tables need `sizes`.
    """
    comparisons = list(_comparisons(rates, min_count, sizes))
    skipped = {name: np.ones(len(rates.counts), dtype=bool) for name in RATE_COLUMNS}
    worst = Gap(math.nan, None, None, 0, math.nan, [])
    for each in comparisons:
        skipped[each.name][each.groups[each.measured]] = False
        deviations = np.abs(each.rates[each.measured] - each.overall)
        value, at = float(deviations.max()), each.measured[deviations.argmax()]
        if worst.group is None or value > worst.value:
            worst = Gap(value, int(each.groups[at]), each.name, int(each.rows[at]), math.nan, [])
    left_out = [(g, name) for name, mask in skipped.items() for g in np.flatnonzero(mask).tolist()]
    floor = _noise_floor(comparisons) if comparisons and with_floor else math.nan
    return worst._replace(noise_floor=floor, left_out=sorted(left_out))


def gap_lower_bound(
    rates: Rates, min_count: int = 30, confidence: float = 0.95, *, sizes: SampleSizes | None = None
) -> GapBound:
    """A lower confidence bound on the true gap that holds over all measured rates at once.

    Each rate answers for its own noise, so a thin group cannot hide a clear gap in a large one.
    """
    comparisons = list(_comparisons(rates, min_count, sizes))
    z = noise.critical_value(confidence, max(sum(len(c.independent) for c in comparisons), 1))
    bounds = []
    for each in comparisons:
        own, share = each.rates[each.measured], each.shares[each.measured]
        rest_share = (1 - share).clip(min=1e-12)
        rest = ((each.overall - share * own) / rest_share).clip(0, 1)
        spread = each.shares**2 / each.sizes
        rest_spread = (spread.sum() - spread[each.measured]).clip(min=1e-300)
        rest_size = (rest_share**2 / rest_spread).clip(1, each.sizes.sum())
        # Noise could have pushed the lower of the two rates down, and the higher one up.
        toward = np.where(own < rest, [own, 1 - rest], [1 - own, rest])
        margins = noise.upper_margin(toward, np.stack([each.sizes[each.measured], rest_size]), z)
        proven = rest_share * (np.abs(own - rest) - np.hypot(*margins))
        group = int(each.groups[each.measured[proven.argmax()]])
        bounds.append(GapBound(float(proven.max()), group, each.name))
    best = max(bounds, default=GapBound(math.nan, None, None))
    return GapBound(0.0, None, None) if best.value <= 0 else best
