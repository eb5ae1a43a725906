"""The ops behind torch.ops.fairkernels, each with a plain-torch reference."""

from fairkernels.ops import reference
from fairkernels.ops.cells import DENSITY_DOMAIN, LOG_DOMAIN, TRIANGULAR, Cells
from fairkernels.ops.density import fair_score, gaussian_log_density
from fairkernels.ops.library import BuildInfo, build_info, use_instruction_set
from fairkernels.ops.rates import soft_rates

__all__ = [
    "DENSITY_DOMAIN",
    "LOG_DOMAIN",
    "TRIANGULAR",
    "BuildInfo",
    "Cells",
    "build_info",
    "fair_score",
    "gaussian_log_density",
    "reference",
    "soft_rates",
    "use_instruction_set",
]
