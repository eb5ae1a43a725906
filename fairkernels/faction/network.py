"""An encoder and a head as one classifier."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fairkernels.faction.rows import Rows


def draw_seed(generator: torch.Generator) -> int:
    return int(torch.randint(2**31 - 1, (), generator=generator))


@contextmanager
def seeded(generator: torch.Generator, device: torch.device) -> Iterator[None]:
    """Makes initialisation and dropout follow `generator`, then restores the global state."""
    seed = draw_seed(generator)
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        torch.default_generator.manual_seed(seed)
        if accelerators:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


class Network(nn.Module):
    def __init__(self, encoder: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head

    def placed(self, inputs: Tensor) -> Tensor:
        """`inputs` on this network's device and, unless they are token ids, in its dtype."""
        weight = next(self.parameters(), inputs)
        return inputs.to(weight.device, weight.dtype if inputs.is_floating_point() else None)

    def forward(self, inputs: Tensor) -> Tensor:
        """One logit a class. A head that gives a single logit means it for the second of two."""
        return self._logits(self.encoder(self.placed(inputs)))

    def _logits(self, encoded: Tensor) -> Tensor:
        logits: Tensor = self.head(encoded)
        logits = logits.flatten(1) if logits.ndim > 1 else logits[:, None]
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits

    @torch.no_grad()
    def map(self, rows: Rows, function: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """`function(features, probabilities)` of each chunk of rows, joined, in evaluation mode."""
        self.eval()
        # Some heads start with an in-place activation, which would overwrite the features.
        in_place = any(getattr(layer, "inplace", False) for layer in self.head.modules())
        results = []
        for inputs in rows.chunks():
            encoded = self.encoder(self.placed(inputs))
            probs = self._logits(encoded.clone() if in_place else encoded).softmax(1)
            results.append(function(encoded.flatten(1), probs))
        return torch.cat(results)

    def features(self, rows: Rows) -> Tensor:
        return self.map(rows, lambda features, _: features)

    def probs(self, rows: Rows) -> Tensor:
        return self.map(rows, lambda _, probs: probs)
