import copy
import pickle

import numpy as np
import pytest
import torch

import fairkernels as fk
from fairkernels.streamfair import Residual, update
from tests.streamfair.streams import GROUPS, audit, base, chunk, feed, quick_model

X = chunk(np.random.default_rng(7))[0]


@pytest.fixture(scope="module")
def _repaired():
    model = quick_model()
    feed(model, 4, shift=1.5)
    assert model.version
    return model


@pytest.fixture
def repaired(_repaired):
    return copy.deepcopy(_repaired)


def test_a_fair_stream_is_left_alone_and_served_bit_for_bit():
    model, (encoder, head) = quick_model(), base()
    steps = feed(model, 30)
    assert not any(step.alarm for step in steps)
    assert torch.equal(model(X), head(encoder.eval()(X))[:, 0])
    assert steps[-1].gap < steps[-1].noise_floor < 0.1
    assert steps[-1].balanced_accuracy == pytest.approx(0.84, abs=0.02)


def test_drift_is_named_and_repaired_without_collapse():
    model = quick_model()
    feed(model, 10)
    frozen = audit(model, 1.5)
    steps = feed(model, 12, shift=1.5, seed=1)
    first = steps[0].record
    assert (first.group, first.rate, first.chunk) == (3, "tpr", 11)
    assert "cusum" in first.detector or "ewma" in first.detector
    assert 50 < first.rows < 110
    after = audit(model, 1.5)
    assert frozen.equalized_odds_gap > 0.35
    assert after.equalized_odds_gap < 0.1
    assert after.balanced_accuracy > frozen.balanced_accuracy


def test_a_model_unfair_from_the_start_is_repaired_where_the_paper_stays_silent(repaired):
    assert repaired.alarms[0].detector == "tolerance"
    assert audit(repaired, 1.5).equalized_odds_gap < 0.12
    paper = fk.StreamFair(*base(), GROUPS, preset="paper")
    assert not any(step.alarm for step in feed(paper, 25, shift=1.5, rows=4000))


def test_the_paper_preset_fires_on_drift_and_keeps_every_update():
    model = fk.StreamFair(*base(), GROUPS, preset="paper", steps=10)
    feed(model, 10)
    feed(model, 6, shift=1.5, seed=1)
    assert model.alarms
    assert all(alarm.kept and alarm.chunk > 10 for alarm in model.alarms)


@pytest.mark.parametrize(
    ("preset", "updates"), [("static", 0), ("periodic", 8), ("always-ce", 40), ("always-fair", 40)]
)
def test_the_baselines_update_as_often_as_in_the_paper(preset, updates):
    model = fk.StreamFair(*base(), GROUPS, preset=preset, steps=1, batch_size=16)
    feed(model, 50, rows=40)
    assert model.updates == model.version == updates


def test_the_base_and_the_global_generator_are_never_touched():
    encoder, head = base()
    before, generator = copy.deepcopy(encoder.state_dict()), torch.get_rng_state()
    model = fk.StreamFair(encoder, head, GROUPS, steps=20).train()
    encoder.train()
    feed(model, 4, shift=1.5)
    assert model.version
    assert all(torch.equal(before[name], value) for name, value in encoder.state_dict().items())
    assert all(p.grad is None and p.requires_grad for p in encoder.parameters())
    assert torch.equal(generator, torch.get_rng_state())


def test_a_collapsing_update_is_refused_and_attempts_back_off():
    model = quick_model(objective="paper", tpr_weight=30, fpr_weight=30, learning_rate=1.0)
    feed(model, 30, shift=1.5)
    assert model.version == 0
    assert all("accuracy budget" in alarm.reason for alarm in model.alarms if alarm.trained)
    assert 2 <= model.updates <= 5


def test_an_update_that_widens_the_gap_is_refused(repaired, monkeypatch):
    monkeypatch.setattr(update, "train_within_budget", lambda *_: Residual(6))
    before = repaired(X)
    updates = repaired.updates
    feed(repaired, 12, shift=2.5, rows=300)
    assert repaired.updates > updates and "gap grew" in repaired.alarms[-1].reason
    assert torch.equal(repaired(X), before)


def out_of_memory(*_):
    raise MemoryError("no room")


def not_finite(*_):
    residual = Residual(6)
    residual.last.bias.data.fill_(torch.nan)
    return residual


@pytest.mark.parametrize(("train", "cause"), [(out_of_memory, "no room"), (not_finite, "finite")])
def test_a_failed_update_leaves_the_served_model(repaired, monkeypatch, train, cause):
    monkeypatch.setattr(update, "train_within_budget", train)
    before, version = repaired(X), repaired.version
    feed(repaired, 2, shift=1.5)
    with pytest.warns(RuntimeWarning, match=cause):
        (step,) = feed(repaired, 1, shift=4.0)
    assert step.alarm and not step.adapted and cause in step.record.reason
    assert torch.equal(repaired(X), before) and repaired.version == version


def test_rollback_restores_each_version_exactly():
    model = fk.StreamFair(*base(), GROUPS, preset="always-fair", warmup=0, steps=2, max_versions=2)
    outputs = [model(X)]
    for seed in range(4):
        feed(model, 1, seed=seed)
        outputs.append(model(X))
    assert [entry.number for entry in model.history] == [0, 3, 4]
    with pytest.raises(ValueError, match=r"one of \[0, 3, 4\]"):
        model.rollback(1)
    for version in (3, 0):
        assert model.rollback() == version
        assert torch.equal(model(X), outputs[version])
    with pytest.raises(ValueError, match="nothing to roll back"):
        model.rollback()
    feed(model, 1)
    assert model.version == 5


def test_late_labels_are_judged_on_what_was_served(repaired):
    random, frozen = np.random.default_rng(5), quick_model()
    feed(repaired, 3, shift=1.5, seed=3)
    drift_alarms = sum(
        alarm.detector not in ("tolerance", "follow-up") for alarm in repaired.alarms
    )
    x, y, groups = chunk(random, 5000, 1.5)
    served = frozen.predict(x)
    step = repaired.update(x, y, groups, served=served)
    assert step.gap == pytest.approx(fk.audit(y, served, groups).equalized_odds_gap)
    assert step.worst_group == 3
    assert drift_alarms == 0 and not (step.alarm and "cusum" in step.record.detector)


def test_chunks_of_a_few_rows_with_few_labels_are_enough():
    random, model = np.random.default_rng(0), quick_model()
    for rows in random.integers(0, 30, 300):
        x, y, groups = chunk(random, rows, 1.5)
        model.update(x, np.where(random.random(rows) < 0.3, y, -1), groups, unlabeled=-1)
    assert audit(model, 1.5).equalized_odds_gap < 0.15
    assert model.updates <= 5 and len(model.alarms) <= 7


def test_memory_is_flat_over_ten_thousand_chunks():
    limits = {"max_alarms": 4, "max_versions": 1, "window": 500}
    model = fk.StreamFair(
        torch.nn.Identity(), base()[1], GROUPS, capacity=64, steps=2, min_labels=100, **limits
    )
    chunks = [chunk(np.random.default_rng(seed), 8, 1.5) for seed in range(500)]
    sizes = []
    for _ in range(20):
        for data in chunks:
            model.update(*data)
        sizes.append(len(pickle.dumps(model)))
    # The sample is full after the first thousand; the window and the residual come and go.
    assert max(sizes[10:]) < 1.05 * max(sizes[:10]) < 100_000


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_updates_train_inside_a_servers_context(context):
    model = quick_model()
    with context():
        feed(model, 4, shift=1.5)
    assert model.version and model(X).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_it_survives_a_change_of_dtype(repaired, dtype):
    before = repaired.predict(X)
    assert (repaired.to(dtype).predict(X) == before).float().mean() > 0.98
    feed(repaired, 3, shift=1.5)
    feed(repaired, 6, shift=-1.5)
    assert repaired(X).dtype == dtype
    assert repaired.to(dtype).residual.first.weight.dtype == torch.float32
    assert audit(repaired, -1.5).equalized_odds_gap < 0.2


def test_wide_features_in_many_groups_lower_the_capacity():
    model = fk.StreamFair(torch.nn.Identity(), torch.nn.Linear(4096, 1), 4096)
    model.update(torch.zeros(100, 4096), None, np.zeros(100, int))
    assert len(model.memory.reservoir) == 5


def test_a_wide_encoder_is_repaired_through_its_leading_components():
    encoder, head = base()
    wide = torch.nn.Linear(6, 600, bias=False)
    wide.weight.data = torch.eye(6).repeat(100, 1)
    narrow = torch.nn.Linear(600, 1, bias=False)
    narrow.weight.data = head.weight.data @ wide.weight.data.T / 100
    model = fk.StreamFair(torch.nn.Sequential(encoder, wide), narrow, GROUPS, steps=40)
    feed(model, 4, shift=1.5)
    assert audit(model, 1.5).equalized_odds_gap < 0.12


def test_it_repairs_on_every_device(device):
    model = quick_model().to(device)
    feed(model, 4, shift=1.5)
    assert model(X).device.type == device.type
    assert audit(model, 1.5).equalized_odds_gap < 0.12


def test_an_overconfident_model_is_repaired_too():
    encoder, head = base()
    head.weight.data *= 15
    model = fk.StreamFair(encoder, head, GROUPS, steps=40, contrastive_weight=0.01)
    feed(model, 4, shift=1.5)
    assert audit(model, 1.5).equalized_odds_gap < 0.12
