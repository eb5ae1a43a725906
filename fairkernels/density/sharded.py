"""The little that ranks say to each other. A process group of ``None`` is one process alone."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
import torch.distributed as dist

if TYPE_CHECKING:
    from fairkernels.density.statistics import CellStatistics

Message = TypeVar("Message")


def rank_of(process_group: dist.ProcessGroup | None) -> int:
    """This process's place in the group."""
    return 0 if process_group is None else dist.get_rank(process_group)


def gather(message: Message, process_group: dist.ProcessGroup | None) -> list[Message]:
    """Every rank's message, in rank order, on every rank."""
    if process_group is None:
        return [message]
    messages: list[Message | None] = [None] * dist.get_world_size(process_group)
    dist.all_gather_object(messages, message, group=process_group)
    return cast("list[Message]", messages)


def check_agreed(process_group: dist.ProcessGroup | None, **options: object) -> None:
    """Refuse, on every rank, options that differ between ranks."""
    if process_group is None:
        return
    first, *others = gather(options, process_group)
    for rank, theirs in enumerate(others, start=1):
        for name, value in first.items():
            if theirs[name] != value:
                raise ValueError(
                    f"{name}: expected the same on every rank, got {value!r} on rank 0 and "
                    f"{theirs[name]!r} on rank {rank}"
                )


def merged(statistics: CellStatistics, process_group: dist.ProcessGroup | None) -> CellStatistics:
    """The statistics of all ranks' rows. Ranks speak in turn, so none holds them all at once."""
    if process_group is None:
        return statistics
    total = None
    for rank in range(dist.get_world_size(process_group)):
        box: list[Any] = [statistics.to("cpu") if rank == rank_of(process_group) else None]
        dist.broadcast_object_list(box, group=process_group, group_src=rank)
        total = box[0] if total is None else total.merge(box[0])
    return cast("CellStatistics", total).to(statistics.moments.means.device)


@contextmanager
def torchrun_group(device: str | torch.device = "cpu") -> Iterator[dist.ProcessGroup | None]:
    """Join the job that ``torchrun`` started, or give ``None`` outside one.

    With a CUDA ``device`` each rank takes the GPU of its local rank and the group uses NCCL.
    """
    if dist.is_available() and dist.is_initialized():
        yield dist.group.WORLD
        return
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield None
        return
    on_gpu = torch.device(device).type == "cuda"
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if on_gpu else "gloo")
    yield dist.group.WORLD
    # Not reached on an error: tearing down can wait on the other ranks, and exiting frees them.
    dist.destroy_process_group()
