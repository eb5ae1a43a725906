"""Time selection from ready scores against the same method in plain torch, from 1 row up."""

import argparse
from functools import partial

import torch

from fairkernels.bench.timing import best_times
from fairkernels.density.model import Domain, Scores
from fairkernels.density.selection import select_from_scores


def torch_select(scores: Scores, n: int, domain: Domain, shortlist: int | None) -> torch.Tensor:
    """Weights in float32, then the walk over a full sort or over a top-k shortlist."""
    if not (scores.log_density + scores.gap).isfinite().all():
        raise ValueError("a score is not finite")
    if domain == "log":
        density, gap = ((x - x.mean()) / x.std(correction=0).clamp(min=1e-30) for x in scores)
    else:
        scale = torch.maximum(*(x.max() for x in scores))
        density, gap = ((x - scale).exp() for x in scores)
    u = density - gap
    low, high = u.aminmax()
    weights = 1 - (u - low) / (high - low).clamp(min=1e-30)
    if shortlist is None:
        weights, order = weights.sort(descending=True, stable=True)
    else:
        weights, order = weights.topk(min(shortlist, len(weights)))
    generator = torch.Generator().manual_seed(0)
    draws = torch.rand(len(weights), generator=generator)
    rounds = (draws.log() / (-weights).log1p()).floor()
    accepted = rounds.argsort(stable=True)[:n]
    if shortlist is not None and shortlist < len(u) and rounds[accepted[-1]] > 0:
        return torch_select(scores, n, domain, 16 * shortlist)
    return order[accepted.sort().values]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = [1, 10, 100, 300, 1000, 3000, 10_000, 100_000, 1_000_000, 10_000_000]
    parser.add_argument("--rows", type=int, nargs="+", default=sizes)
    parser.add_argument("--picks", type=int, default=200)
    parser.add_argument("--domain", choices=["log", "density"], default="log")
    options = parser.parse_args()
    print(f"{'rows':>12} {'tails':>6} {'ours ms':>9} {'top-k ms':>9} {'sort ms':>9} {'ratio':>6}")
    for rows in options.rows:
        for tails in ("light", "heavy"):
            terms = torch.randn(2, rows, generator=torch.Generator().manual_seed(0))
            # A few far outliers leave nearly every weight near 0, and the walk goes deep.
            terms = (2 * terms).exp() if tails == "heavy" else terms.square()
            scores, n, domain = Scores(-terms[0], terms[1]), options.picks, options.domain
            calls = {
                "ours": partial(select_from_scores, scores, n, domain=domain),
                "top-k": partial(torch_select, scores, n, domain, 4 * n),
            }
            if rows <= 1_000_000:
                calls["sort"] = partial(torch_select, scores, n, domain, None)
            times = best_times(calls, seconds_each=0.06)
            cells = (
                f"{1e3 * times[k]:9.3f}" if k in times else " " * 9
                for k in ("ours", "top-k", "sort")
            )
            ratio = min(time for name, time in times.items() if name != "ours") / times["ours"]
            print(f"{rows:12,} {tails:>6}", *cells, f"{ratio:6.2f}")


if __name__ == "__main__":
    main()
