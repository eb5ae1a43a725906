"""Read the Gaussians of scikit-learn's models and of torch's `MultivariateNormal`."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.distributions import MultivariateNormal

from fairkernels.density.parameters import Parameters
from fairkernels.inputs.arrays import as_tensor
from fairkernels.inputs.vocabulary import Vocabulary


def sklearn_parameters(estimator: Any) -> Parameters:
    """A mixture's components, or a discriminant's classes, become classes with one group each."""
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
    from sklearn.mixture import GaussianMixture
    from sklearn.utils.validation import check_is_fitted

    if not isinstance(estimator, GaussianMixture | QuadraticDiscriminantAnalysis):
        raise TypeError(
            "estimator: expected a GaussianMixture or a QuadraticDiscriminantAnalysis, got "
            f"{type(estimator).__name__}"
        )
    check_is_fitted(estimator)
    if isinstance(estimator, GaussianMixture):
        classes = Vocabulary(range(len(estimator.means_)))
        means, lower, priors = estimator.means_, _mixture_factors(estimator), estimator.weights_
    else:
        classes = Vocabulary(estimator.classes_)
        order = np.argsort(classes.encode(estimator.classes_, "classes").numpy())
        means, priors = estimator.means_[order], np.asarray(estimator.priors_)[order]
        lower = _discriminant_factors(estimator)[order]
    parameters = Parameters.checked(means[:, None], lower[:, None], priors[:, None], factored=True)
    names = getattr(estimator, "feature_names_in_", None)
    columns = None if names is None else list(names)
    return replace(parameters, classes=classes, groups=Vocabulary(), columns=columns)


def normal_parameters(normal: Any, priors: Any) -> Parameters:
    if not isinstance(normal, MultivariateNormal):
        raise TypeError(f"normal: expected a MultivariateNormal, got {type(normal).__name__}")
    batch, d = tuple(normal.batch_shape), normal.event_shape[0]
    if len(batch) > 2:
        raise ValueError(f"normal: expected batch shape (), (C,) or (C, S), got {batch}")
    if priors is None:
        priors = torch.full(batch, 1 / normal.batch_shape.numel(), dtype=torch.float64)
    priors = as_tensor(priors, "priors")
    if priors.shape != batch:
        raise ValueError(f"priors: expected the batch shape {batch}, got {tuple(priors.shape)}")
    shape = (*batch, 1, 1)[:2]
    means, lower = normal.loc.reshape(*shape, d), normal.scale_tril.reshape(*shape, d, d)
    return Parameters.checked(means, lower, priors.reshape(shape), factored=True)


def _mixture_factors(mixture: Any) -> NDArray[np.float64]:
    """From the precisions' factors, which are what the mixture's own scores use."""
    count, d = mixture.means_.shape
    whitening = np.asarray(mixture.precisions_cholesky_, dtype=np.float64)
    if mixture.covariance_type in ("diag", "spherical"):
        return np.eye(d) / whitening.reshape(count, -1, 1)
    inverse = torch.tensor(whitening).mT
    lower = torch.linalg.solve_triangular(inverse, torch.eye(d, dtype=inverse.dtype), upper=False)
    return np.broadcast_to(lower.numpy(), (count, d, d))


def _discriminant_factors(discriminant: Any) -> NDArray[np.float64]:
    """By QR of each root, since forming the covariance would square its condition number."""
    d = discriminant.means_.shape[1]
    factors = []
    for rotation, scaling in zip(discriminant.rotations_, discriminant.scalings_, strict=True):
        if len(scaling) < d:
            raise ValueError(
                f"estimator: expected covariances of rank {d}, got one of rank {len(scaling)}. "
                "GroupDensity().fit handles classes with fewer rows than features"
            )
        root = rotation * np.sqrt(scaling, dtype=np.float64)
        upper = np.asarray(np.linalg.qr(root.T, mode="r"))
        factors.append(upper.T * np.sign(upper.diagonal()))
    return np.stack(factors)
