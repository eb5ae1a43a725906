"""What sampling noise alone does to rates: intervals, and the gap that a fair classifier shows."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Outcomes further than this many standard deviations from the mean cannot move a percentile.
_REACH = 7.0
_NEWTON_STEPS = 5


def critical_value(confidence: float, comparisons: int = 1) -> float:
    """The normal quantile at which `comparisons` two-sided intervals all hold together."""
    if not 0.5 <= confidence < 1:
        raise ValueError(f"confidence must be at least 0.5 and below 1, got {confidence}")
    return -NormalDist().inv_cdf((1 - confidence ** (1 / comparisons)) / 2)


def wilson_interval(rates: Floats, sizes: Floats, z: float) -> tuple[Floats, Floats]:
    """Wilson's score interval; NaN where the rate is."""
    centre = sizes * rates + z * z / 2
    half_width = z * np.sqrt(sizes * rates * (1 - rates) + z * z / 4)
    total = sizes + z * z
    return ((centre - half_width) / total).clip(0, 1), ((centre + half_width) / total).clip(0, 1)


def upper_margin(rates: Floats, sizes: Floats, z: float) -> Floats:
    """How far above each observed rate the true one may lie.

    This inverts the likelihood ratio with a continuity correction. It tracks the exact
    Clopper-Pearson limit far into the tail, where Wilson's is too short for rare outcomes.
    """
    n = sizes + 1 / 3
    corrected = (rates * sizes + 2 / 3) / n
    p = corrected.clip(max=1 - 1e-12)
    divergence = z * z / (2 * n)
    target = divergence - p * np.log(p) - (1 - p) * np.log1p(-p)
    # Newton's method on the log-odds x, where the equation is convex, from bounds above the root.
    reach = np.sqrt(2 * divergence * np.minimum(p, 1 - p)) + 2 * divergence * (p < 0.5)
    start = (p + reach).clip(max=1 - 1e-13)
    x = np.minimum(np.log(start / (1 - start)), target / (1 - p))
    for _ in range(_NEWTON_STEPS):
        excess = np.logaddexp(0, x) - p * x - target
        x -= excess.clip(min=0) / (1 / (1 + np.exp(-x)) - p)
    return np.where(corrected >= 1, 1.0, 1 / (1 + np.exp(-x))) - rates


def deviation_outcomes(
    overall: float, shares: Floats, sizes: Floats, measured: NDArray[np.intp]
) -> tuple[NDArray[np.intp], Floats, Floats, NDArray[np.intp]]:
    """Every likely |rate - overall| of the `measured` groups under a fair classifier.

    Given the overall rate, a fair classifier's decisions fall on the groups at random, so a group's
    count is hypergeometric. Sample weights enter through each group's share of the total weight
    and its effective size. Groups of one size share a distribution, which is listed once.
    Returns each outcome's distribution, deviation and probability, and how many groups follow each
    distribution.
    """
    whole = np.rint(sizes).clip(min=1)
    total = whole.sum()
    hits = min(max(round(overall * total), 1), total - 1)
    p = hits / total
    plain_variance = p * (1 - p) * (1 / whole - 1 / total)
    spread = shares * shares / whole
    variance = overall * (1 - overall) * ((1 - shares) ** 2 / whole + spread.sum() - spread)
    stretch = np.sqrt(variance.clip(min=0) / plain_variance).round(3)

    # A complex number is the cheapest way to have NumPy deduplicate pairs.
    kinds, repeats = np.unique(whole[measured] + 1j * stretch[measured], return_counts=True)
    n = kinds.real
    reach = _REACH * np.sqrt(n * p * (1 - p) * (1 - n / total)) + 4
    first = np.maximum(np.floor(n * p - reach), (n + hits - total).clip(min=0))
    last = np.minimum(np.ceil(n * p + reach), np.minimum(n, hits))
    lengths = (last - first + 1).astype(np.intp)
    starts = lengths.cumsum() - lengths
    kind = np.repeat(np.arange(len(n)), lengths)
    k = np.arange(len(kind)) + (first - starts)[kind]
    n = n[kind]

    # Each probability follows from the one before it; the first of each distribution is set to 1.
    step = (hits - k + 1) * (n - k + 1) / np.maximum(k * (total - hits - n + k), 1)
    log_weight = np.log(step).cumsum()
    weight = np.exp(log_weight - np.maximum.reduceat(log_weight, starts)[kind])
    probability = weight / np.add.reduceat(weight, starts)[kind]
    return kind, np.abs(k / n - p) * kinds.imag[kind], probability, repeats


def percentile_of_largest(
    kind: NDArray[np.intp],
    value: Floats,
    probability: Floats,
    repeats: NDArray[np.intp],
    level: float,
) -> float:
    """The `level` quantile of the largest of independent discrete variables, by bisection."""
    answer = 0.0
    beyond = np.zeros(len(repeats))
    while len(value):
        pivot = np.partition(value, len(value) // 2)[len(value) // 2]
        above = value > pivot
        tails = beyond + np.bincount(kind, probability * above, len(repeats))
        if np.log1p(-tails.clip(max=1 - 1e-15)) @ repeats >= math.log(level):
            answer = float(pivot)
            keep = value < pivot
            beyond = beyond + np.bincount(kind, probability * ~keep, len(repeats))
        else:
            keep = above
        kind, value, probability = kind[keep], value[keep], probability[keep]
    return answer
