"""Time fitting a GroupDensity, FACTION's fit-and-score step, and scoring one row.

python benchmarks/density_fit.py [step] [fit] [wide] [row]
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.linalg import cholesky, solve_triangular
from sklearn.covariance import OAS
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from torch import Tensor
from torch.distributions import MultivariateNormal

from fairkernels import GroupDensity
from fairkernels.bench.timing import best_times

# Features, cells, rows a cell.
FIT_SHAPES = [
    (2, 1, 100),
    (2, 4, 250_000),
    (2, 2000, 20),
    (33, 4, 1000),
    (33, 2000, 50),
    (128, 1, 1000),
    (128, 144, 300),
    (512, 4, 25),
    (512, 4, 2000),
]
WIDE_SHAPES = [(2048, 1, 3000), (4096, 1, 200), (4096, 1, 2500)]
STEP_ROWS = [25, 100, 250, 600]
STEP_INPUTS = {"linear layer on 10 inputs": 10, "linear layer on 100 inputs": 100, "full rank": 600}


def features(rows: int, d: int, inputs: int) -> Tensor:
    """Columns of unequal weight, as a trained layer has, so that shrinkage is well below 1."""
    return (torch.randn(rows, inputs) / torch.arange(1, inputs + 1).sqrt()) @ torch.randn(inputs, d)


def scikit_learn_oas(z: np.ndarray, cell: np.ndarray) -> None:
    """What a scikit-learn user needs before scoring: OAS, then a Gaussian mixture's factors."""
    for k in range(cell.max() + 1):
        covariance = OAS(store_precision=False).fit(z[cell == k].astype(np.float64)).covariance_
        lower = cholesky(covariance, lower=True, check_finite=False)
        solve_triangular(lower, np.eye(len(lower)), lower=True, check_finite=False)


def time_fit(shapes: list[tuple[int, int, int]]) -> None:
    print("| features | cells | rows a cell | ours, ms | OAS, ms | QDA, ms | ratio to the faster |")
    for d, cells, rows in shapes:
        z = features(cells * rows, d, d).numpy()
        cell = torch.randperm(len(z)).numpy() % cells
        calls = {
            "ours": partial(GroupDensity().fit, z, cell),
            "oas": partial(scikit_learn_oas, z, cell),
        }
        if cells > 1 and rows > d:
            discriminant = QuadraticDiscriminantAnalysis(reg_param=0.01)
            calls["qda"] = partial(discriminant.fit, z.astype(np.float64), cell)
        ours, *rivals = best_times(calls, seconds_each=0.4).values()
        shown = " | ".join(
            [f"{1e3 * time:.2f}" for time in (ours, *rivals)] + ["-"] * (3 - len(calls))
        )
        print(f"| {d} | {cells} | {rows} | {shown} | {min(rivals) / ours:.1f} |", flush=True)


def fused_step(
    z: Tensor, y: Tensor, groups: Tensor, pool: Tensor, probs: Tensor
) -> tuple[Tensor, ...]:
    return GroupDensity().fit(z, y, groups).score(pool, probs)


def plain_step(
    z: Tensor, y: Tensor, groups: Tensor, pool: Tensor, probs: Tensor
) -> tuple[Tensor, ...]:
    """One Cholesky a cell, with no search for a jitter, and no argument checks."""
    pool, ridge = pool.double(), 1e-6 * torch.eye(z.shape[1], dtype=torch.float64)
    log_probs = []
    for cell in range(4):
        rows = z[2 * y + groups == cell].double()
        lower = torch.linalg.cholesky(rows.T.cov() + ridge)
        normal = MultivariateNormal(rows.mean(0), scale_tril=lower, validate_args=False)
        log_probs.append(normal.log_prob(pool))
    cells = torch.stack(log_probs, 1)
    log_priors = (torch.bincount(2 * y + groups) / len(y)).log()
    return (cells + log_priors).logsumexp(1), (probs * (cells[:, ::2] - cells[:, 1::2]).abs()).sum(
        1
    )


def time_step() -> None:
    print("| features | rows a cell | form | ours, ms | float64 Cholesky, ms | ratio |")
    for name, inputs in STEP_INPUTS.items():
        for rows in STEP_ROWS:
            z, pool = features(4 * rows + 5000, 512, inputs).split([4 * rows, 5000])
            cell = torch.randperm(len(z)) % 4
            arguments = z, cell // 2, cell % 2, pool, torch.randn(len(pool), 2).softmax(1)
            calls = {
                "ours": partial(fused_step, *arguments),
                "plain": partial(plain_step, *arguments),
            }
            ours, plain = best_times(calls, seconds_each=0.2).values()
            report = GroupDensity().fit(*arguments[:3]).describe()[0]
            form = f"{report['form']}, {report['arithmetic']}"
            times = f"{1e3 * ours:.1f} | {1e3 * plain:.0f} | {plain / ours:.1f}"
            print(f"| {name} | {rows} | {form} | {times} |", flush=True)


def time_row() -> None:
    z, cell = features(4000, 32, 32), torch.arange(4000) % 4
    density = GroupDensity().fit(z, cell // 2, cell % 2)
    call = partial(density.score, z[:1], torch.tensor([[0.3, 0.7]]))
    print(f"one row, 32 features, 4 cells: {1e6 * best_times({'row': call})['row']:.1f} µs")


PARTS: dict[str, Callable[[], None]] = {
    "step": time_step,
    "fit": partial(time_fit, FIT_SHAPES),
    "wide": partial(time_fit, WIDE_SHAPES),
    "row": time_row,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for part in options.parts or PARTS:
        torch.manual_seed(options.seed)
        PARTS[part]()
