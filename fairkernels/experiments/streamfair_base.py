"""The three-layer MLP that the replays train once and then freeze."""

import math

import torch
from torch import Tensor, nn

_HIDDEN = 128
_EPOCHS = 8
_BATCH = 256
_MIN_STEPS = 200
_MAX_STEPS = 6000


def train_base(inputs: Tensor, labels: Tensor, seed: int) -> tuple[nn.Module, nn.Module]:
    """An encoder of two hidden layers, and a linear head that gives one logit."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        encoder = nn.Sequential(
            nn.Linear(inputs.shape[1], _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU()
        )
        head = nn.Linear(_HIDDEN, 1)
        optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], fused=True)
        per_epoch = math.ceil(len(inputs) / _BATCH)
        steps = min(max(_EPOCHS * per_epoch, _MIN_STEPS), _MAX_STEPS)
        for _ in range(math.ceil(steps / per_epoch)):
            for batch in torch.randperm(len(inputs)).split(_BATCH):
                logits = head(encoder(inputs[batch]))[:, 0]
                loss = nn.functional.binary_cross_entropy_with_logits(logits, labels[batch].float())
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
    return encoder.eval(), head.eval()
