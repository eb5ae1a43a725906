"""A learner as a tree of plain values, and back."""

from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from fairkernels.faction.budget import Budget
from fairkernels.faction.examples import Examples
from fairkernels.faction.ledger import Ledger
from fairkernels.faction.parity import Population
from fairkernels.faction.penalty import Penalty
from fairkernels.faction.rows import RowFormat
from fairkernels.faction.strategies import BUILT_IN, Strategy
from fairkernels.faction.training import Training
from fairkernels.inputs.vocabulary import Vocabulary
from fairkernels.storage import State

if TYPE_CHECKING:
    from fairkernels.faction.learner import Faction


def settings_of(learner: "Faction") -> State:
    strategy, trainer = learner.strategy, learner.trainer
    fields: State = asdict(strategy) if is_dataclass(strategy) else {}
    return {
        "model": trainer.model,
        "preset": learner.preset,
        "strategy": {"name": type(strategy).__name__, **fields},
        "penalty": asdict(trainer.penalty),
        "training": asdict(trainer.recipe),
        "use_pool_groups": learner.use_pool_groups,
        "seed": learner.seed,
    }


def state_of(learner: "Faction") -> State:
    trainer, settings = learner.trainer, settings_of(learner)
    own = {
        "encoder": trainer.model is None,
        "head": trainer.own_head,
        "strategy": type(learner.strategy) not in BUILT_IN.values(),
    }
    if own["strategy"]:
        settings["strategy"] = None
    return {
        "settings": settings,
        "own_parts": [part for part, is_own in own.items() if is_own],
        "weights": [dict(network.state_dict()) for network in trainer.all()],
        "generator": learner._generator,
        "format": vars(learner._format),
        "examples": vars(learner._examples) | {"classes": learner._examples.classes.labels},
        "ledger": learner._ledger.state(),
        "population": learner._population.state(),
        "budget": learner._budget and vars(learner._budget),
    }


def restore(
    kind: "type[Faction]",
    state: State,
    encoder: nn.Module | None = None,
    head: nn.Module | None = None,
    strategy: Strategy | None = None,
) -> "Faction":
    for part, given in {"encoder": encoder, "head": head, "strategy": strategy}.items():
        if given is None and part in state["own_parts"]:
            raise ValueError(
                f"{part}: this learner was saved with your own {part}, and a file holds no code. "
                f"Pass a new one as load(path, {part}=...)"
            )
    settings: dict[str, Any] = dict(state["settings"])
    model, saved_strategy = settings.pop("model"), settings.pop("strategy")
    if strategy is None:
        strategy = BUILT_IN[saved_strategy.pop("name")](**saved_strategy)
    settings["penalty"] = Penalty(**settings["penalty"])
    settings["training"] = Training(**settings["training"])
    learner = kind(model if encoder is None else encoder, head, strategy=strategy, **settings)
    examples = state["examples"] | {"classes": Vocabulary(state["examples"]["classes"])}
    learner._examples = Examples(**examples)
    learner._generator = state["generator"]
    learner._format = RowFormat(**state["format"])
    learner._ledger = Ledger(state["ledger"])
    learner._population = Population(**state["population"])
    learner._budget = state["budget"] and Budget(**state["budget"])
    _restore_weights(learner, state["weights"])
    return learner


def _restore_weights(learner: "Faction", weights: list[State]) -> None:
    trainer = learner.trainer
    floats = [value for value in weights[0].values() if value.is_floating_point()]
    trainer.placement = trainer.placement.to(floats[0].dtype if floats else torch.float32)
    if len(learner._examples):
        trainer.build(learner._examples, torch.Generator())
    trainer.grow(len(weights))
    for network, saved in zip(trainer.all(), weights, strict=True):
        try:
            network.load_state_dict(saved)
        except RuntimeError as error:
            raise ValueError(
                f"the encoder or head does not fit the saved weights: {error}"
            ) from None
