"""Replaying one stream for several methods, parameter values and seeds."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

from fairkernels.data.task_stream import TaskStream
from fairkernels.experiments import faction_replay
from fairkernels.experiments.faction_replay import DEFAULT_BUDGET, Budget, TaskResult
from fairkernels.experiments.faction_store import StoredRun
from fairkernels.faction import METHODS, Faction, Training, make_learner

CHECKPOINT_SECONDS = 20.0
"""A run in progress is saved after the first task that ends this long after its last save."""
REFERENCE_METHOD = "random"  # has no penalty, and the reference never queries

_MEANS = ("accuracy", "balanced_accuracy", "ddp", "eod", "mi")
_SUMS = ("labels", "seconds", "cpu_seconds", "violation", "regret")


class Setting(NamedTuple):
    """A method of `METHODS`, and a value for its parameter if not its default."""

    method: str
    value: float | None = None


def resolved(methods: Sequence[str | Setting]) -> list[Setting]:
    """Each setting once, with defaults filled in. A wrong name or value is refused here."""
    settings = []
    for one in methods:
        name, value = Setting(one) if isinstance(one, str) else one
        make_learner(name, value)
        settings.append(Setting(name, METHODS[name].default if value is None else value))
    return list(dict.fromkeys(settings))


def with_sweeps(methods: Sequence[str | Setting]) -> list[Setting]:
    """These settings, then their methods at every other value of their sweeps."""
    settings = resolved(methods)
    sweeps = [Setting(name, value) for name, _ in settings for value in METHODS[name].sweep]
    return resolved(settings + sweeps)


def run_methods(
    stream: TaskStream,
    methods: Sequence[str | Setting],
    seeds: Sequence[int] = (0,),
    budget: Budget = DEFAULT_BUDGET,
    *,
    model: str = "mlp",
    training: Training | None = None,
    device: str | torch.device = "cpu",
    regret: bool = False,
    folder: str | PathLike[str] | None = None,
    advance: Callable[[int], None] = lambda tasks: None,
) -> pd.DataFrame:
    """One row for each method, seed and task. `value` is the method's parameter, if it has one.

    Runs found in `folder` are not repeated, and those cut short carry on. `advance(n)` is called
    as n more tasks are done; `regret` adds one pass over the stream for each seed.
    """
    runner = _Runner(
        stream, budget, model, training, device, None if folder is None else Path(folder), advance
    )
    settings, seeds = resolved(methods), list(dict.fromkeys(seeds))
    if not settings or not seeds:
        raise ValueError(f"expected at least one method and one seed, got {settings} and {seeds}")
    tables = []
    for seed in seeds:
        best = runner.best_losses(seed) if regret else None
        for setting in settings:
            table = faction_replay.as_table(runner.replay(setting, seed), best)
            about = {
                "method": setting.method,
                "parameter": METHODS[setting.method].parameter or "",
                "value": float("nan") if setting.value is None else float(setting.value),
                "seed": seed,
            }
            tables.append(table.assign(**about)[[*about, *table.columns]])
    return pd.concat(tables, ignore_index=True)


def results_of(results: pd.DataFrame, setting: Setting) -> pd.DataFrame:
    """The rows of one resolved setting, from the results of `run_methods` or their summary."""
    same_value = results["value"].isna() | (results["value"] == setting.value)
    return results[(results["method"] == setting.method) & same_value]


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """One row for each method and value: the mean over seeds, and in `*_sd` the spread.

    Within a seed, accuracy and the fairness measures are averaged over the tasks. Labels, time,
    violation and regret are added up.
    """
    how = dict.fromkeys(_MEANS, "mean") | {name: "sum" for name in _SUMS if name in results}
    keys = ["method", "parameter", "value"]
    by_seed = results.groupby([*keys, "seed"], sort=False, dropna=False).agg(how).reset_index()
    runs = by_seed.groupby(keys, sort=False, dropna=False)[list(how)]
    summary = runs.mean().join(runs.std().add_suffix("_sd")).assign(seeds=runs.size())
    columns = [name + suffix for name in how for suffix in ("", "_sd")]
    return summary[["seeds", *columns]].reset_index()


@functools.cache
def _rehearse_once(method: str, device: str) -> None:
    faction_replay.rehearse(make_learner(method, training=Training(steps=1, passes=0)).to(device))


@dataclass(frozen=True)
class _Runner:
    stream: TaskStream
    budget: Budget
    model: str
    training: Training | None
    device: str | torch.device
    folder: Path | None
    advance: Callable[[int], None]

    def learner(self, setting: Setting, seed: int) -> Faction:
        learner = make_learner(*setting, seed=seed, model=self.model, training=self.training)
        return learner.to(self.device)

    def replay(self, setting: Setting, seed: int) -> list[TaskResult]:
        learner = self.learner(setting, seed)
        stored = self._stored("replay", learner)
        results, resumed = stored.read(len(self.stream))
        learner = learner if resumed is None else resumed.to(self.device)
        self.advance(len(results))
        if len(results) < len(self.stream):
            _rehearse_once(setting.method, str(self.device))
        saved = time.monotonic()
        tasks = faction_replay.replay_tasks(self.stream, learner, self.budget, seed, len(results))
        for result in tasks:
            results.append(result)
            if len(results) == len(self.stream):
                stored.write(results)
            elif time.monotonic() - saved >= CHECKPOINT_SECONDS:
                stored.write(results, learner)
                saved = time.monotonic()
            self.advance(1)
        return results

    def best_losses(self, seed: int) -> list[float]:
        losses = []
        for position in range(len(self.stream)):
            learner = self.learner(Setting(REFERENCE_METHOD), seed)
            stored = self._stored(f"best loss on task {position + 1}", learner)
            found, _ = stored.read(1)
            if not found:
                found = [
                    faction_replay.best_loss(self.stream, position, learner, self.budget, seed)
                ]
                stored.write(found)
            losses += found
            self.advance(1)
        return losses

    def _stored(self, kind: str, learner: Faction) -> StoredRun:
        identity: dict[str, Any] = {
            "kind": kind,
            "data": self.folder and self.stream.fingerprint,
            "classes": len(self.stream.class_names),
            "budget": asdict(self.budget),
            "learner": learner.settings(),
            "device": torch.device(self.device).type,
            "torch": str(torch.__version__),
        }
        return StoredRun(self.folder, identity)
