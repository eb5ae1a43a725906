"""How many of float64's top 200 picks each precision finds, on real features.

Needs FAIRKERNELS_DATA. The features are the 512 hidden units, after ReLU, of a trained MLP.
"""

import os
from pathlib import Path

import torch
from torch import Tensor, nn

import fairkernels as fk
from fairkernels.cli.console import show_table
from fairkernels.data.acs_income import state_stream
from fairkernels.data.rotated_mnist import rotated_colored_mnist_stream
from fairkernels.data.task_stream import TaskStream
from fairkernels.density.selection import query_weights

PICKS = 200


def train(x: Tensor, y: Tensor) -> nn.Sequential:
    model = nn.Sequential(nn.Linear(x.shape[1], 512), nn.ReLU(), nn.Linear(512, 2))
    optimizer = torch.optim.Adam(model.parameters())
    for batch in torch.randint(len(x), (200, 128)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    return model.requires_grad_(False)


def agreement(stream: TaskStream, labelled: int) -> tuple[object, ...]:
    torch.manual_seed(0)
    parts = [(task.load().flatten(1), task.labels, task.groups) for task in stream.tasks]
    order = torch.randperm(sum(map(len, stream.tasks)))
    x, y, groups = (torch.cat(column)[order] for column in zip(*parts, strict=True))
    model = train(x[:labelled], y[:labelled])
    features = model[:2](x)
    density = fk.GroupDensity().fit(features[:labelled], y[:labelled], groups[:labelled])
    pool = features[labelled:]
    probs = model[2](pool).softmax(1)

    def top(rows: Tensor, precision: str = "exact") -> set[int]:
        weights = query_weights(density.score(rows, probs, precision=precision))
        return set(weights.topk(PICKS).indices.tolist())

    exact, fast_cells = top(pool.double()), sum(cell["fast"] for cell in density.describe())
    shared = len(exact & top(pool)), len(exact & top(pool, "fast"))
    return stream.name, labelled, len(pool), fast_cells, *shared


if __name__ == "__main__":
    data = Path(os.environ["FAIRKERNELS_DATA"])
    streams = [
        state_stream(data / "acs_income_2018_states.parquet"),
        rotated_colored_mnist_stream(data / "mnist", size=14),
    ]
    header = ("data", "labelled", "pool", "cells in 16 bits", "float32", "fast")
    rows = [agreement(stream, labelled) for stream in streams for labelled in (400, 2400)]
    show_table(header, rows, f"Picks shared with float64, of {PICKS}")
