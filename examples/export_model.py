"""Export a model that ends in the fused score, save it, and run it on another row count."""

import io

import torch
from torch import Tensor, nn

import fairkernels as fk


class Scorer(nn.Module):
    def __init__(self, x: Tensor, y: Tensor, groups: Tensor) -> None:
        super().__init__()
        self.encoder, self.head = nn.Linear(20, 32), nn.Linear(32, 2)
        self.density = fk.GroupDensity().fit(self.encoder(x), y, groups)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(x)
        log_density, gap = self.density.score(features, self.head(features).softmax(1))
        return log_density, gap


torch.manual_seed(0)
x = torch.randn(200, 20)
model = Scorer(x, torch.randint(2, (200,)), torch.randint(3, (200,)))

file = io.BytesIO()
program = torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}])
torch.export.save(program, file)
file.seek(0)
loaded = torch.export.load(file).module()  # needs `import fairkernels`, which registers the op

pool = torch.randn(1001, 20)
torch.testing.assert_close(loaded(pool), model(pool))
print("the exported model gives the same scores")
