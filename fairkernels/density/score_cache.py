"""Scores of finished shards on disk, so that a rerun scores only what is new or changed."""

from __future__ import annotations

import hashlib
import io
import itertools
import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from types import FunctionType
from typing import Any, Protocol

import numpy as np
import torch

from fairkernels.density.chunks import Pipeline, Results, collect, with_probs
from fairkernels.density.sources import read_rows
from fairkernels.inputs.arrays import as_tensor
from fairkernels.storage import atomic_write


class Piece(Protocol):
    """A part of a pool that can be read alone. Its fingerprint changes when its rows do."""

    @property
    def num_rows(self) -> int: ...

    @property
    def fingerprint(self) -> str: ...

    def chunks(self) -> Iterator[Any]: ...


class _ByValue(pickle.Pickler):
    """Gives equal objects equal bytes in any process. The bytes are hashed and never loaded."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            data = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
            return f"{value.dtype} {value.shape} {hashlib.sha256(data.data).hexdigest()}"
        if isinstance(value, set | frozenset):
            return repr(sorted(map(repr, value)))
        if isinstance(value, str):  # or equal strings would differ by whether they are one object
            return value.encode()
        return None


def fingerprint(*values: Any) -> str:
    """A hash of the values' contents."""
    stream = io.BytesIO()
    _ByValue(stream, protocol=4).dump(values)
    return hashlib.sha256(stream.getbuffer()).hexdigest()


def model_fingerprint(*models: Callable[[Any], Any] | None) -> str:
    """A hash of the encoder's and classifier's weights and settings."""
    advice = "Pass cache_key=, a name that you change whenever the encoder or classifier changes"
    if any(isinstance(model, FunctionType) for model in models):
        raise TypeError(f"cache: cannot tell when a plain function's results change. {advice}")
    try:
        return fingerprint(*models)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"cache: cannot fingerprint the model ({error}). {advice}") from error


def cached_results(
    pipeline: Pipeline, pieces: Sequence[Piece], probs: Any, folder: Path, model: str
) -> Generator[Results, None, None]:
    """Each piece's scores, from ``folder`` if they are there, else computed and put there."""
    ends = [0, *itertools.accumulate(piece.num_rows for piece in pieces)]
    if probs is not None and len(probs) != ends[-1]:
        raise ValueError(f"probs: expected {ends[-1]} rows, like the pool, got {len(probs)}")

    def probs_of(index: int) -> torch.Tensor | None:
        if probs is None:
            return None
        return as_tensor(read_rows(probs, ends[index], ends[index + 1]), "probs")

    folder.mkdir(parents=True, exist_ok=True)
    files = [
        folder / f"{fingerprint(model, piece.fingerprint, probs_of(index))[:32]}.scores"
        for index, piece in enumerate(pieces)
    ]
    finished = [_is_whole(file) for file in files]
    unread = (
        chunk
        for index, piece in enumerate(pieces)
        if not finished[index]
        for chunk in with_probs(piece.chunks(), probs_of(index))
    )
    with closing(pipeline.run(unread)) as fresh:
        for piece, file, is_finished in zip(pieces, files, finished, strict=True):
            if not is_finished:
                with atomic_write(file) as draft, draft.open("wb") as stream:
                    np.save(stream, np.stack(collect(_next_rows(fresh, piece.num_rows)) or ()))
            yield tuple(torch.from_numpy(np.load(file)))


def _next_rows(results: Iterator[Results], count: int) -> Iterator[Results]:
    while count > 0:
        result = next(results)
        count -= len(result[0])
        yield result


def _is_whole(file: Path) -> bool:
    try:
        np.load(file, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True
