import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import entropy, multivariate_normal
from torch import nn
from torch.utils.data import ChainDataset, Subset, TensorDataset

import fairkernels as fk
from fairkernels.faction import Faction, Penalty, Training, make_learner
from tests.faction.problems import QUICK, problem, quick_learner, small_parts, table


def accuracy(learner, x, y):
    return float((np.asarray(learner.predict(x)) == np.asarray(y)).mean())


def test_picks_train_a_better_model_than_random_rows(device):
    totals = {}
    for name in ("faction", "random"):
        totals[name] = 0
        for seed in range(3):
            x, _, groups = problem(4000, seed, width=20, bias=0)
            y = (x[:, :16].sum(1) > 0).long()
            learner = make_learner(name, 0 if name == "faction" else None, seed=seed).to(device)
            learner.fit(x[:40], y[:40], groups[:40])
            for _ in range(3):
                picked = learner.query(x[:2000], 40, groups[:2000])
                learner.teach(x[picked], y[picked], groups[picked])
            totals[name] += accuracy(learner, x[2000:], y[2000:]) / 3
    assert totals["faction"] > totals["random"] + 0.02


def test_scores_match_scipy():
    learner, (pool, _, _) = quick_learner(), problem(30)
    density, features = learner.density, learner.features(pool).double().numpy()
    means, covariances = density.means.double(), density.covariances().double()
    cells = np.array(
        [
            [multivariate_normal(means[c, s], covariances[c, s]).logpdf(features) for s in (0, 1)]
            for c in (0, 1)
        ]
    )
    probs, scores = learner.predict_proba(pool).numpy(), learner.score(pool)
    log_density = logsumexp(cells + density.priors.log().numpy()[..., None], axis=(0, 1))
    np.testing.assert_allclose(scores.log_density, log_density, atol=0.01)
    np.testing.assert_allclose(scores.gap, (probs.T * np.ptp(cells, axis=1)).sum(0), atol=0.02)
    np.testing.assert_allclose(scores.entropy, entropy(probs, axis=1), atol=1e-5)


def test_every_kind_of_input_gives_the_same_picks(tmp_path):
    x, y, groups = problem(1300)
    np.save(tmp_path / "pool.npy", x.numpy())
    pools = [x, x.double().numpy(), np.load(tmp_path / "pool.npy", mmap_mode="r"), x.tolist()]
    pools += [pd.DataFrame(x.numpy()), TensorDataset(x, y)]
    picks = [quick_learner().query(pool, 7, groups).tolist() for pool in pools]
    assert all(picked == picks[0] for picked in picks)


def test_a_dataset_is_taught_by_index_or_subset():
    x, y, groups = problem(200)
    pool, learner = TensorDataset(x, y), Faction(training=QUICK).fit(TensorDataset(x), y, groups)
    first, second = learner.query(pool, 1), learner.query(pool, 5)
    learner.teach(pool[first], y[first], groups[first])
    learner.teach(Subset(pool, second), y[second], groups[second])
    assert (learner.pending, learner.num_labels) == ([], 206)


def test_a_table_with_text_and_mixed_units():
    frame, y, groups = table(900)
    learner = Faction(penalty=Penalty(mu=0)).fit(frame[:100], y[:100], groups[:100])
    pool = frame[100:][["job", "ratio", "income"]]
    picked = learner.query(pool, 20, groups=pd.Series(groups[100:]))
    learner.teach(pool.iloc[picked], y[100:][picked], groups[100:][picked])
    assert (learner.classes, learner.pending) == (["no", "yes"], [])
    assert learner.density.groups == ["f", "m"]
    assert accuracy(learner, pool, y[100:]) > 0.85


def test_the_units_of_an_array_do_not_matter():
    x, y, groups = problem(700)
    x = x * torch.tensor([1e4, 1e-3, 1, 1e6, 1, 1]) + torch.tensor([1e6, 0, 0, 0, 50, 0])
    for model in ("mlp", "identity"):
        learner = Faction(model, penalty=Penalty(mu=0)).fit(x[:150], y[:150], groups[:150])
        assert accuracy(learner, x[150:], y[150:]) > 0.85


def test_ready_embeddings_are_scored_as_they_are():
    x, y, groups = problem(100)
    learner = Faction(nn.Identity(), training=QUICK).fit(x, y, groups)
    expected = fk.GroupDensity().fit(x, y, groups).score(x, learner.predict_proba(x))
    torch.testing.assert_close(learner.score(x)[:2], tuple(expected))


def test_a_numeric_frame_is_read_by_column_name():
    x, y, groups = problem(60)
    frame = pd.DataFrame(x.numpy(), columns=list("abcdef"))
    learner = Faction("identity", training=QUICK).fit(frame, y, groups)
    torch.testing.assert_close(learner.features(frame[list("fedcba")]), x)
    with pytest.raises(ValueError, match=r"\['c'\] are missing"):
        learner.predict(frame.drop(columns="c"))


@pytest.mark.parametrize("outputs", [1, 2, None])
def test_own_encoder_with_any_head(outputs):
    x, y, groups = problem(400)
    encoder, head = small_parts(outputs or 2)
    settings = {"penalty": Penalty(mu=0), "training": Training(learning_rate=0.03)}
    learner = Faction(encoder, outputs and head, **settings).fit(
        x[:150], 2 * y[:150] - 1, groups[:150]
    )
    assert accuracy(learner, x[150:], 2 * y[150:] - 1) > 0.85
    torch.testing.assert_close(learner.features(x), encoder(x))
    torch.testing.assert_close(learner(x).softmax(1), learner.predict_proba(x))


def test_a_frozen_encoder_stays_bit_identical():
    encoder, head = small_parts()
    before = copy.deepcopy(encoder.requires_grad_(False).state_dict())
    quick_learner(encoder=encoder, head=head)
    torch.testing.assert_close(encoder.state_dict(), before, rtol=0, atol=0)


def test_token_ids_reach_the_encoder_as_integers():
    tokens = torch.randint(9, (80, 4), generator=torch.Generator().manual_seed(0))
    learner = Faction(nn.EmbeddingBag(9, 5), training=QUICK)
    learner.fit(tokens, tokens[:, 0] > 4, tokens[:, 1] % 2)
    picked = learner.query(tokens, 5, tokens[:, 1] % 2)
    learner.teach(tokens[picked], tokens[picked, 0] > 4, tokens[picked, 1] % 2)
    assert learner.predict(tokens).dtype == torch.bool


def test_new_classes_and_groups_may_arrive():
    x, y, groups = problem(900, num_classes=3, num_groups=3, bias=0.3)
    early = ((y > 0) & (groups > 0)).nonzero()[:60, 0]
    learner = Faction(penalty=Penalty(mu=0)).fit(x[early], y[early], groups[early])
    learner.teach(x[:200], y[:200], groups[:200])
    assert learner.classes == learner.density.groups == [0, 1, 2]
    assert accuracy(learner, x[200:], y[200:]) > 0.8


def test_no_groups_or_several_columns_of_them():
    x, y, groups = problem(200)
    assert not Faction(training=QUICK).fit(x, y).score(x).gap.any()
    columns = pd.DataFrame({"sex": groups, "age": np.where(x[:, 2] > 0, "old", "young")})
    learner = Faction(training=QUICK).fit(x, y, columns).set_budget(1, 1)
    assert learner.density.groups == [(0, "old"), (0, "young"), (1, "old"), (1, "young")]
    assert learner.offer(x[0], (0, "old"))


def test_a_class_may_be_named_before_it_has_a_label():
    x, _, groups = problem(50)
    learner = Faction(training=QUICK).fit(x, ["a"] * 50, groups, classes=["b", "a"])
    assert learner.predict_proba(x).shape == (50, 2)
    assert len(learner.query(x, 5)) == 5


def test_a_run_depends_on_its_seed_alone():
    x, _, groups = problem(200)

    def run(seed, global_seed):
        encoder, _ = small_parts()
        before = torch.manual_seed(global_seed).get_state()
        learner = quick_learner(encoder=encoder, seed=seed)
        learner.query(x, 5, groups)
        assert torch.equal(torch.get_rng_state(), before)
        return learner.predict_proba(x)

    assert torch.equal(run(0, 1), run(0, 2))
    assert not torch.equal(run(0, 1), run(1, 1))


def test_training_works_where_the_caller_turned_gradients_off():
    x = problem(20)[0]
    with torch.no_grad():
        learner = quick_learner()
    assert torch.equal(learner.predict_proba(x), quick_learner().predict_proba(x))


def test_pickling_and_casting(device):
    learner, (x, y, groups) = quick_learner(), problem(100)
    expected = learner.score(x)
    twin = pickle.loads(pickle.dumps(learner))
    assert torch.equal(twin.query(x, 9), learner.query(x, 9))
    twin.to(device, torch.float64)
    assert twin.features(x).dtype == torch.float64
    torch.testing.assert_close(twin.score(x).gap.float().cpu(), expected.gap, atol=0.05, rtol=1e-3)
    assert twin.teach(x, y, groups).num_labels == 160
    assert json.loads(json.dumps(twin.settings())) == learner.settings()


X, Y, GROUPS = problem(20)
WITH_NAN = X.clone().index_put_((torch.tensor(7), torch.tensor(2)), torch.tensor(float("nan")))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.query(WITH_NAN, 3), "pool: .* NaN or inf in row 7"),
        (lambda f: f.query(X[:, :4], 3), r"pool: expected rows of shape \(6,\), got \(4,\)"),
        (lambda f: f.query(X[0], 3), r"pool: expected shape \(rows, ...\)"),
        (lambda f: f.query(X, -1), "n: .* got -1"),
        (lambda f: f.query(X, 3, GROUPS[:5]), "groups: .* 20 rows, got 5"),
        (lambda f: f.query(X, 3, ids=[1] * 20), "ids: .* got 1 twice"),
        (lambda f: f.query(X, 3, ids=[None, *range(19)]), "ids: .* row 0 is missing"),
        (lambda f: f.query(X, 3, exclude=[20]), "exclude"),
        (lambda f: f.query(ChainDataset([]), 3), "IterableDataset"),
        (lambda f: f.teach(WITH_NAN, Y, GROUPS), "x: .* row 7"),
        (lambda f: f.teach(X, Y[:3], GROUPS), "y: .* 20 rows, got 3"),
        (lambda f: f.teach(X, X[:, 0], GROUPS), "y: expected one column of class labels"),
        (lambda f: f.teach(X, Y.numpy().astype(str), GROUPS), "y: .* got '0'"),
        (lambda f: f.teach(X, Y), "groups: .* got None"),
        (lambda f: f.teach(X, Y, [0, None] * 10), "groups: .* row 1 is missing"),
        (lambda f: f.fit(X, Y * 0, GROUPS), "y: .* at least two classes"),
        (lambda f: f.fit(X[:0], Y[:0], GROUPS[:0]), "x: expected at least one row"),
        (lambda f: f.offer(X[0]), "set_budget"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    learner = quick_learner()
    before = learner.predict_proba(X)
    with pytest.raises((ValueError, TypeError), match=message):
        call(learner)
    assert (learner.pending, learner.num_labels, learner.classes) == ([], 60, [0, 1])
    assert torch.equal(learner.predict_proba(X), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Faction().predict(X), "call fit"),
        (lambda: Faction("vit"), "encoder: expected one of mlp"),
        (lambda: Faction(preset="best"), "preset"),
        (lambda: Faction(strategy="entropy"), "strategy"),
        (lambda: Faction(penalty=0.7), "penalty"),
        (lambda: Penalty(mu=-1), "mu"),
        (lambda: Training(batch_size=0), "batch_size"),
        (lambda: make_learner("random", 3), "no parameter"),
        (lambda: Faction(*small_parts(3)).fit(X, Y, GROUPS), "head: .* 2 classes, got 3"),
        (lambda: Faction(*small_parts()).fit(X, Y, GROUPS).teach(X, Y + 1, GROUPS), "got 2"),
    ],
)
def test_bad_settings_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
