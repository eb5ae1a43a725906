import pytest
import torch

from fairkernels.faction import Faction, strategies
from tests.faction.problems import QUICK, problem, quick_learner, table

X, Y, GROUPS = problem(300)


def decisions(learner):
    return torch.tensor([learner.offer(row, group) for row, group in zip(X, GROUPS, strict=True)])


@pytest.mark.parametrize("kind", ["UncertainFairDensity", "FairDensity", "Random", "DDU"])
def test_the_budget_is_spread_over_the_rows(kind):
    learner = quick_learner(encoder="identity", strategy=getattr(strategies, kind)())
    asked = decisions(learner.set_budget(40, rows=300))
    assert asked.sum() == 40
    assert 12 <= asked[:150].sum() <= 28
    assert learner.pending == asked.nonzero()[:, 0].tolist()
    assert learner.teach(X[asked], Y[asked], GROUPS[asked]).pending == []


def test_the_default_asks_for_uncertain_rows():
    learner = quick_learner().set_budget(30, rows=300)
    entropy = learner.score(X).entropy
    assert entropy[decisions(learner)].median() > entropy.quantile(0.85)


@pytest.mark.parametrize("strategy", [None, strategies.FairDensity()])
def test_a_stream_of_unknown_length_stops_at_the_budget(strategy):
    assert decisions(quick_learner(encoder="identity", strategy=strategy).set_budget(7)).sum() == 7


def test_a_table_row_is_asked_for_once():
    frame, y, groups = table(60)
    learner = Faction(training=QUICK).fit(frame, y, groups).set_budget(4, rows=4)
    assert learner.offer(frame.iloc[0], "f", id="a")
    assert not learner.offer(frame.iloc[0], "f", id="a")
    assert learner.offer(frame.iloc[1].to_dict(), id="b")
    assert learner.pending == ["a", "b"]


def test_what_cannot_be_offered():
    with pytest.raises(TypeError, match="FALCUR needs a whole pool"):
        quick_learner(strategy=strategies.FALCUR()).set_budget(3)
    with pytest.raises(ValueError, match="row: expected one row"):
        quick_learner().set_budget(3).offer(X[:2])
