"""Train with the equalized-odds penalty inside one compiled graph."""

import torch
from torch import Tensor, nn

import fairkernels as fk

torch.manual_seed(0)
groups = torch.randint(2, (4096,))
y = (torch.rand(4096) < 0.25 + 0.5 * groups).long()
x = torch.stack([y + torch.randn(4096), groups.float()], 1)


@torch.compile(fullgraph=True)
def loss(logits: Tensor, weight: Tensor) -> Tensor:
    fit = nn.functional.binary_cross_entropy_with_logits(logits, y.float())
    return fit + weight * fk.equalized_odds_penalty(logits, y, groups, num_groups=2)


def gap_after_training(weight: float) -> float:
    model = nn.Linear(2, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(300):
        optimizer.zero_grad()
        loss(model(x)[:, 0], torch.tensor(weight)).backward()
        optimizer.step()
    return fk.audit(y, model(x)[:, 0] > 0, groups).equalized_odds_gap


plain, fair = gap_after_training(0.0), gap_after_training(1.0)
print(f"gap without the penalty {plain:.3f}, with it {fair:.3f}")
assert fair < plain / 4
