"""Choose rows to label with the features of your own model."""

import torch
from torch import nn

import fairkernels as fk

torch.manual_seed(0)
encoder, head = nn.Sequential(nn.Linear(20, 64), nn.GELU()), nn.Linear(64, 2)
x, groups = torch.randn(300, 20), torch.randint(2, (300,))
y = (x[:, 0] > 0).long()
pool = torch.randn(50_000, 20)
pool[:100] += 3  # rows unlike any that are labelled

with torch.no_grad():
    density = fk.GroupDensity().fit(encoder(x), y, groups)
    features = encoder(pool)
    picked = fk.select(density, features, head(features).softmax(1), n=50, seed=0)

unfamiliar = int((picked < 100).sum())
print(f"{unfamiliar} of the 50 picks are among the 100 unfamiliar rows")
assert unfamiliar >= 45
