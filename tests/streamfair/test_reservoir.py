import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import fairkernels as fk
from fairkernels.streamfair import Reservoir


@pytest.mark.parametrize("chunks", [1, 7, 60])
def test_every_row_is_equally_likely_to_be_held(chunks):
    reservoir = Reservoir(capacity=10)
    for times in np.array_split(np.arange(60), chunks):
        reservoir.add(np.tile(np.arange(1000), len(times)), time=np.repeat(times, 1000))
    held = np.bincount(reservoir.sample()["time"], minlength=60)
    assert held.sum() == 10_000
    assert chisquare(held).pvalue > 0.01


@given(st.lists(st.lists(st.integers(-1, 5), min_size=1, max_size=30), min_size=1, max_size=6))
def test_rows_stay_whole_and_weights_restore_the_population(chunks):
    reservoir, stream = Reservoir(capacity=4), np.concatenate(chunks)
    for rows in np.split(np.arange(len(stream)), np.cumsum([len(c) for c in chunks])[:-1]):
        reservoir.add(stream[rows], row=rows, pair=np.stack([rows, -rows], axis=1))
    held, population = reservoir.sample(), np.bincount(stream[stream >= 0], minlength=6)
    assert torch.equal(held["row"], held["arrival"])
    assert torch.equal(held["pair"][:, 1], -held["row"])
    assert len(held["row"].unique()) == len(reservoir) == population.clip(max=4).sum()
    assert stream[held["row"].numpy()].tolist() == held["groups"].tolist()
    assert np.bincount(held["groups"], held["weights"], 6) == pytest.approx(population)


def test_a_lowered_capacity_keeps_the_sample_uniform_and_its_rows_whole():
    reservoir = Reservoir(capacity=20)
    for times in np.split(np.arange(60), [1, 25]):
        groups = np.tile(np.arange(1000), len(times))
        reservoir.add(groups, time=np.repeat(times, 1000), group=groups)
        reservoir.limit_capacity(15 if times[0] == 0 else 10)
    held = reservoir.sample()
    assert torch.equal(held["group"], held["groups"])
    assert len(held["arrival"].unique()) == 10_000
    assert chisquare(np.bincount(held["time"], minlength=60)).pvalue > 0.01


def test_intersections_that_appear_late_stay_within_the_memory_cap(monkeypatch):
    monkeypatch.setattr("fairkernels.streamfair.memory._MAX_BYTES", cap := 200_000)
    model = fk.StreamFair(torch.nn.Identity(), torch.nn.Linear(16, 1), trigger="never")
    random = np.random.default_rng(0)
    for groups in (2, 20, 21, 60, 200, 200):
        ids = np.arange(10_000) % groups
        model.update(
            random.normal(size=(10_000, 16)), random.integers(-1, 2, 10_000), ids, unlabeled=-1
        )
        assert model.memory.reservoir._columns["features"].nbytes <= cap
    assert model.memory.reservoir.sizes.min() > 0


def test_a_horizon_lets_old_rows_fade():
    reservoir = Reservoir(capacity=500, horizon=1000)
    for _ in range(50):
        reservoir.add(np.zeros(400, int))
    ages = 20_000 - reservoir.sample()["arrival"].double()
    assert ages.mean() == pytest.approx(1000, rel=0.15)


def test_forget_keeps_the_latest_rows_of_that_group_alone():
    reservoir = Reservoir(capacity=10)
    reservoir.add([0, 1] * 8)
    reservoir.forget(1, keep=2)
    reservoir.add([1])
    assert sorted(reservoir.sample([1])["arrival"].tolist()) == [13, 15, 16]
    assert reservoir.sizes.tolist() == [8, 3]


def test_a_changed_column_is_refused_and_nothing_is_lost():
    reservoir = Reservoir()
    reservoir.add([0], x=[[1.0, 2.0]])
    with pytest.raises(ValueError, match="expected columns of shapes"):
        reservoir.add([0], x=[[1.0]])
    assert reservoir.sample()["x"].tolist() == [[1, 2]]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint64])
def test_ids_may_be_integers_of_any_width(dtype):
    reservoir = Reservoir()
    reservoir.add(np.array([127, 0], dtype), x=[5, 6])
    held = reservoir.sample()
    assert (held["groups"].tolist(), held["x"].tolist()) == ([0, 127], [6, 5])


def test_fractions_after_whole_numbers_are_kept():
    reservoir = Reservoir()
    reservoir.add([0], y=[1])
    reservoir.add([0, 0], y=[0.5, np.nan])
    np.testing.assert_array_equal(reservoir.sample()["y"], [1, 0.5, np.nan])


@pytest.mark.parametrize("name", ["weights", "arrival"])
def test_a_column_that_sample_would_replace_is_refused(name):
    with pytest.raises(ValueError, match=name):
        Reservoir().add([0], **{name: [5.0]})
