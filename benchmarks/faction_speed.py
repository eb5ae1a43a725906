"""FACTION's time on the state stream: whole runs, and the fit-and-score step alone.

The step's rival fits each cell by a float64 Cholesky factor and scores by MultivariateNormal. It
gets the same features, whole or in chunks as is faster. Set FAIRKERNELS_DATA to the data's folder.
"""

import argparse
import os
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal

import fairkernels as fk
from fairkernels.bench.timing import best_times
from fairkernels.data.acs_income import state_stream
from fairkernels.data.task_stream import TaskStream
from fairkernels.experiments.faction_replay import replay
from fairkernels.faction import make_learner

RIDGE = 1e-6


def whole_runs(stream: TaskStream, methods: list[str], repeats: int) -> None:
    seconds = dict.fromkeys(methods, float("inf"))
    for _ in range(repeats):
        for name in methods:
            seconds[name] = min(seconds[name], replay(stream, make_learner(name))["seconds"].sum())
    for name, value in seconds.items():
        print(f"{name:10}{value:6.2f} s {value / seconds['control']:6.2f} x the control")


def with_torch(
    z: Tensor, y: Tensor, groups: Tensor, pool: Tensor, probs: Tensor, chunk: int
) -> tuple[Tensor, Tensor]:
    cells = [z[(y == label) & (groups == group)].double() for label in (0, 1) for group in (0, 1)]
    ridge = RIDGE * torch.eye(z.shape[1], dtype=torch.float64)
    normals = [
        MultivariateNormal(
            rows.mean(0),
            scale_tril=torch.linalg.cholesky(rows.T.cov(correction=0) + ridge),
            validate_args=False,
        )
        for rows in cells
    ]
    parts = (part.double() for part in pool.split(chunk))
    log_probs = torch.cat(
        [torch.stack([one.log_prob(part) for one in normals], 1) for part in parts]
    )
    log_priors = torch.tensor([len(rows) / len(z) for rows in cells]).log()
    gaps = (log_probs[:, ::2] - log_probs[:, 1::2]).abs()
    return (log_probs + log_priors).logsumexp(1), (probs * gaps).sum(1)


def time_step(
    z: Tensor, y: Tensor, groups: Tensor, pool: Tensor, probs: Tensor
) -> dict[str, float]:
    same_model = fk.GroupDensity(shrinkage=0, ridge=RIDGE, standardize=False).fit(z, y, groups)
    expected = with_torch(z, y, groups, pool[:64], probs[:64], 64)[0]
    found = same_model.score(pool[:64], probs[:64]).log_density.double()
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3 * z.shape[1])
    times = best_times(
        {
            "ours": lambda: fk.GroupDensity().fit(z, y, groups).score(pool, probs),
            "chunks": lambda: with_torch(z, y, groups, pool, probs, 1024),
            "whole": lambda: with_torch(z, y, groups, pool, probs, len(pool)),
        },
        seconds_each=0.3,
    )
    return {"ours": times["ours"], "rival": min(times["chunks"], times["whole"])}


def fit_and_score(stream: TaskStream) -> None:
    """At the start, the middle and the end of a run's labels, on a pool of 5,000 rows."""
    first, pool = stream.tasks[0], stream.tasks[1].load()
    totals: dict[int, Counter[str]] = {512: Counter(), 64: Counter()}
    print("labels  features   ours ms  rival ms  ratio")
    for labels in (100, 1300, 2500):
        x, y, groups = first.load()[:labels], first.labels[:labels], first.groups[:labels]
        learner = make_learner("paper").fit(x, y, groups)
        z, pool_z, probs = learner.features(x), learner.features(pool), learner.predict_proba(pool)
        for width, total in totals.items():
            narrow_z, narrow_pool = (rows[:, :width].contiguous() for rows in (z, pool_z))
            times = time_step(narrow_z, y, groups, narrow_pool, probs)
            total.update(times)
            report(str(labels), width, times)
    for width, total in totals.items():
        report("all", width, total)


def report(labels: str, width: int, times: dict[str, float]) -> None:
    ours, rival = 1e3 * times["ours"], 1e3 * times["rival"]
    print(f"{labels:>6}{width:10}{ours:10.1f}{rival:10.1f}{rival / ours:7.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["runs", "step"])
    parser.add_argument("--methods", nargs="+", default=["faction", "random", "paper"])
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    stream = state_stream(Path(os.environ["FAIRKERNELS_DATA"]) / "acs_income_2018_states.parquet")
    print(f"{torch.get_num_threads()} threads")
    if options.part == "runs":
        whole_runs(stream, ["control", *options.methods], options.repeats)
    else:
        fit_and_score(stream)


if __name__ == "__main__":
    main()
