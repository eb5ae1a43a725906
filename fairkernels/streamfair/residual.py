"""The small network that corrects the frozen model's logit."""

import torch
from torch import Tensor, nn


class Residual(nn.Module):
    """A two-layer MLP with LayerNorm. Its last layer starts at zero, so it starts as no change."""

    def __init__(self, width: int, hidden: int = 32, seed: int = 0) -> None:
        super().__init__()
        self.first: nn.Linear = nn.utils.skip_init(nn.Linear, width, hidden, dtype=torch.float32)
        self.norm = nn.LayerNorm(hidden, dtype=torch.float32)
        self.last: nn.Linear = nn.utils.skip_init(nn.Linear, hidden, 1, dtype=torch.float32)
        generator = torch.Generator().manual_seed(seed)
        for parameter in self.first.parameters():
            nn.init.uniform_(parameter, -(width**-0.5), width**-0.5, generator)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> "Residual":
        hidden, width = weights["first.weight"].shape
        residual = cls(width, hidden)
        residual.load_state_dict(weights)
        return residual

    def embed(self, features: Tensor) -> Tensor:
        """The hidden layer, on which the contrastive term acts."""
        return self.norm(self.first(features.to(self.first.weight.dtype))).relu_()

    def correct(self, hidden: Tensor) -> Tensor:
        return hidden @ self.last.weight[0] + self.last.bias

    def forward(self, features: Tensor) -> Tensor:
        """What to add to each row's logit."""
        return self.correct(self.embed(features))
