"""Apply a per-row function to a pool of any size, a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairkernels.density.rows import in_column_order
from fairkernels.density.sources import as_rows, chunks_of, is_streamed, read_ahead, read_rows
from fairkernels.density.transfer import download_behind, upload_ahead
from fairkernels.inputs.arrays import as_matrix, as_tensor

__all__ = ["Pipeline", "collect", "is_streamed", "map_chunks"]

Results = tuple[Tensor, ...]
RowFunction = Callable[[Any, Tensor | None], Results]
Progress = Callable[[int], object]

DEFAULT_BATCH_SIZE = 4096


@dataclass(frozen=True)
class Pipeline:
    """Chunks in, ``function(features, probs)`` out on the host."""

    function: RowFunction
    device: torch.device
    encoder: Callable[[Any], Any] | None = None
    classifier: Callable[[Any], Any] | None = None
    batch_size: int = DEFAULT_BATCH_SIZE

    def run(
        self, chunks: Iterable[tuple[Any, Any]], overlap: bool = True
    ) -> Generator[Results, None, None]:
        """Results for pairs of a chunk and its probabilities (or None), in row order."""
        ready: Any = ((self._prepared(rows), probs) for rows, probs in chunks if len(rows))
        if self.device.type == "cuda":
            ready = upload_ahead(ready, self.device)
        elif overlap:
            ready = read_ahead(ready)
        with closing(ready), _evaluating(self.encoder, self.classifier):
            results = (self._apply(*batch) for chunk in ready for batch in self._batches(*chunk))
            if self.device.type == "cuda":
                yield from download_behind(results, self.device)
            else:
                yield from (tuple(value.cpu() for value in result) for result in results)

    def _prepared(self, rows: Any) -> Any:
        if self.encoder is None:
            return as_matrix(rows, "pool")
        numeric = isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf"
        frame_for_module = hasattr(rows, "iloc") and isinstance(self.encoder, nn.Module)
        return as_tensor(rows, "pool") if numeric or frame_for_module else rows

    def _batches(self, rows: Any, probs: Any) -> Iterator[tuple[Any, Any]]:
        """A chunk in parts small enough for a model's activations."""
        if (self.encoder is None and self.classifier is None) or isinstance(rows, Mapping):
            yield rows, probs
            return
        for start in range(0, len(rows), self.batch_size):
            stop = start + self.batch_size
            yield read_rows(rows, start, stop), None if probs is None else probs[start:stop]

    @torch.no_grad()
    def _apply(self, rows: Any, probs: Any) -> Results:
        features = rows
        if self.encoder is not None:
            features = as_matrix(_call(self.encoder, rows), "encoder's output")
            if len(features) != count_rows(rows):
                raise ValueError(
                    f"encoder: expected {count_rows(rows)} rows of features, got {len(features)}"
                )
        if self.classifier is not None:
            probs = as_tensor(_call(self.classifier, features), "probs")
        probs = None if probs is None else probs.to(self.device)
        return self.function(features.to(self.device), probs)


def count_rows(chunk: Any) -> int:
    """The rows in a chunk, which may be a dict of columns."""
    return len(next(iter(chunk.values())) if isinstance(chunk, Mapping) else chunk)


def _call(model: Callable[[Any], Any], rows: Any) -> Any:
    """A module gets its input on the device, and in the float type, of its weights."""
    weight = next(model.parameters(), None) if isinstance(model, nn.Module) else None
    if weight is not None and isinstance(rows, Tensor):
        rows = rows.to(weight.device, weight.dtype if rows.is_floating_point() else rows.dtype)
    return model(rows)


@contextmanager
def _evaluating(*models: Any) -> Iterator[None]:
    """Dropout and batch statistics would make a row's score depend on its neighbours."""
    modules = [model for model in models if isinstance(model, nn.Module)]
    modes = [(part, part.training) for module in modules for part in module.modules()]
    for module in modules:
        module.eval()
    try:
        yield
    finally:
        for part, training in modes:  # parents come first, so each child has the last word
            if part.training != training:
                part.train(training)


def with_probs(chunks: Iterable[Any], probs: Any) -> Iterator[tuple[Any, Tensor | None]]:
    """Each chunk with its rows of ``probs``, which must be as long as the pool."""
    start = 0
    for chunk in chunks:
        stop = start + count_rows(chunk)
        if probs is not None and stop > len(probs):
            raise ValueError(
                f"probs: expected {stop} rows or more, like the pool, got {len(probs)}"
            )
        yield chunk, None if probs is None else as_tensor(read_rows(probs, start, stop), "probs")
        start = stop
    if probs is not None and start != len(probs):
        raise ValueError(f"probs: expected {start} rows, like the pool, got {len(probs)}")


def by_name(pool: Any, feature_names: list[str] | None, encoder: Any) -> Any:
    """A file pool that reads the fitted columns in their order, unless an encoder reads it."""
    if feature_names is None or encoder is not None:
        return pool
    has_names = hasattr(type(pool), "with_feature_names")
    return pool.with_feature_names(feature_names) if has_names else pool


def split_probs(probs: Any) -> tuple[Any, Callable[[Any], Any] | None]:
    """``probs`` as a table of probabilities and a classifier, at most one of which is given."""
    if probs is None or callable(probs):
        return None, probs
    return as_rows(probs, "probs"), None


def collect(results: Iterable[Results], progress: Progress | None = None) -> Results | None:
    """The results end to end, or None if there were none."""
    # A bytearray grows in place, where concatenating would hold everything twice.
    buffers: list[bytearray] = []
    dtypes: list[torch.dtype] = []
    latest: Results | None = None
    for latest in results:
        if not buffers:
            buffers, dtypes = [bytearray() for _ in latest], [value.dtype for value in latest]
        for index, value in enumerate(latest):
            if value.dtype != dtypes[index]:  # shards of several float types
                wider = torch.promote_types(value.dtype, dtypes[index])
                if wider != dtypes[index]:
                    earlier = torch.frombuffer(buffers[index], dtype=dtypes[index]).to(wider)
                    buffers[index], dtypes[index] = bytearray(earlier.numpy().data), wider
                value = value.to(wider)
            buffers[index] += value.contiguous().numpy().data
        if progress is not None:
            progress(len(latest[0]))
    if latest is None:
        return None
    return tuple(
        torch.frombuffer(buffer, dtype=dtype).view(-1, *value.shape[1:])
        for buffer, dtype, value in zip(buffers, dtypes, latest, strict=True)
    )


def map_chunks(
    function: RowFunction,
    pool: Any,
    probs: Any = None,
    *,
    device: torch.device,
    num_features: int,
    feature_names: list[str] | None = None,
    encoder: Callable[[Any], Any] | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    progress: Progress | None = None,
) -> Results:
    """``function(features, probs)`` over the whole pool, on ``device``, without gradients.

    ``function`` returns a tuple of tensors with one entry a row, and the result is on the host.
    """
    table, classifier = split_probs(probs)
    pipeline = Pipeline(function, device, encoder, classifier, batch_size)
    chunks = chunks_of(by_name(pool, feature_names, encoder))
    if encoder is None:
        chunks = (in_column_order(chunk, feature_names, "pool") for chunk in chunks)
    with closing(pipeline.run(with_probs(chunks, table), overlap=is_streamed(pool))) as results:
        collected = collect(results, progress)
    if collected is not None:
        return collected
    return tuple(x.cpu() for x in function(torch.empty(0, num_features, device=device), None))
