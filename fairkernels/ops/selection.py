"""The private CPU ops that choose rows from a pool. See csrc/cpu/selection.h."""

import torch

from fairkernels.ops import library  # noqa: F401  (it loads the kernels)

density_keys = torch.ops.fairkernels._density_keys.default
uniform_draws = torch.ops.fairkernels._uniforms.default
first_entries = torch.ops.fairkernels._walk.default
