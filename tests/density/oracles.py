"""Labelled samples, and what SciPy and scikit-learn make of them."""

import numpy as np
import torch
from scipy.linalg import solve_triangular
from sklearn.covariance import oas


def labelled(sizes, d, seed=0, span=None, decay=0.0, offset=0.0, dtype=np.float32):
    """Shuffled rows for cells of the given (C, S) sizes, from a linear layer on `span` inputs."""
    rng = np.random.default_rng(seed)
    sizes = np.asarray(sizes)
    cell = rng.permutation(np.repeat(np.arange(sizes.size), sizes.ravel()))
    width = span or d
    z = rng.normal(size=(len(cell), width)) + rng.normal(size=(sizes.size, width))[cell]
    z *= np.logspace(0, -decay, width)
    if span or decay:
        z = z @ np.linalg.qr(rng.normal(size=(d, width)))[0].T
    return (z + offset).astype(dtype), *np.divmod(cell, sizes.shape[1])


def pooled_spread(z, y, s):
    z = z.astype(np.float64)
    cells = [z[(y == c) & (s == g)] for c, g in set(zip(y, s, strict=True))]
    return np.sqrt(sum(len(x) * x.var(0) for x in cells) / (len(z) - len(cells)))


def oas_covariance(rows, spread):
    covariance, shrinkage = oas(rows.astype(np.float64) / spread)
    return covariance * np.outer(spread, spread), shrinkage


def log_densities(pool, means, covariances):
    """(N, C, S) log-densities and squared distances."""
    pool, means, covariances = (np.asarray(x, np.float64) for x in (pool, means, covariances))
    distances = np.empty((len(pool), *means.shape[:2]))
    log_norms = np.empty(means.shape[:2])
    for c, s in np.ndindex(log_norms.shape):
        lower = np.linalg.cholesky(covariances[c, s])
        whitened = solve_triangular(lower, (pool - means[c, s]).T, lower=True)
        distances[:, c, s] = (whitened**2).sum(0)
        log_norms[c, s] = -np.log(np.sqrt(2 * np.pi) * lower.diagonal()).sum()
    return log_norms - distances / 2, distances


def hard_rows(density, count=16, seed=0):
    """float32 rows near and far from each cell, along its widest and its narrowest directions."""
    rng = np.random.default_rng(seed)
    d = density.num_features
    fitted = density.priors > 0
    rows = []
    for mean, covariance in zip(density.means[fitted], density.covariances()[fitted], strict=True):
        covariance = covariance.numpy()
        spread = np.sqrt(covariance.diagonal())
        values, vectors = np.linalg.eigh(covariance / np.outer(spread, spread))
        axes = (spread[:, None] * vectors * np.sqrt(np.abs(values))).T
        widest, narrowest = axes[-1], axes[0]
        sample = rng.normal(size=(count, d)) @ axes
        inside = rng.normal(size=(count, min(4, d))) @ axes[-4:]
        lengths = rng.uniform(0.5, 2, (count, 1))
        # One whitened coordinate, the last, carries half of the distance.
        last = np.eye(d)[-1] * np.linalg.cholesky(covariance)[-1, -1]
        steps = [sample, inside, spread * rng.normal(size=(count, d))]
        steps += [lengths * (widest + extra) for extra in (0, narrowest, last, sample / d**0.5)]
        rows += [mean.numpy() + far * step for step in steps for far in (1, 1000)]
    return torch.from_numpy(np.concatenate(rows)).float()


def worst_error(density, pool, **options):
    """The largest |error| / (d + q) over the fitted cells."""
    expected, distances = log_densities(pool.double(), density.means, density.covariances())
    error = np.abs(density.log_prob(pool, **options).double().numpy() - expected)
    return (error / (density.num_features + distances))[:, density.priors.numpy() > 0].max()
