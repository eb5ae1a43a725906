"""A sequence of tasks that arrive one after another, and the ways to cut a data set into one."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fairkernels.data.image_files import ImageFiles

Rows = NDArray[np.intp]
MAX_TASKS = 1000


@dataclass(frozen=True, eq=False)
class Task:
    """One batch of arrivals. Labels and groups are int64 ids into the stream's names."""

    name: str
    inputs: torch.Tensor | ImageFiles
    labels: torch.Tensor
    groups: torch.Tensor

    def __post_init__(self) -> None:
        sizes = (self.inputs.shape[0], len(self.labels), len(self.groups))
        if len(set(sizes)) > 1 or not sizes[0]:
            raise ValueError(
                f"task {self.name!r} needs one label and one group for each of at least one row; "
                "got {} rows, {} labels and {} groups".format(*sizes)
            )

    def __len__(self) -> int:
        return len(self.labels)

    def load(self) -> torch.Tensor:
        """The inputs as a float32 tensor: (N, d) for tables, (N, 3, H, W) for images."""
        return self.inputs if isinstance(self.inputs, torch.Tensor) else self.inputs.load()


@dataclass(frozen=True, eq=False)
class TaskStream:
    """Tasks in order of arrival."""

    name: str
    tasks: tuple[Task, ...]
    class_names: tuple[str, ...]
    group_names: tuple[str, ...]
    notes: tuple[str, ...] = ()  # what the loader left out or assumed, for the report

    def __post_init__(self) -> None:
        if not self.tasks:
            raise ValueError(" ".join((f"The stream {self.name!r} has no tasks.", *self.notes)))

    def __len__(self) -> int:
        return len(self.tasks)

    def __iter__(self) -> Iterator[Task]:
        return iter(self.tasks)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of everything that a learner gets to see, in order."""
        digest = hashlib.sha256()
        for task in self.tasks:
            digest.update(repr((task.name, tuple(task.inputs.shape))).encode())
            for part in (task.inputs, task.labels, task.groups):
                if isinstance(part, torch.Tensor):
                    digest.update(part.contiguous().cpu().numpy().data)
                else:
                    digest.update(part.fingerprint().encode())
        return digest.hexdigest()


def cut_into_tasks(
    environments: Mapping[str, Rows], parts: int, max_rows: int | None, seed: int
) -> dict[str, Rows]:
    """Shuffle each environment's rows, keep at most `max_rows`, and cut them into equal tasks."""
    if parts < 1:
        raise ValueError(f"parts must be at least 1, got {parts}")
    if max_rows is not None and max_rows < parts:
        raise ValueError(f"max_rows must be at least parts ({parts}), got {max_rows}")
    if len(environments) * parts > MAX_TASKS:
        raise ValueError(
            f"a stream holds at most {MAX_TASKS} tasks, got {len(environments) * parts}; "
            "choose task columns with fewer values"
        )
    generator = np.random.default_rng(seed)
    tasks = {}
    for name, rows in environments.items():
        chosen = generator.permutation(rows)[:max_rows]
        for number, part in enumerate(np.array_split(chosen, parts), start=1):
            if len(part):
                tasks[name if parts == 1 else f"{name} {number}/{parts}"] = part
    return tasks


def rows_by_value(values: NDArray[Any], order: Iterable[Any]) -> dict[str, Rows]:
    """The positions of each value of `order` in `values`, by name."""
    return {str(value): np.flatnonzero(values == value) for value in order}
