"""StreamFair, the paper's method, its baselines and ThresholdOptimizer on ACSIncome.

The base model is trained on CA 2014. Each stream is 2018 data in 50 chunks.
Set FAIRKERNELS_DATA to the folder with the two ACSIncome Parquet files.
"""

import argparse
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from fairlearn.postprocessing import ThresholdOptimizer
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from fairkernels.data.acs_income import read_acs_income
from fairkernels.experiments import streamfair_measures as measures
from fairkernels.experiments.streamfair_replay import preset_methods, replay
from fairkernels.experiments.streamfair_streams import Deployment, acs_deployment

CHUNKS = 50
MIN_COUNT = 100
STREAMS = {"CA": ["CA"], "TX": ["TX"], "NY": ["NY"], "moving": ["CA", "TX", "NY", "FL", "PA"]}
MOVING_ROWS = 20_000


class Scores(BaseEstimator):
    """Hands the frozen model's logits to fairlearn as they are."""

    def fit(self, *_: Any) -> "Scores":
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def predict(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0]


class Thresholds:
    """ThresholdOptimizer, fitted once on the labels of the first half of the stream.

    It refuses a group without both labels. Groups with fewer than `MIN_ROWS` of either share one
    threshold; of 3, 8, 15 and 30 rows, 8 did best on tuning seeds.
    """

    MIN_ROWS = 8

    def __init__(self, encoder: nn.Module, head: nn.Module, num_groups: int, seed: int) -> None:
        self.head, self.num_groups = head, num_groups
        self.random = np.random.RandomState(seed)
        self.seen: list[tuple[np.ndarray, ...]] = []

    @torch.no_grad()
    def update(self, x: Tensor, y: np.ndarray, groups: np.ndarray, unlabeled: int) -> Any:
        logits = self.head(x).double().numpy()
        if len(self.seen) < CHUNKS // 2:
            decisions = logits[:, 0] > 0
            self.seen.append(tuple(column[y != unlabeled] for column in (logits, y, groups)))
            if len(self.seen) == CHUNKS // 2:
                self.fit(*map(np.concatenate, zip(*self.seen, strict=True)))
        else:
            decisions = self.optimizer.predict(
                logits, sensitive_features=self.merged[groups], random_state=self.random
            )
        return SimpleNamespace(predictions=torch.as_tensor(decisions), record=None)

    def fit(self, logits: np.ndarray, y: np.ndarray, groups: np.ndarray) -> None:
        counts = np.bincount(2 * groups + y, minlength=2 * self.num_groups).reshape(-1, 2)
        self.merged = np.where(counts.min(1) >= self.MIN_ROWS, np.arange(self.num_groups), -1)
        self.optimizer = ThresholdOptimizer(
            estimator=Scores(), constraints="equalized_odds", prefit=True, predict_method="predict"
        ).fit(logits, y, sensitive_features=self.merged[groups])


def load_stream(name: str) -> Deployment:
    folder = Path(os.environ["FAIRKERNELS_DATA"])
    training = read_acs_income(folder / "acs_income_ca_mi_2014_2018.parquet", ["CA"], [2014])
    table = read_acs_income(folder / "acs_income_2018_states.parquet", STREAMS[name])
    periods = {state: table[table["state"] == state] for state in STREAMS[name]}
    if len(periods) > 1:
        periods = {
            state: rows.sample(MOVING_ROWS, random_state=0) for state, rows in periods.items()
        }
    return acs_deployment(name, training, periods, CHUNKS // len(periods))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", nargs="+", default=list(STREAMS), choices=STREAMS)
    parser.add_argument("--shares", nargs="+", type=float, default=[0.2, 1.0])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--csv", type=Path, help="also write every run's figures here")
    known = preset_methods(["all"]) | {"ThresholdOptimizer": Thresholds}
    parser.add_argument("--methods", nargs="+", default=list(known), choices=known)
    arguments = parser.parse_args()
    methods = {name: known[name] for name in arguments.methods}
    tables = []
    for name in arguments.streams:
        deployment = load_stream(name)
        for share in arguments.shares:
            runs = [run for s in arguments.seeds for run in replay(deployment, methods, s, share)]
            totals = measures.by_run(runs, measures.by_chunk(runs, MIN_COUNT), MIN_COUNT)
            summary = measures.summarise(totals).drop(columns="stream")
            print(f"\n{name}, {share:.0%} labelled\n{summary.to_string(index=False)}", flush=True)
            tables.append(totals.assign(labelled=share))
    if arguments.csv:
        pd.concat(tables).to_csv(arguments.csv, index=False)


if __name__ == "__main__":
    main()
