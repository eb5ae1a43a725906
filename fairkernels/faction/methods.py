"""The methods that the experiments compare, by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fairkernels.faction import strategies
from fairkernels.faction.learner import Faction
from fairkernels.faction.penalty import Penalty
from fairkernels.faction.presets import PRESETS
from fairkernels.faction.settings import check_choice
from fairkernels.faction.training import Training


@dataclass(frozen=True)
class Method:
    """A learner's settings, and the parameter that trades accuracy for fairness, if it has one."""

    title: str
    strategy: Any
    penalty: Penalty = field(default_factory=lambda: Penalty(mu=0))
    parameter: str | None = None
    sweep: tuple[float, ...] = ()
    preset: Literal["default", "paper"] = "default"
    use_pool_groups: bool = True

    @property
    def default(self) -> float | None:
        owner = self.penalty if self.parameter == "mu" else self.strategy
        return None if self.parameter is None else getattr(owner, self.parameter)


def _of_preset(title: str, name: Literal["default", "paper"], sweep: tuple[float, ...]) -> Method:
    return Method(title, PRESETS[name].strategy, PRESETS[name].penalty, "mu", sweep, name)


_DEFAULT = _of_preset("FACTION", "default", (0.04, 0.08, 0.15, 0.3, 1.0))
_PAPER = _of_preset("FACTION (paper)", "paper", (0.3, 0.5, 0.7, 1.4, 2.8))
_DENSITY_ONLY = strategies.FairDensity(gap_weight=0)

METHODS: Mapping[str, Method] = {
    "faction": _DEFAULT,
    "faction-blind": replace(_DEFAULT, title="FACTION, no pool groups", use_pool_groups=False),
    "control": replace(_DEFAULT, title="Random with the penalty", strategy=strategies.Random()),
    "paper": _PAPER,
    "paper-deo": replace(_PAPER, title="Paper, DEO", penalty=replace(_PAPER.penalty, notion="deo")),
    "paper-no-fair-select": replace(_PAPER, title="Paper, no fair select", strategy=_DENSITY_ONLY),
    "paper-no-penalty": Method("Paper, no penalty", _PAPER.strategy, preset="paper"),
    "paper-neither": Method("Paper, neither", _DENSITY_ONLY, preset="paper"),
    "random": Method("Random", strategies.Random()),
    "entropy": Method("Entropy", strategies.Entropy()),
    "ddu": Method("DDU", strategies.DDU()),
    "qufur": Method("QuFUR", strategies.QuFUR()),
    "fal": Method("FAL", strategies.FAL(), parameter="shortlist", sweep=(64, 96, 128, 196, 256)),
    "fal-cur": Method(
        "FAL-CUR", strategies.FALCUR(), parameter="beta", sweep=(0.3, 0.4, 0.5, 0.6, 0.7)
    ),
    "decoupled": Method(
        "Decoupled", strategies.Decoupled(), parameter="alpha", sweep=(0.1, 0.2, 0.4, 0.6, 0.8)
    ),
}


def make_learner(
    name: str,
    value: float | None = None,
    *,
    seed: int = 0,
    model: str = "mlp",
    training: Training | None = None,
) -> Faction:
    """An unfitted learner for one of `METHODS`, with `value` for its parameter."""
    check_choice("method", name, tuple(METHODS))
    method = METHODS[name]
    strategy, penalty = method.strategy, method.penalty
    if value is not None:
        if method.parameter is None:
            raise ValueError(f"value: expected None, as {name} has no parameter, got {value!r}")
        if method.parameter == "mu":
            penalty = replace(penalty, mu=value)
        else:
            whole = method.parameter == "shortlist" and float(value).is_integer()
            strategy = replace(strategy, **{method.parameter: int(value) if whole else value})
    return Faction(
        model,
        preset=method.preset,
        strategy=strategy,
        penalty=penalty,
        training=training,
        use_pool_groups=method.use_pool_groups,
        seed=seed,
    )
