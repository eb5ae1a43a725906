"""Checks on the numbers in the settings of a learner."""

import math
from numbers import Integral, Real
from typing import Any


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name}: expected an integer of at least {least}, got {value!r}")


def check_number(name: str, value: Any, most: float = math.inf) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and 0 <= float(value) <= most):
        bounds = "of at least 0" if most == math.inf else f"from 0 to {most}"
        raise ValueError(f"{name}: expected a finite number {bounds}, got {value!r}")


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name}: expected one of {', '.join(choices)}, got {value!r}")
