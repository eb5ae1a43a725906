"""What the user asked for, and how the job tells them what it is doing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from enum import Enum
from pathlib import Path
from typing import Any

ProgressBar = Callable[[str, int | None], AbstractContextManager[Callable[[int], None]]]


def no_progress(
    description: str, total: int | None
) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda steps: None)


class Strategy(str, Enum):
    DEFAULT = "default"
    ENTROPY = "entropy"
    DENSITY = "density"


@dataclass(frozen=True)
class Request:
    """The options that `select` and `score` share. `docs/cli.md` explains each."""

    pool: Sequence[str | Path]
    labeled: Sequence[str | Path] = ()
    label: str | None = None
    groups: Sequence[str] = ()
    id: str | None = None
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    ignore: Sequence[str] = ()
    new_labels: Sequence[str] = ()
    embeddings: bool = False
    labeled_table: Path | None = None
    pool_table: Path | None = None
    tensor: str | None = None
    state: Path | None = None
    cache: Path | None = None
    device: str = "cpu"
    seed: int = 0

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Request:
        """Build a request from parsed options, which may include others."""
        given = {f.name: options[f.name] for f in fields(cls) if options.get(f.name) is not None}
        for name in given.keys() & {"labeled_table", "pool_table", "state", "cache"}:
            given[name] = Path(given[name])
        return cls(**given)
