"""Other ways to compute the fused score, each at its best. The benchmark picks the chunk size."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fairkernels.ops import Cells

Terms = tuple[Tensor, ...]
Scorer = Callable[[Tensor, Tensor], Terms]
"""(features, probs) to (log-density, gap)."""


@dataclass
class Mixture:
    """Dense parameters, a cell to a row, in the dtype and on the device of the benchmark."""

    means: Tensor
    exact_covariances: Tensor
    log_priors: Tensor
    classes: int

    @cached_property
    def _cholesky(self) -> Tensor:
        return torch.linalg.cholesky(self.exact_covariances)

    @cached_property
    def scale_tril(self) -> Tensor:
        return self._cholesky.to(self.means.dtype)

    @cached_property
    def whitening(self) -> Tensor:
        identity = torch.eye(self.means.shape[1]).to(self._cholesky)
        inverse = torch.linalg.solve_triangular(self._cholesky, identity, upper=False)
        return inverse.to(self.means.dtype).contiguous()

    @cached_property
    def log_norms(self) -> Tensor:
        log_determinants = self._cholesky.diagonal(dim1=1, dim2=2).log().sum(1)
        return (-log_determinants - self.means.shape[1] * np.log(2 * np.pi) / 2).to(self.means)

    def terms(self, log_densities: Tensor, probs: Tensor) -> Terms:
        """From (cells, rows): reductions over a leading dimension are the fast ones."""
        by_class = log_densities.unflatten(0, (self.classes, -1))
        spread = by_class.amax(1) - by_class.amin(1)
        return (log_densities + self.log_priors[:, None]).logsumexp(0), (spread * probs.T).sum(0)


def _in_chunks(mixture: Mixture, rows: int, log_densities: Callable[[Tensor], Tensor]) -> Scorer:
    def score(features: Tensor, probs: Tensor) -> Terms:
        parts = [log_densities(chunk.to(mixture.means.dtype)) for chunk in features.split(rows)]
        return mixture.terms(parts[0] if len(parts) == 1 else torch.cat(parts, 1), probs)

    return score


def multivariate_normal(mixture: Mixture, rows: int) -> Scorer:
    normal = torch.distributions.MultivariateNormal(
        mixture.means, scale_tril=mixture.scale_tril, validate_args=False
    )
    return _in_chunks(mixture, rows, lambda chunk: normal.log_prob(chunk[:, None]).T)


def scikit_learn(mixture: Mixture) -> Scorer:
    """Gives the mixture's log-density only, so it does less work than the others."""
    from sklearn.mixture import GaussianMixture

    model = GaussianMixture(len(mixture.means))
    model.weights_, model.means_ = mixture.log_priors.exp().numpy(), mixture.means.numpy()
    model.precisions_cholesky_ = mixture.whitening.mT.contiguous().numpy()
    dtype = mixture.means.dtype
    return lambda x, _: (torch.from_numpy(model.score_samples(x.to(dtype).numpy())),)


def _bands(mixture: Mixture) -> Iterator[tuple[Tensor, Tensor]]:
    """Bands of all factors' rows, cut off at the diagonal, and their products with the means."""
    dims = mixture.means.shape[1]
    count = min(8, max(1, dims // 64))
    for start, stop in pairwise(dims * i // count for i in range(count + 1)):
        band = mixture.whitening[:, start:stop, :stop]
        yield band.flatten(0, 1).contiguous(), (band @ mixture.means[:, :stop, None]).flatten(0, 1)


def torch_product(mixture: Mixture, rows: int, dtype: torch.dtype | None = None) -> Scorer:
    """A few matrix products serve all cells, and skip most of the zero triangle."""
    dtype = dtype or mixture.means.dtype
    bands = [(band.to(dtype), shift.to(dtype)) for band, shift in _bands(mixture)]
    cells, log_norms = len(mixture.means), mixture.log_norms[:, None]

    def log_densities(chunk: Tensor) -> Tensor:
        result, columns = log_norms, chunk.to(dtype).T
        for band, shift in bands:
            whitened = torch.addmm(shift, band, columns[: band.shape[1]], beta=-1)
            squares = whitened.square_().unflatten(0, (cells, -1)).sum(1, dtype=log_norms.dtype)
            result = result.sub(squares, alpha=0.5)
        return result

    return _in_chunks(mixture, rows, log_densities)


def numpy_product(mixture: Mixture, rows: int) -> Scorer:
    """The same products, a chunk to a thread, so that the passes after them run in parallel too."""
    from threadpoolctl import ThreadpoolController

    bands = [(band.numpy(), shift.numpy()) for band, shift in _bands(mixture)]
    cells, blas = len(mixture.means), ThreadpoolController()

    def score(features: Tensor, probs: Tensor) -> Terms:
        x = features.to(mixture.means.dtype).numpy()
        distances = np.zeros((cells, len(x)), x.dtype)

        def fill(start: int) -> None:
            columns = x[start : start + rows].T
            for band, shift in bands:
                whitened = band @ columns[: band.shape[1]]
                whitened -= shift
                whitened = whitened.reshape(cells, -1, columns.shape[1])
                distances[:, start : start + rows] += np.einsum("kdn,kdn->kn", whitened, whitened)

        if len(x) <= rows:
            fill(0)
        else:
            threads = torch.get_num_threads()
            with blas.limit(limits=1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
                list(pool.map(fill, range(0, len(x), rows)))
        log_densities = mixture.log_norms[:, None].sub(torch.from_numpy(distances), alpha=0.5)
        return mixture.terms(log_densities, probs)

    return score


def scipy_trmm(mixture: Mixture, rows: int) -> Scorer:
    from scipy.linalg import get_blas_funcs

    means = mixture.means.numpy()
    factors = [np.asfortranarray(factor) for factor in mixture.whitening.numpy()]
    trmm = get_blas_funcs("trmm", (means,))

    def score(features: Tensor, probs: Tensor) -> Terms:
        x = features.to(mixture.means.dtype).numpy()
        distances = np.empty((len(means), len(x)), x.dtype)
        for start in range(0, len(x), rows):
            for mean, factor, out in zip(means, factors, distances, strict=True):
                whitened = trmm(1, factor, (x[start : start + rows] - mean).T, 0, 1, overwrite_b=1)
                np.einsum("dn,dn->n", whitened, whitened, out=out[start : start + rows])
        log_densities = mixture.log_norms[:, None].sub(torch.from_numpy(distances), alpha=0.5)
        return mixture.terms(log_densities, probs)

    return score


def low_rank_product(mixture: Mixture, rows: int, cells: Cells) -> Scorer:
    """Matrix products on our own low-rank parameters, which no library offers ready-made."""
    assert cells.diagonals is not None
    factors, diagonals = cells.factors.flatten(0, 1), cells.diagonals.flatten(0, 1)
    means = mixture.means
    stacked = torch.cat([factors.flatten(0, 1), -2 * diagonals * means])
    shift = torch.cat([(factors @ means[:, :, None]).flatten(), -(diagonals * means**2).sum(1)])

    def log_densities(chunk: Tensor) -> Tensor:
        products = torch.addmm(shift[:, None], stacked, chunk.T, beta=-1)
        inside = products[: -len(means)].square_().unflatten(0, (len(means), -1)).sum(1)
        whole = torch.addmm(products[-len(means) :], diagonals, chunk.square().T)
        return mixture.log_norms[:, None].sub(whole - inside, alpha=0.5)

    return _in_chunks(mixture, rows, log_densities)
