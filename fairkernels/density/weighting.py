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
from fairkernels.density.walk import Scale
from fairkernels.inputs.arrays import as_tensor
from fairkernels.ops.selection import density_keys

DOMAINS = ("log", "density")
# Standardised terms that cancel to within this leave only rounding noise.
NO_SPREAD = 1e-9
_PART_ROWS = 10_000
_GRID_STEPS = 2.0**40
_ROUNDING_BITS = 0x433 << 52  # those of 2.0**52

Span = tuple[float, float]
_NO_SPAN = math.inf, -math.inf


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
    low, high = _NO_SPAN
    for start, stop in spans:
        low, high = min(low, start), max(high, stop)
    return low, high


def _span(values: Floats) -> Span:
    # On short arrays argmin costs a fraction of min, and it too stops at a NaN.
    return values.item(values.argmin()), values.item(values.argmax())


def _parts(length: int) -> list[slice]:
    """Runs so short that BLAS starts no threads and malloc keeps their temporaries' pages."""
    return [slice(start, start + _PART_ROWS) for start in range(0, length, _PART_ROWS)]


def _rounded_sums(steps: Floats) -> tuple[int, int]:
    """The exact sum, and sum of squares, of up to 2^16 values from 0 to 2^40, once rounded.

    The squares need 96 bits. Integer arithmetic gives them modulo 2^64 and floating point to
    within 2^60, so the two together give them exactly. ``steps`` is overwritten.
    """
    near = int(sum(steps[part].dot(steps[part]) for part in _parts(len(steps))))
    steps += 2.0**52  # rounds, and leaves each value's bits at _ROUNDING_BITS + value
    bits = steps.view(np.int64)
    total = (int(np.add.reduce(bits)) - len(bits) * _ROUNDING_BITS) % 2**64
    wrapped = int(bits.dot(bits)) - 2 * _ROUNDING_BITS * total
    return total, near + (wrapped - near + 2**63) % 2**64 - 2**63


class Weighting:
    """Orders a pool's rows, lowest key first, and turns keys into weights in [0, 1]."""

    def __init__(
        self, log_density: Floats, gap: Floats, rows: Candidates, gap_weight: float, domain: str
    ) -> None:
        self._log_density, self._gap, self._rows = log_density, gap, rows
        self._domain = domain
        density_span, gap_span = self._checked_spans()
        if domain == "log":
            # Keys are u in units of the log-density, which saves a product a row.
            density_factor = self._inverse_spread(log_density, density_span)
            self._density_counts = density_factor > 0
            unit = 1 / density_factor if self._density_counts else 1.0
            self._gap_factor = -gap_weight * self._inverse_spread(gap, gap_span) * unit
            least_extent = NO_SPREAD * unit
        else:
            least_extent = 0.0
            self._log_gap_weight = math.log(gap_weight) if gap_weight else -math.inf
            self._log_scale = max(density_span[1], gap_span[1] + self._log_gap_weight)
        self._keys: Floats | None = None  # kept for a pool of one block
        local = _union(_span(self.keys(block)) for block in rows.blocks())
        lowest, highest = _union(gather(local, rows.process_group))
        self.scale = Scale(highest, highest - lowest if highest - lowest > least_extent else 0.0)

    def keys(self, block: Block) -> Floats:
        """The score u, up to a shift and a positive factor that are the same for all rows."""
        if not self._rows.is_one_block or self._keys is None:
            self._keys = self._computed_keys(block)
        return self._keys

    def _computed_keys(self, block: Block) -> Floats:
        log_density, gap = self._log_density[block], self._gap[block]
        if self._domain == "log":
            keys: Floats = np.multiply(gap, self._gap_factor, dtype=np.float64)
            if self._density_counts:
                keys += log_density
            return keys
        # In units of the pool's largest term. In many dimensions that underflows for most rows,
        # which get tiny stand-ins that keep their order.
        shifts = -self._log_scale, self._log_gap_weight - self._log_scale
        return density_keys(
            as_tensor(log_density, "scores"), as_tensor(gap, "scores"), *shifts
        ).numpy()

    def weights(self, keys: Floats) -> Floats:
        """One minus the min-max normalised score."""
        highest, extent = self.scale
        weights: Floats = (highest - keys) / extent if extent else np.ones_like(keys)
        return weights

    def _checked_spans(self) -> tuple[Span, Span]:
        density_span = gap_span = _NO_SPAN
        bad_row = None
        for block in self._rows.blocks():
            log_density, gap = self._log_density[block], self._gap[block]
            (low, high), (gap_low, gap_high) = _span(log_density), _span(gap)
            if not usable_scores(low, gap_low, self._domain) & usable_scores(
                high, gap_high, self._domain
            ):
                unusable = np.flatnonzero(~usable_scores(log_density, gap, self._domain))
                bad_row = int(self._rows.pool_rows(block, unusable)[0])
                break
            density_span = min(density_span[0], low), max(density_span[1], high)
            gap_span = min(gap_span[0], gap_low), max(gap_span[1], gap_high)
        reports = gather((density_span, gap_span, bad_row), self._rows.process_group)
        density_spans, gap_spans, bad_rows = zip(*reports, strict=True)
        for bad_row in bad_rows:
            if bad_row is not None:
                raise unscorable_row(bad_row)
        return _union(density_spans), _union(gap_spans)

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
            block_total, block_squares = _rounded_sums(steps)
            count, total, squares = count + len(steps), total + block_total, squares + block_squares
        sums = gather((count, total, squares), self._rows.process_group)
        count, total, squares = map(sum, zip(*sums, strict=True))
        return steps_per_unit * count / math.sqrt(count * squares - total * total)
