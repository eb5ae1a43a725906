"""Replay a deployment through several methods, each predicting a chunk before it learns from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from fairkernels.experiments.streamfair_base import train_base
from fairkernels.experiments.streamfair_streams import Deployment
from fairkernels.fairness import Rates, soft_rates
from fairkernels.streamfair import PRESETS, Alarm, StreamFair
from fairkernels.streamfair.settings import resolve

Method = Callable[..., Any]
"""Called as `method(encoder, head, num_groups, seed=)`, it gives an object with `update`."""


@dataclass
class Run:
    """One method on one seed: each chunk's decisions, counted against every label in the table."""

    stream: str
    method: str
    seed: int
    group_names: list[str]
    periods: list[str]
    rates: list[Rates] = field(default_factory=list)
    alarms: list[Alarm] = field(default_factory=list)


def preset_methods(names: list[str], **settings: Any) -> dict[str, Method]:
    """StreamFair under each of these presets. `settings` apply to the default alone."""
    names = [one for name in names for one in (PRESETS if name == "all" else [name])]
    resolve("default", settings)
    if unknown := [name for name in names if name not in PRESETS]:
        raise ValueError(f"method: expected some of {', '.join(PRESETS)}, got {unknown[0]!r}")
    return {
        name: partial(StreamFair, preset=name, **(settings if name == "default" else {}))
        for name in names
    }


def replay(
    deployment: Deployment,
    methods: Mapping[str, Method],
    seed: int = 0,
    labelled_share: float = 1.0,
    on_chunk: Callable[[int], None] | None = None,
) -> list[Run]:
    """All methods share one base model, one order of rows and one random choice of labels."""
    if not 0 < labelled_share <= 1:
        raise ValueError(f"labelled share: expected above 0 and at most 1, got {labelled_share}")
    table, encode = deployment.table, deployment.encoder.transform
    first = deployment.training
    encoder, head = train_base(
        encode(table.iloc[first]), torch.from_numpy(deployment.labels[first]), seed
    )
    random = np.random.default_rng(seed)
    chunks = deployment.chunks(random)
    names, periods = deployment.group_names, [period for period, _ in chunks]
    # The encoder is frozen, so its output is computed once and shared.
    models = [method(nn.Identity(), head, len(names), seed=seed) for method in methods.values()]
    runs = [Run(deployment.name, method, seed, names, periods) for method in methods]
    for _, rows in chunks:
        with torch.no_grad():
            features = encoder(encode(table.iloc[rows]))
        truth, groups = deployment.labels[rows], deployment.groups[rows]
        shown = np.where(random.random(len(rows)) < labelled_share, truth, -1)
        for model, run in zip(models, runs, strict=True):
            step = model.update(features, shown, groups, unlabeled=-1)
            decisions = step.predictions.float()
            run.rates.append(
                soft_rates(decisions, truth, groups, len(names), hard=True, unlabeled=-1)
            )
            if step.record is not None:
                run.alarms.append(step.record)
        if on_chunk is not None:
            on_chunk(1)
    return runs
