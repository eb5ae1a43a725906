import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import fairkernels as fk
from tests.streamfair.streams import GROUPS, audit, base, chunk, quick_model

X, Y, G = chunk(np.random.default_rng(0), 900, 1.5)
SOME = np.arange(900) % 3 > 0


def expected_gap(known=slice(None)):
    return fk.audit(Y[known], (X[:, 0] > 0)[known], G[known]).equalized_odds_gap


@pytest.mark.parametrize(
    "y", [2 * Y - 1, Y.astype(bool), Y.tolist(), pd.Series(np.array(["no", "yes"])[Y]), Y + 1.0]
)
def test_any_two_labels_are_two_classes(y):
    model = quick_model(trigger="never")
    assert model.update(pd.DataFrame(X.numpy()), y, G).gap == pytest.approx(expected_gap())
    assert model.monitor.rows == 900


@pytest.mark.parametrize(
    ("y", "marker"),
    [
        (np.where(SOME, Y, -1), -1),
        (np.where(SOME, Y, np.nan), None),
        (np.where(SOME, Y, None).tolist(), None),
        (pd.Series(Y, dtype="Int64").where(SOME), None),
    ],
)
def test_unlabelled_rows_are_left_out(y, marker):
    step = quick_model(trigger="never").update(X, y, G, unlabeled=marker)
    assert step.gap == pytest.approx(expected_gap(SOME))
    assert len(step.predictions) == 900


def test_a_chunk_without_labels_measures_nothing():
    step = quick_model().update(X, None, G)
    assert np.isnan(step.gap) and step.worst_group is None and not step.alarm


def test_the_positive_label_holds_across_chunks():
    model = quick_model(pos_label="approved")
    model.update(X[:2], ["denied"] * 2, G[:2])
    model.update(X[:3], ["approved"] * 3, G[:3])
    assert model.monitor.rates.counts.sum(0).tolist() == [2, 3, 0]


def test_a_late_class_cannot_silently_change_the_positive_one():
    model = quick_model()
    model.update(X[:2], [1, 1], G[:2])
    with pytest.raises(ValueError, match="pos_label="):
        model.update(X[:2], [1, 2], G[:2])


def test_named_columns_may_grow_and_change_order():
    model = quick_model(None, buckets={"age": [40]})
    frame = pd.DataFrame({"sex": np.array(["f", "m"])[G % 2], "age": 25 + 30 * (G // 2)})
    model.update(X[G < 2], Y[G < 2], frame[G < 2])
    step = model.update(X, Y, frame[["age", "sex"]])
    assert step.worst_group == step.record.group == "sex=m, age>=40"
    assert step.adapted and audit(model, 1.5).equalized_odds_gap < 0.2


def test_named_groups_work_beside_num_groups():
    step = quick_model(trigger="never").update(X, Y, np.array(list("abcd"))[G])
    assert step.worst_group == "d"


def test_a_table_encoder_reads_frames():
    frame = pd.DataFrame({"score": X[:, 0], "kind": np.array(list("abcd"))[G]})
    encoder, head = fk.TableEncoder().fit(frame), nn.Linear(5, 2)
    model = fk.StreamFair(nn.Identity(), head, table_encoder=encoder)
    assert torch.equal(model.predict(frame), head(encoder.transform(frame)).argmax(1))


BAD_X = X.clone().index_fill(0, torch.tensor(4), torch.nan)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": BAD_X}, "row 4"),
        ({"y": Y[:-1]}, "y: expected 900 rows"),
        ({"y": np.where(SOME, Y, -1)}, "unlabeled="),
        ({"y": 2 * Y - 1}, "unlabeled="),
        ({"groups": G - 1}, "got -1"),
        ({"groups": G + 1}, "got 4"),
        ({"groups": G + 0.5}, r"got \d\.5 in row 0"),
        ({"groups": np.where(SOME, G, None)}, "got nan in row 0"),
        ({"served": X[:, 0]}, "served"),
        ({"served": Y[:5]}, "served"),
    ],
)
def test_a_bad_chunk_is_refused_and_leaves_no_trace(arguments, message):
    model = quick_model(trigger="never")
    model.update(X, Y, G)
    before = pickle.dumps([model.coding, model.memory, model.monitor, model.chunks])
    with pytest.raises(ValueError, match=message):
        model.update(**({"x": X, "y": Y, "groups": G} | arguments))
    assert pickle.dumps([model.coding, model.memory, model.monitor, model.chunks]) == before


def test_too_many_intersections_are_refused_and_forgotten():
    model = quick_model(None)
    with pytest.raises(ValueError, match="limit is 4,096"):
        model.update(torch.zeros(5000, 6), None, np.arange(5000))
    assert model.update(X, Y, G).worst_group == "3"
    assert model.coding.num_groups == GROUPS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "fast"}, "preset"),
        ({"tolerance": 10}, "tolerance"),
        ({"steps": 0}, "steps"),
        ({"steps": 2.5}, "integer"),
        ({"horizon": 5}, "horizon"),
        ({"tolerence": 0.1}, "unknown setting"),
        ({"num_groups": 10**9}, "limit"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fk.StreamFair(*base(), **options)


def test_a_head_with_many_classes_is_refused():
    with pytest.raises(ValueError, match="one logit"):
        fk.StreamFair(nn.Identity(), nn.Linear(6, 3)).predict(X)


def test_a_frame_with_other_columns_is_refused_even_after_loading(tmp_path):
    model = fk.StreamFair(torch.nn.Identity(), torch.nn.Linear(2, 1))
    frame = pd.DataFrame({"age": [30.0], "hours": [40.0]})
    logits = model(frame)
    model.save(tmp_path / "model.fk")
    for one in (model, fk.load(tmp_path / "model.fk")):
        for other in (frame[["hours", "age"]], frame.rename(columns={"age": "pay"})):
            with pytest.raises(ValueError, match="columns of the first frame"):
                one.predict(other)
        assert one(frame).equal(logits) and one(frame.to_numpy()).equal(logits)


def test_settings_may_be_numpy_numbers():
    settings = {"window": np.int64(500), "tolerance": np.float32(0.25)}
    model = fk.StreamFair(torch.nn.Identity(), torch.nn.Linear(2, 1), **settings)
    assert (model.settings.window, model.settings.tolerance) == (500, 0.25)
