"""Query-or-skip decisions for rows that arrive one at a time."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from fairkernels.faction.candidates import Candidates
from fairkernels.faction.settings import check_count
from fairkernels.faction.strategies import RowwiseStrategy, Strategy

WINDOW = 1024


@dataclass
class Budget:
    """The labels that are left, the rows still expected, and the latest rows' terms."""

    labels: int
    rows: int | None
    offered: int = 0
    recent: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.float64))

    @classmethod
    def start(
        cls, strategy: Strategy, labels: int, rows: int | None, earlier: "Budget | None"
    ) -> "Budget":
        if not isinstance(strategy, RowwiseStrategy):
            raise TypeError(f"strategy: {type(strategy).__name__} needs a whole pool; use query")
        check_count("labels", labels, least=0)
        if rows is not None:
            check_count("rows", rows)
        return replace(earlier or cls(0, None), labels=labels, rows=rows)

    def decide(self, strategy: RowwiseStrategy, row: Candidates) -> bool:
        asked = False
        if self.labels and len(row):
            self.recent = torch.cat([self.recent[1 - WINDOW :], strategy.terms(row).double()])
            share = None if self.rows is None else self.labels / max(self.rows, self.labels)
            chance = 1.0 if share == 1 else strategy.chance(self.recent, share)
            asked = float(torch.rand((), generator=row.generator)) < chance
        self.labels -= asked
        self.offered += 1
        self.rows = None if self.rows is None else max(self.rows - 1, 0)
        return asked
