"""StreamFair's settings. The paper's method and its four baselines are presets of one loop."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

_CHOICES = {
    "trigger": ("rates", "gap", "periodic", "always", "never"),
    "objective": ("budgeted", "paper"),
}
_SHARES = ("tolerance", "accuracy_budget", "holdout")
_MAY_BE_ZERO = (*_SHARES, "tpr_weight", "fpr_weight", "contrastive_weight", "warmup")


@dataclass(frozen=True)
class Settings:
    """Each of these is a keyword of `StreamFair`; docs/streamfair.md explains them."""

    trigger: str = "rates"
    tolerance: float = 0.1
    false_alarm_interval: float = 500.0
    warmup: int = 0
    period: int = 5
    window: int = 4000
    min_count: int = 30

    capacity: int = 2048
    horizon: int | None = 8192
    min_labels: int = 1000
    holdout: float = 0.15
    accuracy_budget: float = 0.03

    objective: str = "budgeted"
    tpr_weight: float = 3.0
    fpr_weight: float = 3.0
    contrastive_weight: float = 0.0
    temperature: float = 0.2
    hidden: int = 32
    steps: int = 200
    learning_rate: float = 0.04
    batch_size: int = 256

    max_versions: int = 20
    max_alarms: int = 1000

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if name in _CHOICES:
                if value not in _CHOICES[name]:
                    raise ValueError(f"{name}: expected one of {_CHOICES[name]}, got {value!r}")
            elif value is not None or name != "horizon":
                _check_number(name, value, whole=isinstance(field.default, int))
        if self.horizon is not None and self.horizon < self.capacity:
            raise ValueError(
                f"horizon: expected None or at least capacity={self.capacity}, got {self.horizon}"
            )


def _check_number(name: str, value: Any, whole: bool) -> None:
    if not isinstance(value, int if whole else int | float):
        raise TypeError(f"{name}: expected {'an integer' if whole else 'a number'}, got {value!r}")
    limit = 1 if name in _SHARES else math.inf
    if not 0 <= value < limit or (value == 0 and name not in _MAY_BE_ZERO):
        low = "at least 0" if name in _MAY_BE_ZERO else "above 0"
        raise ValueError(f"{name}: expected a value {low} and below {limit}, got {value}")


_PAPER = Settings(
    trigger="gap",
    warmup=10,
    capacity=256,
    horizon=None,
    min_labels=256,
    holdout=0.0,
    objective="paper",
    tpr_weight=0.1,
    fpr_weight=0.1,
    contrastive_weight=0.1,
    temperature=1.0,
    steps=30,
    learning_rate=0.005,
)

PRESETS = {
    "default": Settings(),
    "paper": _PAPER,
    "static": replace(_PAPER, trigger="never"),
    "periodic": replace(_PAPER, trigger="periodic"),
    "always-ce": replace(
        _PAPER, trigger="always", tpr_weight=0.0, fpr_weight=0.0, contrastive_weight=0.0
    ),
    "always-fair": replace(_PAPER, trigger="always"),
}


def resolve(preset: str, overrides: dict[str, Any]) -> Settings:
    if preset not in PRESETS:
        raise ValueError(f"preset: expected one of {', '.join(PRESETS)}, got {preset!r}")
    names = [field.name for field in fields(Settings)]
    if unknown := [name for name in overrides if name not in names]:
        raise TypeError(f"unknown setting {unknown[0]!r}; the settings are {', '.join(names)}")
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in overrides.items()}
    return replace(PRESETS[preset], **plain)
