"""Fused kernels for fair active learning (FACTION) and fairness monitoring (StreamFair)."""

import sys
from importlib import import_module
from typing import Any

# Names load on first use, so that the command line starts without torch.
_EXPORTS = {
    "GroupDensity": "density",
    "GroupDensityClassifier": "density.estimator",
    "Faction": "faction",
    "StreamFair": "streamfair",
    "Auditor": "fairness",
    "IntersectionEncoder": "fairness",
    "audit": "fairness",
    "demographic_parity_penalty": "fairness",
    "equal_opportunity_penalty": "fairness",
    "equalized_odds_penalty": "fairness",
    "soft_rates": "fairness",
    "supervised_contrastive_loss": "fairness",
    "TableEncoder": "inputs.table_encoder",
    "load": "storage",
    "open_pool": "data.pools",
    "score": "pools",
    "select": "pools",
}

__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'fairkernels' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"fairkernels.{_EXPORTS[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORTS})


def _starting_command_line() -> bool:
    program = sys.argv[0].rpartition("/")[2] if sys.argv else ""
    return program == "fairkernels" or (program == "-m" and "fairkernels" in sys.orig_argv)


# Everyone else expects `import fairkernels` to register torch.ops.fairkernels.
if not _starting_command_line():
    import_module("fairkernels.ops")
