from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist

import fairkernels as fk
from tests.ranks import run_ranks

ROWS = 600
SHARDS = {2: [slice(0, 100), slice(100, ROWS)], 3: [slice(0, 250), slice(0, 0), slice(250, ROWS)]}


def data():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(ROWS, 3, generator=generator, dtype=torch.float64)
    # Sorted, so that the first shard sees one class only.
    y = (torch.rand(ROWS, generator=generator) < 0.5).long().sort(descending=True).values
    groups = torch.randint(4, (ROWS,), generator=generator) + (torch.arange(ROWS) > 400)
    return x, y, groups, torch.rand(ROWS, generator=generator)


def results(rows, process_group):
    x, y, groups, weights = (column[rows] for column in data())
    model = torch.nn.Linear(3, 1, bias=False, dtype=torch.float64)
    model.weight.data = torch.tensor([[0.5, -1.0, 2.0]], dtype=torch.float64)
    network = model if process_group is None else torch.nn.parallel.DistributedDataParallel(model)
    shared = {"groups": groups, "num_groups": 5, "process_group": process_group}
    found = []
    for penalty in (
        partial(
            fk.equalized_odds_penalty, y=2 * y - 1, form="squared", weights=weights, damping=30
        ),
        partial(fk.equal_opportunity_penalty, y=y),
        fk.demographic_parity_penalty,
        lambda logits, **options: fk.soft_rates(logits, y, **options).fpr.square().sum(),
    ):
        model.zero_grad()
        value = penalty(network(x), **shared)
        value.backward()
        found.append([value.item(), *model.weight.grad[0].tolist()])
    spell = np.array(["no", "yes"])
    decisions = y | (x[:, 0] > 1)
    report = fk.audit(
        spell[y.numpy()],
        spell[decisions.numpy()],
        {"group": -groups},
        sample_weight=weights,
        process_group=process_group,
    )
    return found, report.by_group.reset_index().to_numpy(), report.noise_floor


class RatesOfOneHead(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.unused = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)

    def forward(self, x):
        return fk.soft_rates(self.used(x), [1], [0], 1)


def one_rank(rank, world_size):
    world = dist.group.WORLD
    messages = []
    ids = [0, 9 if rank == 0 else 1]
    for bad_on_rank_0 in (
        lambda: fk.equalized_odds_penalty([0.0, 1.0], [0, 1], ids, 2, process_group=world),
        lambda: fk.audit([0, 1], ids, ids, process_group=world),
    ):
        with pytest.raises(ValueError) as error:
            bad_on_rank_0()
        messages.append(str(error.value))
    logits = torch.tensor([0.0, 1.0], requires_grad=True)
    penalty = fk.demographic_parity_penalty(logits, [0, 1], 2, process_group=world)
    with pytest.raises(NotImplementedError, match="no second gradient"):
        torch.autograd.grad(penalty, logits, create_graph=True)
    model = torch.nn.parallel.DistributedDataParallel(RatesOfOneHead(), find_unused_parameters=True)
    tpr = model(torch.zeros(1, 1)).tpr
    tpr.sum().backward()
    assert model.module.used.bias.grad.item() == pytest.approx((tpr * (1 - tpr)).item(), rel=1e-5)
    return results(SHARDS[world_size][rank], world), messages


@pytest.mark.parametrize("world_size", [2, 3])
def test_ranks_get_what_one_process_gets_and_fail_together(world_size):
    expected = results(slice(None), None)
    for rank, (found, messages) in enumerate(run_ranks(one_rank, world_size)):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
        assert ("got 9 in row 1" if rank == 0 else "another rank") in messages[0]
        assert messages[1].startswith("rank 0: y_true and y_pred")
