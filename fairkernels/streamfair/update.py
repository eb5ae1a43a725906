"""One attempt at a new residual. It works on copies, so a failure cannot touch what is served."""

import warnings

import torch

from fairkernels.streamfair.check import Verdict, can_check, check
from fairkernels.streamfair.loss import train_on_loss
from fairkernels.streamfair.memory import HELD_OUT, TRAINING, UNLABELLED, Memory
from fairkernels.streamfair.records import Version
from fairkernels.streamfair.repair import train_within_budget
from fairkernels.streamfair.residual import Residual
from fairkernels.streamfair.settings import Settings


def what_is_missing(memory: Memory, settings: Settings) -> str:
    """Why an update could not be trained and checked yet, or "" if it could."""
    if memory.labelled < settings.min_labels:
        return f"{memory.labelled} in memory, and min_labels is {settings.min_labels}"
    if settings.holdout and not can_check(memory.sample(HELD_OUT), settings):
        return f"the held-out rows lack a class, or no rate has {settings.min_count} of them"
    return ""


def attempt_update(
    memory: Memory, served: Version, settings: Settings, seed: int
) -> tuple[Residual | None, Verdict]:
    """Train a residual and judge it. It is returned only if it should be served."""
    try:
        # A server calls this under no_grad, inference_mode or autocast.
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            candidate, verdict = _train_and_check(memory, served, settings, seed)
    except Exception as error:  # serving must go on
        reason = f"training failed: {type(error).__name__}: {error}"
        warnings.warn(f"StreamFair: {reason}", RuntimeWarning, stacklevel=5)
        return None, Verdict(False, reason)
    return candidate if verdict.kept else None, verdict


def _train_and_check(
    memory: Memory, served: Version, settings: Settings, seed: int
) -> tuple[Residual, Verdict]:
    if settings.objective == "paper":
        candidate = train_on_loss(served.weights, memory.sample(TRAINING), settings, seed)
    else:
        candidate = train_within_budget(memory.sample(TRAINING, UNLABELLED), settings, seed)
    if not all(parameter.isfinite().all() for parameter in candidate.parameters()):
        raise FloatingPointError("the weights are not finite")
    if not settings.holdout:
        return candidate, Verdict(True, "kept without a check")
    current = None if served.weights is None else Residual.from_weights(served.weights)
    return candidate, check(candidate, current, memory.sample(HELD_OUT), settings)
