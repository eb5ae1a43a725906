"""Protecting a command's inputs from its outputs."""

from collections.abc import Iterable
from pathlib import Path


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any work, outputs that are inputs, each other, folders or in no folder."""
    taken = {_identity(path): "an input of this command" for path in inputs if path is not None}
    for path in outputs:
        if path is None:
            continue
        if _identity(path) in taken:
            raise ValueError(f"cannot write {path}: it is {taken[_identity(path)]}")
        if path.is_dir():
            raise ValueError(f"cannot write {path}: it is a folder")
        if not path.resolve().parent.is_dir():
            raise ValueError(f"cannot write {path}: the folder {path.parent} does not exist")
        taken[_identity(path)] = "given for two outputs"


def _identity(path: Path) -> object:
    """Return something that is equal for two names of one file, links included."""
    if not path.exists():
        return path.resolve()
    status = path.stat()
    return status.st_dev, status.st_ino
