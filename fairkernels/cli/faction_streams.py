"""From the options of `fairkernels faction` to a task stream."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairkernels.cli.census import read_census
from fairkernels.data import acs_income, faces
from fairkernels.data.rotated_mnist import rotated_colored_mnist_stream
from fairkernels.data.stop_and_frisk import stop_and_frisk_stream
from fairkernels.data.table_stream import table_stream
from fairkernels.data.tables import read_table
from fairkernels.data.task_stream import TaskStream

_OPTION_NAMES = {"size": "--image-size", "seed": "--data-seed"}


def open_stream(kind: str, paths: list[Path], options: dict[str, Any]) -> TaskStream:
    """Load a stream with those options that were given. One that it would ignore is refused."""
    loader, takes_several = _LOADERS[kind]
    if len(paths) > 1 and not takes_several:
        raise ValueError(f"--stream {kind} takes one path, got {len(paths)}")
    given = {name: value for name, value in options.items() if value not in (None, [], False)}
    known = inspect.signature(loader).parameters
    if unused := [_option(name) for name in given if name not in known]:
        raise ValueError(f"--stream {kind} has no use for {', '.join(unused)}")
    return loader(paths if takes_several else paths[0], **given)


def _option(name: str) -> str:
    return _OPTION_NAMES.get(name, "--" + name.replace("_", "-"))


def _table(
    path: Path,
    label: str | None = None,
    group: list[str] | None = None,
    task: list[str] | None = None,
    order: list[str] | None = None,
    categorical: list[str] | None = None,
    ignore: list[str] | None = None,
    parts: int = 1,
    max_rows: int | None = None,
    seed: int = 0,
) -> TaskStream:
    if not (label and group and task):
        raise ValueError(
            "a table needs --label, --group and --task; for a published data set, give --stream"
        )
    return table_stream(
        read_table(path),
        label,
        group,
        task,
        order=order,
        categorical=categorical or (),
        ignore=ignore or (),
        parts=parts,
        max_rows=max_rows,
        seed=seed,
        name=path.name,
    )


def _acs(
    path: Path,
    states: list[str] | None = None,
    years: list[int] | None = None,
    task: list[str] | None = None,
    group: list[str] | None = None,
    download: bool = False,
    parts: int = 3,
    max_rows: int = 15_000,
    seed: int = 0,
) -> TaskStream:
    by = ",".join(task or ["state"]).lower()
    if by not in ("state", "year"):
        raise ValueError(f"for --stream acs, --task must be state or year, got {by!r}")
    if by == "state":
        states, years = states or list(acs_income.STATE_STREAM), years or [2018]
    states = [state.upper() for state in states or ["CA"]]
    order = states if by == "state" else years
    return acs_income.acs_income_stream(
        read_census(path, states, years, download),
        by,
        order,
        group=",".join(group or ["SEX"]),
        parts=parts,
        max_rows=max_rows,
        seed=seed,
    )


# Each stream's loader, and whether it takes several files.
_LOADERS: dict[str, tuple[Callable[..., TaskStream], bool]] = {
    "table": (_table, False),
    "acs": (_acs, False),
    "stop-and-frisk": (stop_and_frisk_stream, True),
    "mnist": (rotated_colored_mnist_stream, False),
    "celeba": (faces.celeba_stream, False),
    "fairface": (faces.fairface_stream, True),
    "ffhq": (faces.ffhq_features_stream, False),
}
