import pytest
import torch

from fairkernels.faction import Faction, Penalty
from fairkernels.faction.parity import SAMPLE_ROWS, TOP_UP_ROWS, Population
from fairkernels.faction.rows import Rows
from tests.faction.problems import problem, selection_gap

PROBS = torch.tensor([0.9, 0.7, 0.2, 0.6, 0.1, 0.2])
LOGITS = torch.stack([1 - PROBS, PROBS], 1).log()
LABELS = torch.tensor([1, 1, 0, 1, 0, 0])


@pytest.mark.parametrize("groups", [[0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0]])
@pytest.mark.parametrize(
    ("notion", "epsilon", "gap"), [("ddp", 0.1, 0.3), ("deo", 0.1, 0.2), ("ddp", 0.5, 0.5)]
)
def test_the_hinge_by_hand_in_both_directions(groups, notion, epsilon, gap):
    loss = Penalty(0.7, epsilon, notion, "labelled").hinge(LOGITS, LABELS, torch.tensor(groups), 2)
    assert float(loss) == pytest.approx(0.7 * (gap - epsilon), abs=1e-6)


def run(rounds=4, known=True, num_classes=2, num_groups=2, **settings):
    x, y, groups = problem(9000, num_classes=num_classes, num_groups=num_groups)
    learner = Faction(**settings).fit(x[:100], y[:100], groups[:100])
    for _ in range(rounds):
        picked = learner.query(x[:4000], 50, groups[:4000] if known else None)
        learner.teach(x[picked], y[picked], groups[picked])
    return learner.predict(x[4000:]), y[4000:], groups[4000:]


@pytest.mark.parametrize("known", [True, False])
def test_the_default_reaches_parity_on_new_rows_and_stays_useful(known):
    predictions, y, groups = run(known=known)
    assert selection_gap(y, groups) > 0.25
    assert selection_gap(predictions, groups) < 0.05
    assert (predictions == y).float().mean() > 0.8


def test_epsilon_is_the_gap_that_is_left():
    predictions, _, groups = run(penalty=Penalty(epsilon=0.15))
    assert selection_gap(predictions, groups) == pytest.approx(0.15, abs=0.05)


def test_a_small_mu_buys_only_a_little_parity():
    predictions, _, groups = run(penalty=Penalty(mu=0.01))
    assert selection_gap(predictions, groups) > 0.2


def test_parity_for_every_class_and_group():
    predictions, y, groups = run(num_classes=3, num_groups=3, penalty=Penalty(mu=2))
    assert selection_gap(y, groups, 0) > 0.4
    assert max(selection_gap(predictions, groups, label) for label in range(3)) < 0.12


def test_fit_can_start_from_a_pool():
    x, y, groups = problem(6000)
    matched = torch.cat(
        [((y == c) & (groups == g)).nonzero()[:40, 0] for c in (0, 1) for g in (0, 1)]
    )
    labelled = x[matched], y[matched], groups[matched]
    assert selection_gap(Faction().fit(*labelled).predict(x), groups) > 0.15
    assert (
        selection_gap(Faction().fit(*labelled, pool=x, pool_groups=groups).predict(x), groups)
        < 0.05
    )


@pytest.mark.parametrize("notion", ["ddp", "deo"])
def test_the_papers_loss_lowers_its_gap(notion):
    x, y, groups = problem(3000)
    y = torch.where(problem(3000, seed=1)[0][:, 0] > 0.5, groups, y)
    gaps = []
    for mu in (0, 2):
        learner = Faction(preset="paper", penalty=Penalty(mu, 0.01, notion, "labelled"))
        predictions = learner.fit(x[:400], y[:400], groups[:400]).predict(x)
        counted = y == 1 if notion == "deo" else y >= 0
        gaps.append(selection_gap(predictions[counted], groups[counted]))
    assert gaps[1] < gaps[0] / 2


def test_the_population_is_the_latest_pool_topped_up_with_earlier_rows():
    population, generator = Population(), torch.Generator().manual_seed(0)
    ids = torch.arange(40_000)

    def sample_after(start, stop):
        population.add(Rows.of(ids[:, None])[start:stop], ids % 3, generator)
        inputs, groups = population.sample()
        assert torch.equal(inputs[:, 0] % 3, groups)
        return inputs[:, 0].sort().values

    assert len(sample_after(0, 30_000).unique()) == SAMPLE_ROWS
    assert torch.equal(sample_after(30_000, 35_000), ids[30_000:35_000])
    sample = sample_after(35_000, 35_010)
    assert (len(sample), sample[0] >= 30_000) == (TOP_UP_ROWS, True)
    assert torch.equal(sample[-10:], ids[35_000:35_010])
