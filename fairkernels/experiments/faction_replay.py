"""FACTION's protocol: test a learner on each task, then let it label some of that task's rows."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from fairkernels.data.task_stream import TaskStream
from fairkernels.experiments.faction_measures import measure
from fairkernels.faction import Faction

TaskResult = dict[str, Any]


@dataclass(frozen=True)
class Budget:
    """How many labels a learner gets: random ones to start with, then its own picks."""

    warm_start: int = 100
    per_task: int = 200
    batch: int = 50

    def __post_init__(self) -> None:
        for name, lowest in (("warm_start", 2), ("per_task", 0), ("batch", 1)):
            if getattr(self, name) < lowest:
                raise ValueError(f"{name} must be at least {lowest}, got {getattr(self, name)}")


DEFAULT_BUDGET = Budget()


class _Rows(NamedTuple):
    inputs: torch.Tensor
    labels: torch.Tensor
    groups: torch.Tensor
    ids: torch.Tensor

    def take(self, positions: torch.Tensor) -> _Rows:
        return _Rows(*(column[positions] for column in self))


def replay(
    stream: TaskStream, learner: Faction, budget: Budget = DEFAULT_BUDGET, seed: int = 0
) -> pd.DataFrame:
    """Run an unfitted learner through the stream; one row of results for each task.

    `seed` draws the warm start from the first task. Those rows are neither tested nor offered.
    """
    return as_table(replay_tasks(stream, learner, budget, seed))


def replay_tasks(
    stream: TaskStream, learner: Faction, budget: Budget, seed: int, start: int = 0
) -> Iterator[TaskResult]:
    """Yield each task's results once it is learnt. With `start`, the earlier ones are behind it."""
    for position in range(start, len(stream)):
        rows, warm = _arrivals(stream, position, budget, seed)
        began, cpu_began = time.perf_counter(), time.process_time()
        if warm is not None:
            _fit(learner, warm, len(stream.class_names))
        probs = torch.as_tensor(learner.predict_proba(rows.inputs, rows.groups))
        labels = _label(learner, rows, budget) + (0 if warm is None else budget.warm_start)
        seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
        yield {
            "task": position + 1,
            "name": stream.tasks[position].name,
            "rows": len(rows.labels),
            **measure(probs, rows.labels, rows.groups),
            "labels": labels,
            "seconds": seconds,
            "cpu_seconds": cpu_seconds,
        }


def best_loss(
    stream: TaskStream, position: int, learner: Faction, budget: Budget, seed: int
) -> float:
    """The loss on one task of a new learner that is given every label of that task."""
    rows, _ = _arrivals(stream, position, budget, seed)
    _fit(learner, rows, len(stream.class_names))
    probs = torch.as_tensor(learner.predict_proba(rows.inputs, rows.groups))
    return measure(probs, rows.labels, rows.groups)["loss"]


def rehearse(learner: Faction) -> None:
    """Take a throwaway learner through one round on noise.

    Libraries load and set up on first use, which would otherwise count as the first run's time.
    """
    ids = torch.arange(32)
    inputs = torch.randn(len(ids), 4, generator=torch.Generator().manual_seed(0))
    rows = _Rows(inputs, ids % 2, ids // 2 % 2, ids)
    _fit(learner, rows.take(ids[:16]), num_classes=2)
    _label(learner, rows, Budget(per_task=2))


def as_table(results: Iterable[TaskResult], best: Iterable[float] | None = None) -> pd.DataFrame:
    """One run's results with their running sums, and its regret against the `best` losses."""
    table = pd.DataFrame(results)
    table["cumulative_labels"] = table["labels"].cumsum()
    table["cumulative_violation"] = table["violation"].fillna(0).cumsum()
    if best is not None:
        table["regret"] = table["loss"] - np.fromiter(best, float)
        table["cumulative_regret"] = table["regret"].cumsum()
    return table


def _arrivals(
    stream: TaskStream, position: int, budget: Budget, seed: int
) -> tuple[_Rows, _Rows | None]:
    """A task's rows and, for the first task, the warm start taken out of them."""
    task = stream.tasks[position]
    first_id = sum(len(earlier) for earlier in stream.tasks[:position])
    rows = _Rows(task.load(), task.labels, task.groups, first_id + torch.arange(len(task)))
    if position > 0:
        return rows, None
    if len(task) <= budget.warm_start:
        raise ValueError(
            f"the first task ({task.name}) has {len(task):,} rows, and the warm start takes "
            f"{budget.warm_start:,} of them; use a smaller warm start or larger tasks"
        )
    order = torch.randperm(len(task), generator=torch.Generator().manual_seed(seed))
    return rows.take(order[budget.warm_start :]), rows.take(order[: budget.warm_start])


def _fit(learner: Faction, rows: _Rows, num_classes: int) -> None:
    classes = list(range(num_classes))
    learner.fit(rows.inputs, rows.labels, rows.groups, ids=rows.ids, classes=classes)


def _label(learner: Faction, rows: _Rows, budget: Budget) -> int:
    """Spend one task's budget batch by batch, and return how many labels that took."""
    total = min(budget.per_task, len(rows.labels))
    used = 0
    for spent in range(0, total, budget.batch):
        size = min(budget.batch, total - spent)
        picked = learner.query(rows.inputs, size, groups=rows.groups, ids=rows.ids)
        chosen = rows.take(torch.as_tensor(picked).cpu())
        learner.teach(chosen.inputs, chosen.labels, chosen.groups, ids=chosen.ids)
        used += len(chosen.labels)
    return used
