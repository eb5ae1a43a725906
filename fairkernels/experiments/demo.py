"""The demo's three parts, on rotated and coloured digits. The label is "5 or more"."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from fairkernels.data.digits import COLOURS, ColouredDigits, rotate_and_colour, small_digits
from fairkernels.experiments.selection.request import Request
from fairkernels.experiments.streamfair_base import train_base
from fairkernels.faction import make_learner
from fairkernels.fairness import audit
from fairkernels.streamfair import StreamFair

FIRST_LABELS, ROUNDS, BATCH, TEST_ROWS = 100, 4, 50, 600
LEARNERS = {
    "random": "random rows",
    "control": "random rows, parity penalty",
    "faction": "FACTION's picks, parity penalty",
}
_STREAM_PASSES, _CHUNK_ROWS = 6, 300


class Outcome(NamedTuple):
    name: str
    accuracy: float
    parity_gap: float
    equalized_odds_gap: float


def digit_tables(seed: int) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the labelled rows, the pool and the test rows, with a column for each pixel."""
    digits = _shuffled(rotate_and_colour(*small_digits(), seed=seed), seed)
    table = pd.DataFrame(digits.images[:, :2].flatten(1).numpy().round(3)).add_prefix("pixel_")
    facts = {
        "id": [f"digit-{number:04}" for number in range(len(table))],
        "colour": np.array(COLOURS)[digits.colours],
        "large": digits.labels.numpy(),
    }
    table = pd.concat([pd.DataFrame(facts), table], axis=1)
    return table[:FIRST_LABELS], table[FIRST_LABELS:-TEST_ROWS], table[-TEST_ROWS:]


def selection_request(folder: Path, seed: int) -> Request:
    """Return the request that picks from `pool.csv` in `folder`, given its `labeled.csv`."""
    return Request([folder / "pool.csv"], [folder / "labeled.csv"], "large", ["colour"], seed=seed)


def active_learning(seed: int) -> Iterator[Outcome]:
    """Let each learner buy the same number of labels, then test it on other digits."""
    first, pool, test = digit_tables(seed)
    x, pool_x, test_x = (part.filter(like="pixel").to_numpy() for part in (first, pool, test))
    for method, name in LEARNERS.items():
        learner = make_learner(method, seed=seed).fit(x, first["large"], first["colour"])
        for _ in range(ROUNDS):
            picked = learner.query(pool_x, BATCH, groups=pool["colour"])
            learner.teach(pool_x[picked], pool["large"].iloc[picked], pool["colour"].iloc[picked])
        yield _outcome(name, test["large"], learner.predict(test_x), test["colour"])


def monitoring(seed: int) -> tuple[list[Outcome], list[int]]:
    """Serve a classifier that learnt to lean on colour, and let StreamFair repair it.

    Returns the outcomes on digits that neither saw, and the chunks at which a repair was kept.
    """
    images, values = small_digits()
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(seed))
    test_rows, train_rows, stream_rows = order.tensor_split([TEST_ROWS, TEST_ROWS + 400])

    def coloured(rows: torch.Tensor, draw: int, correlation: float) -> ColouredDigits:
        made = rotate_and_colour(images[rows], values[rows], draw, (0, 15), (correlation,) * 2)
        return _shuffled(made._replace(images=made.images.flatten(1)), draw)

    train, test = coloured(train_rows, seed, 0.9), coloured(test_rows, seed, 0.6)
    model = StreamFair(*train_base(train.images, train.labels, seed), len(COLOURS), seed=seed)
    outcomes = [_outcome("frozen", test.labels, model.predict(test.images), test.colours)]
    repairs = []
    for draw in range(_STREAM_PASSES):
        stream = coloured(stream_rows, seed + 1 + draw, 0.6)
        for chunk in zip(*(field.split(_CHUNK_ROWS) for field in stream[:3]), strict=True):
            step = model.update(*chunk)
            repairs += [step.chunk] if step.adapted else []
    outcomes.append(_outcome("repaired", test.labels, model.predict(test.images), test.colours))
    return outcomes, repairs


def _shuffled(digits: ColouredDigits, seed: int) -> ColouredDigits:
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(digits.labels)))
    return ColouredDigits(*(field[order] for field in digits))


def _outcome(name: str, labels: object, predictions: object, groups: object) -> Outcome:
    report = audit(labels, predictions, groups)
    gaps = report.demographic_parity_difference, report.equalized_odds_difference
    return Outcome(name, report.accuracy, *gaps)
