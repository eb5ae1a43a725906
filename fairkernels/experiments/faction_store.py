"""Keeping runs on disk, so that an interrupted experiment carries on where it stopped."""

from __future__ import annotations

import functools
import hashlib
import json
from pathlib import Path
from typing import Any

from fairkernels.faction import Faction
from fairkernels.storage import atomic_write, load

_PACKAGE = Path(__file__).parents[1]


class StoredRun:
    """The results so far of the one run that `identity` describes. With no folder it keeps nothing.

    The files are named by a digest of the identity and of the package's code, so a run with other
    data, settings or code can never be taken for this one.
    """

    def __init__(self, folder: Path | None, identity: dict[str, Any]) -> None:
        self._identity = {**identity, "code": _code_digest(_PACKAGE)}
        digest = hashlib.sha256(json.dumps(self._identity, sort_keys=True).encode()).hexdigest()
        self._path = None if folder is None else folder / f"{digest[:32]}.json"

    def read(self, tasks: int) -> tuple[list[Any], Faction | None]:
        """The results of the finished tasks and, if some remain, the learner as it was after them.

        A damaged file counts as no file, since the run can simply be made again.
        """
        if self._path is None:
            return [], None
        try:
            results = json.loads(self._path.read_bytes())["results"]
            if len(results) == tasks:
                return results, None
            return results, load(self._path.with_suffix(f".{len(results)}.learner"))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return [], None

    def write(self, results: list[Any], learner: Faction | None = None) -> None:
        """Keep the results, with the learner if the run is not finished."""
        if self._path is None:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # The learner goes first, under a new name: a kill at any point leaves a matching pair.
        kept = self._path.with_suffix(f".{len(results)}.learner")
        if learner is not None:
            learner.save(kept)
        with atomic_write(self._path) as draft:
            draft.write_text(json.dumps({"identity": self._identity, "results": results}))
        for earlier in self._path.parent.glob(f"{self._path.stem}.*.learner"):
            if earlier != kept:
                earlier.unlink(missing_ok=True)


@functools.cache
def _code_digest(package: Path) -> str:
    sources = sorted([*package.rglob("*.py"), *package.glob("*.so")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
