"""FAL-CUR (Fajri, Saxena, Pei and Pechenizkiy, 2024), reconstructed."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from fairkernels.faction.candidates import Candidates
from fairkernels.faction.logistic import UnitSpread
from fairkernels.faction.settings import check_number
from fairkernels.faction.strategies.base import Strategy, highest

CLUSTERED_ROWS = 16_384
ITERATIONS = 6


def fair_kmeans(points: Tensor, groups: Tensor, k: int, weight: float) -> tuple[Tensor, Tensor]:
    """Each point's cluster and the centroids. The points come in random order.

    The cost is the squared distances plus `weight` times, for each cluster, its squared relative
    size times its squared departure from the overall group shares. That is a sum of squared
    `surplus`es: a cluster's rows of each group less its due. Rows move a block at a time.
    """
    members = F.one_hot(groups).float()
    offsets = members - members.mean(0)
    centroids = points[:k]
    clusters = torch.zeros(len(points), dtype=torch.int64)
    surplus = torch.zeros(k, members.shape[1])
    for iteration in range(ITERATIONS):
        distances = torch.addmm(centroids.square().sum(1), points, centroids.T, alpha=-2)
        for start in range(0, len(points), size := max(4 * k, 32)):
            block = slice(start, start + size)
            if iteration:
                surplus.index_add_(0, clusters[block], offsets[block], alpha=-1)
            unfairness = 2 * weight / len(points) ** 2 * offsets[block] @ surplus.T
            clusters[block] = (distances[block] + unfairness).argmin(1)
            surplus.index_add_(0, clusters[block], offsets[block])
        sizes = clusters.bincount(minlength=k)[:, None]
        sums = torch.zeros_like(centroids).index_add_(0, clusters, points)
        centroids = torch.where(sizes > 0, sums / sizes, centroids)
    return clusters, centroids


@dataclass(frozen=True)
class FALCUR(Strategy):
    """From each of n fair clusters, the best beta * representativeness + (1 - beta) * entropy."""

    beta: float = 0.6

    def __post_init__(self) -> None:
        check_number("beta", self.beta, most=1)

    def select(self, candidates: Candidates, n: int) -> Tensor:
        sample = candidates.shuffled(max(CLUSTERED_ROWS, n))
        rows = candidates[sample]
        features = rows.features()
        points = UnitSpread(features)(features)
        clusters, centroids = fair_kmeans(points, rows.groups(), n, weight=(len(rows) / n) ** 2)
        distances = (points - centroids[clusters]).norm(dim=1)
        representativeness = 1 - distances / (float(distances.max()) or 1.0)
        uncertainty = rows.entropy() / math.log(len(candidates.model.examples.classes))
        merit = self.beta * representativeness + (1 - self.beta) * uncertainty
        order = highest(merit, len(rows))
        places = torch.arange(len(rows))
        leaders = torch.full((n,), len(rows)).scatter_reduce(0, clusters[order], places, "amin")
        # The best of the other rows stand in for clusters that ended up empty.
        return sample[order[highest(torch.isin(places, leaders).long(), n)]]
