import numpy as np
import pytest
import torch

from fairkernels.faction import Faction
from tests.faction.problems import QUICK, problem, quick_learner

X, Y, GROUPS = problem(40)
NAMES = np.array([f"{row:04}" for row in range(40)])


@pytest.mark.parametrize("ids", [None, NAMES, torch.arange(500, 540)])
def test_labels_come_back_late_and_in_part(ids):
    learner = quick_learner()
    first, second = (learner.query(X, 15, ids=ids).tolist() for _ in range(2))
    names = list(range(40)) if ids is None else ids.tolist()
    assert learner.pending == [names[row] for row in first + second]
    back = second[:4] + first[:2]
    labels = [None, *Y[back[1:]].tolist()]
    learner.teach(X[back], labels, GROUPS[back], ids=None if ids is None else ids[back])
    assert learner.pending == [names[row] for row in first + second if row not in back[1:]]
    assert learner.num_labels == 65
    assert sorted(first + second + learner.query(X, 15, ids=ids).tolist()) == list(range(40))
    assert len(learner.query(X, 15, ids=ids)) == 0


def test_ids_may_be_given_on_one_side_only():
    learner = quick_learner()
    named, unnamed = learner.query(X, 10, ids=NAMES), learner.query(X, 10)
    learner.teach(X[named], Y[named], GROUPS[named])
    learner.teach(X[unnamed], Y[unnamed], GROUPS[unnamed], ids=NAMES[unnamed])
    assert learner.pending == []
    rest = learner.query(X, 40, ids=NAMES)
    assert sorted(torch.cat([named, unnamed, rest]).tolist()) == list(range(40))


def test_without_ids_a_row_is_known_wherever_it_moves():
    learner = quick_learner()
    asked = learner.query(X, 10).tolist()
    again = 39 - learner.query(X.flip(0), 40)
    assert sorted(asked + again.tolist()) == list(range(40))
    assert len(learner.query(X + 1, 40)) == 40


def test_identical_rows_are_asked_for_once_each():
    learner, pool = quick_learner(), torch.ones(100, 6)
    first = learner.query(pool, 30, exclude=range(20)).tolist()
    second = learner.query(pool, 100).tolist()
    assert sorted(first + second) == list(range(100))


def test_labelled_ids_are_not_asked_for():
    learner = Faction(training=QUICK).fit(X[:20], Y[:20], GROUPS[:20], ids=NAMES[:20])
    learner.teach(X[20:25], Y[20:25], GROUPS[20:25], ids=NAMES[20:25])
    assert learner.seen(NAMES).tolist() == [True] * 25 + [False] * 15
    assert sorted(learner.query(X, 40, ids=NAMES).tolist()) == list(range(25, 40))


def test_a_second_label_corrects_the_first():
    learner = Faction(training=QUICK).fit(X, Y, GROUPS, ids=NAMES)
    row = int(Y.argmax())
    learner.teach(X[[row]], [0], GROUPS[[row]], ids=NAMES[[row]])
    assert learner.density.counts.sum(1).tolist() == [41 - Y.sum(), Y.sum() - 1]
    with pytest.raises(ValueError, match="'0000' already names a labelled row"):
        learner.teach(X[1:2], Y[1:2], GROUPS[1:2], ids=NAMES[:1])


def test_the_learner_keeps_its_own_copy_of_the_rows():
    x = X.clone()
    learner, twin = (Faction(training=QUICK).fit(rows, Y, GROUPS) for rows in (x, X))
    x.zero_()
    assert torch.equal(learner.density.means, twin.density.means)
