"""From the two score terms to query weights, by statistics of the whole pool.

Every statistic here is a minimum, a maximum or a sum of integers. None depends on the order of
the rows, so the weights are the same to the last bit however the pool is split.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fairkernels.density.candidates import Block, Candidates, Floats, host_column
from fairkernels.density.sharded import gather

DOMAINS = ("log", "density")
# Standardised terms that cancel to within this leave only rounding noise.
NO_SPREAD = 1e-9
_GRID_STEPS = 2.0**40

Span = tuple[float, float]


def check_weighting(gap_weight: float, domain: str) -> None:
    """Refuse options that define no weighting."""
    if domain not in DOMAINS:
        raise ValueError(f"domain must be 'log' or 'density', got {domain!r}")
    if not 0 <= gap_weight < math.inf:
        raise ValueError(f"gap_weight must be a finite number, 0 or more, got {gap_weight!r}")


def score_terms(scores: Any) -> tuple[Floats, Floats]:
    """The log-density and the gap, on the host."""
    if not (hasattr(scores, "log_density") and hasattr(scores, "gap")):
        raise TypeError(f"scores must have .log_density and .gap, got {type(scores).__name__}")
    log_density = host_column(scores.log_density, "scores.log_density")
    gap = host_column(scores.gap, "scores.gap")
    if len(gap) != len(log_density):
        raise ValueError(f"scores has {len(log_density)} log-densities but {len(gap)} gaps")
    return log_density, gap


def usable_scores(log_density: Any, gap: Any, domain: str) -> Any:
    """Where both terms are finite. In the density domain a gap of -inf is the logarithm of 0."""
    gap_floor = gap > -math.inf if domain == "log" else True
    return (abs(log_density) < math.inf) & (gap < math.inf) & gap_floor


def unscorable_row(row: int) -> ValueError:
    """The error for a row whose score is not a number."""
    return ValueError(
        f"pool row {row} has no finite score: its features or probabilities hold NaN, infinity "
        "or a value too large to square. Mend the row or exclude it"
    )


def _union(spans: Iterable[Span]) -> Span:
    low, high = math.inf, -math.inf
    for start, stop in spans:
        low, high = min(low, start), max(high, stop)
    return low, high


def _span(values: Floats) -> Span:
    # On short arrays argmin costs a fraction of min, and it too stops at a NaN.
    return values.item(values.argmin()), values.item(values.argmax())


class Weighting:
    """Orders a pool's rows, lowest key first, and turns keys into weights in [0, 1]."""

    def __init__(
        self, log_density: Floats, gap: Floats, rows: Candidates, gap_weight: float, domain: str
    ) -> None:
        self._log_density, self._gap, self._rows = log_density, gap, rows
        self._domain = domain
        density_span, gap_span = self._checked_spans()
        if domain == "log":
            self._density_factor = self._inverse_spread(log_density, density_span)
            self._gap_factor = gap_weight * self._inverse_spread(gap, gap_span)
        else:
            self._log_gap_weight = math.log(gap_weight) if gap_weight else -math.inf
            self._log_scale = max(density_span[1], gap_span[1] + self._log_gap_weight)
        local = _union(_span(self.keys(block)) for block in rows.blocks())
        extremes = _union(gather(local, rows.process_group))
        self._lowest, self._highest = self._scores(np.array(extremes)).tolist()

    def keys(self, block: Block) -> Floats:
        """Numbers that rise with the score u, and so fall with the weight."""
        log_density, gap = self._log_density[block], self._gap[block]
        if self._domain == "log":
            keys: Floats = np.multiply(log_density, self._density_factor, dtype=np.float64)
            keys -= np.multiply(gap, self._gap_factor, dtype=np.float64)
            return keys
        # u = density - weighted gap underflows for most rows. The key sign(u) / (1 - log|u|)
        # keeps their order, with u in units of the pool's largest term.
        log_gap = np.add(gap, self._log_gap_weight, dtype=np.float64)
        lead = log_density - log_gap
        with np.errstate(divide="ignore"):
            log_size = np.maximum(log_density, log_gap) + np.log(-np.expm1(-np.abs(lead)))
        keys = np.sign(lead) / (1 + (self._log_scale - log_size))
        return keys

    def weights(self, keys: Floats) -> Floats:
        """One minus the min-max normalised score."""
        extent = self._highest - self._lowest
        if not extent > (NO_SPREAD if self._domain == "log" else 0):
            return np.ones_like(keys)
        weights: Floats = (self._highest - self._scores(keys)) / extent
        return weights

    def _scores(self, keys: Floats) -> Floats:
        if self._domain == "log":
            return keys
        with np.errstate(divide="ignore"):
            scores: Floats = np.sign(keys) * np.exp(1 - 1 / np.abs(keys))
        return scores

    def _checked_spans(self) -> tuple[Span, Span]:
        density_spans, gap_spans, bad_row = [], [], None
        for block in self._rows.blocks():
            log_density, gap = self._log_density[block], self._gap[block]
            density_spans.append(_span(log_density))
            gap_spans.append(_span(gap))
            ends = zip(density_spans[-1], gap_spans[-1], strict=True)
            if not all(usable_scores(*end, self._domain) for end in ends):
                unusable = np.flatnonzero(~usable_scores(log_density, gap, self._domain))
                bad_row = int(self._rows.pool_rows(block, unusable)[0])
                break
        local = _union(density_spans), _union(gap_spans), bad_row
        reports = gather(local, self._rows.process_group)
        for _, _, bad_row in reports:
            if bad_row is not None:
                raise unscorable_row(bad_row)
        return _union(report[0] for report in reports), _union(report[1] for report in reports)

    def _inverse_spread(self, values: Floats, span: Span) -> float:
        """One over the standard deviation, or 0 if there is none. Min-max cancels the mean."""
        low, high = span
        if not high - low > 1e-280:
            return 0.0
        steps_per_unit = _GRID_STEPS / (high - low)
        count = total = squares = 0
        for block in self._rows.blocks():
            steps = np.subtract(values[block], low, dtype=np.float64)
            steps *= steps_per_unit
            whole = steps.astype(np.int64)
            # The sum of squares needs 95 bits. The integer product is exact modulo 2^64, and
            # the floating one is within 2^58, so together they give it exactly.
            near = int(np.einsum("i,i", steps, steps))
            squares += near + (int(whole.dot(whole)) - near + 2**63) % 2**64 - 2**63
            total += int(np.add.reduce(whole))
            count += len(whole)
        sums = gather((count, total, squares), self._rows.process_group)
        count, total, squares = map(sum, zip(*sums, strict=True))
        return steps_per_unit * count / math.sqrt(count * squares - total * total)
