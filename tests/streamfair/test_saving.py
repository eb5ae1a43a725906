import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import fairkernels as fk
from tests.streamfair.streams import GROUPS, audit, base, chunk, feed, quick_model

FIXTURE = Path(__file__).parents[1] / "fixtures" / "streamfair-v1.safetensors"
X = chunk(np.random.default_rng(7))[0]


class Own(nn.Linear):
    pass


def carry_on(model):
    random, seen = np.random.default_rng(1), []
    for shift in (1.5, 1.5, 1.5, -1.0, -1.0, -1.0):
        x, y, groups = chunk(random, 600, shift)
        step = model.update(x, np.where(random.random(600) < 0.7, y, None), groups)
        seen.append((step.gap, step.worst_group, repr(step.record), model(X).tolist()))
    return seen, repr(model.alarms), model.history


@pytest.mark.parametrize(
    ("options", "before"),
    [({}, 0), ({"num_groups": None}, 3), ({"preset": "paper", "warmup": 2, "steps": 3}, 4)],
)
def test_a_resumed_run_equals_one_that_never_stopped(tmp_path, options, before):
    model = quick_model(**options)
    feed(model, before, shift=1.5)
    model.save(tmp_path / "model")
    copies = [fk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    updates, expected = model.updates, carry_on(model)
    assert model.updates > updates
    assert all(carry_on(copy) == expected for copy in copies)


def test_own_modules_are_passed_in_and_get_their_weights(tmp_path):
    model = fk.StreamFair(base()[0], Own(6, 1), GROUPS)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="head="):
        fk.load(tmp_path / "model")
    with pytest.raises(ValueError, match="saved architecture"):
        fk.load(tmp_path / "model", head=Own(5, 1))
    assert torch.equal(fk.load(tmp_path / "model", head=Own(6, 1))(X), model(X))


def test_common_layers_are_rebuilt_without_code(tmp_path):
    shared = nn.LeakyReLU(0.3)
    layers = [nn.Linear(6, 4, bias=False), shared, nn.LayerNorm(4), nn.GELU("tanh"), shared]
    model = fk.StreamFair(nn.Sequential(*layers).double(), nn.Linear(4, 1).double())
    model.save(tmp_path / "model")
    assert torch.equal(fk.load(tmp_path / "model")(X), model(X))


def test_a_version_1_file_still_serves_rolls_back_and_learns():
    model = fk.load(FIXTURE)
    assert model.alarms[0].group == "3"
    assert audit(model, 1.5).equalized_odds_gap < 0.2
    updates = model.updates
    feed(model, 4, shift=1.5)
    feed(model, 2, shift=-1.5)
    assert model.updates > updates
    model.rollback(0)
    assert torch.equal(model(X), quick_model()(X))
