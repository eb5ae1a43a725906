"""Move chunks between the host and a GPU while the GPU computes on other chunks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from fairkernels.density.sources import read_ahead


def upload_ahead(
    chunks: Iterable[tuple[Any, ...]], device: torch.device
) -> Iterator[tuple[Any, ...]]:
    """Each chunk with its host tensors on ``device``, ready for use on the current stream.

    The reading thread stages the next chunk in pinned memory and copies it on a stream of its
    own. torch's pinned allocator reuses a buffer only once the copy from it has ended.
    """
    copy_stream, callers_stream = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    remaining = iter(chunks)

    def upload(value: Any) -> Any:
        if not isinstance(value, Tensor) or value.device.type != "cpu":
            return value
        pinned = torch.empty(value.shape, dtype=value.dtype, pin_memory=True).copy_(value.detach())
        return pinned.to(device, non_blocking=True)

    def read() -> tuple[Any, ...] | None:
        # Reading may run kernels, as a DataLoader over GPU tensors does, and a new thread would
        # put them on the default stream.
        with torch.cuda.stream(callers_stream):
            return next(remaining, None)

    def start(chunk: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
        with torch.cuda.device(device), torch.cuda.stream(copy_stream):
            return tuple(map(upload, chunk)), copy_stream.record_event()

    with closing(read_ahead(map(start, iter(read, None)))) as started:
        for chunk, copied in started:
            compute_stream = torch.cuda.current_stream(device)
            compute_stream.wait_event(copied)
            for value in chunk:
                if isinstance(value, Tensor) and value.is_cuda:
                    # Or the copy stream could reuse this memory while a kernel still reads it.
                    value.record_stream(compute_stream)
            yield chunk


def download_behind(
    results: Iterable[tuple[Tensor, ...]], device: torch.device
) -> Iterator[tuple[Tensor, ...]]:
    """Each result on the host. It is waited for only once the next one's kernels are queued."""
    waiting: list[tuple[tuple[Tensor, ...], Any]] = []
    for result in results:
        on_host = tuple(value.to("cpu", non_blocking=True) for value in result)
        waiting.append((on_host, torch.cuda.current_stream(device).record_event()))
        if len(waiting) > 1:
            yield _arrived(*waiting.pop(0))
    for on_host, copied in waiting:
        yield _arrived(on_host, copied)


def _arrived(result: tuple[Tensor, ...], copied: Any) -> tuple[Tensor, ...]:
    copied.synchronize()
    return result
