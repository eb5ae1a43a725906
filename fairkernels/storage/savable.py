"""`save` and `load` for the library's fitted objects."""

import inspect
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from fairkernels.storage.kinds import MODULE_OF_KIND

State = dict[str, Any]


class Savable:
    """Gives `save` to a class that is listed in `kinds.py` and defines the two hooks below."""

    def _state(self) -> State:
        """Everything needed to carry on, as a tree of the values that `tree.py` encodes."""
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: State) -> Any:
        """Rebuild from `_state()`. An override may take the user's own modules as keywords."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this object to `path` atomically; `fairkernels.load` reads it back."""
        from fairkernels.storage import container, tree

        container.write(Path(path), *tree.encode(self))


def load(path: str | os.PathLike[str], **parts: Any) -> Any:
    """Read an object written by `save`, onto the CPU.

    A file holds weights and never code, so modules of your own are passed as `parts`
    (`encoder=`, `head=`) and receive their saved weights.
    """
    from fairkernels.storage import container, tree

    return tree.decode(*container.read(Path(path)), parts)


def kind_of(value: object) -> str:
    for ancestor in type(value).__mro__:
        if ancestor.__name__ in MODULE_OF_KIND and ancestor.__module__.startswith("fairkernels."):
            return ancestor.__name__
    raise TypeError(f"cannot save a {type(value).__name__}: it is not listed in storage/kinds.py")


def class_of(kind: str) -> type[Savable]:
    if kind not in MODULE_OF_KIND:
        raise ValueError(
            f"the file holds a {kind!r}, but this version of fairkernels loads only "
            f"{', '.join(MODULE_OF_KIND)}"
        )
    found: type[Savable] = getattr(import_module(MODULE_OF_KIND[kind]), kind)
    return found


def rebuild(kind: str, state: State, parts: dict[str, Any]) -> Any:
    from_state = class_of(kind)._from_state
    signature = inspect.signature(from_state)
    for name, part in parts.items():
        try:
            signature.bind_partial(**{name: part})
        except TypeError:
            raise TypeError(f"{name}: the file holds a {kind}, which takes no {name}") from None
    return from_state(state, **parts)
