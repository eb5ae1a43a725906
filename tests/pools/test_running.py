from pathlib import Path

import pytest
import torch

import fairkernels as fk
from fairkernels.density.model import Scores
from fairkernels.density.running import RunningSelector
from fairkernels.density.selection import query_weights
from tests.pools.problems import rows

FIXTURE = Path(__file__).parents[1] / "fixtures" / "running-selector-v1.safetensors"
TERMS = rows(1500).T[:2] * torch.linspace(1, 4, 1500)


def between(start, stop):
    return Scores(*TERMS[:, start:stop].clone())


@pytest.mark.parametrize("domain", ["log", "density"])
def test_each_weight_is_the_batch_weight_among_the_rows_so_far(domain):
    options = {"gap_weight": 0.7, "domain": domain}
    expected = [query_weights(between(0, stop), **options)[-1] for stop in range(1, 201)]
    weights = RunningSelector(**options).observe(between(0, 200))
    torch.testing.assert_close(weights, torch.stack(expected), rtol=0, atol=1e-9)


def test_rows_are_accepted_at_alpha_times_their_weight():
    weights = RunningSelector().observe(between(0, 1500))
    accepted = RunningSelector(alpha=0.5).offer(between(0, 1500))
    for half in (weights > 0.5, weights <= 0.5):
        chances = weights[half] / 2
        spread = (chances * (1 - chances)).sum().sqrt()
        assert abs(accepted[half].sum() - chances.sum()) < 4 * spread


def test_a_saved_selector_carries_on_as_if_never_stopped(tmp_path):
    selector = RunningSelector(seed=3)
    early = [selector.offer(between(row, row + 1)) for row in range(700)]
    selector.save(tmp_path / "selector.fk")
    late = fk.load(tmp_path / "selector.fk").offer(between(700, 1500))
    assert torch.equal(torch.cat([*early, late]), RunningSelector(seed=3).offer(between(0, 1500)))
    assert (tmp_path / "selector.fk").stat().st_size < 4000


def test_a_version_1_file_loads():
    """The file holds RunningSelector(seed=3, alpha=0.5) after these three rows."""
    fresh = RunningSelector(seed=3, alpha=0.5)
    fresh.offer(Scores(torch.tensor([-1.0, -4.0, 2.0]), torch.tensor([0.5, 3.0, 1.0])))
    assert torch.equal(fk.load(FIXTURE).offer(between(0, 200)), fresh.offer(between(0, 200)))


def test_a_bad_row_is_named_and_changes_nothing():
    selector, batch = RunningSelector(), between(5, 10)
    selector.offer(between(0, 5))
    batch.gap[2] = torch.nan
    with pytest.raises(ValueError, match="row 7 "):
        selector.offer(batch)
    assert selector.num_rows == 5
