"""Rotated Colored MNIST from the publisher's IDX files."""

from __future__ import annotations

import gzip
import math
import zlib
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from fairkernels.data.digits import ANGLES, COLOURS, rotate_and_colour
from fairkernels.data.task_stream import Task, TaskStream, cut_into_tasks

MAX_SIZE = 224


def rotated_colored_mnist_stream(
    folder: str | PathLike[str],
    *,
    size: int = 28,
    parts: int = 3,
    max_rows: int | None = None,
    seed: int = 0,
) -> TaskStream:
    """The 10,000 test digits at four angles. The label is "5 to 9" and the group is the colour.

    `folder` holds t10k-images-idx3-ubyte and t10k-labels-idx1-ubyte, with or without `.gz`.
    """
    if not 1 <= size <= MAX_SIZE:
        raise ValueError(f"the image size must be between 1 and {MAX_SIZE} pixels, got {size}")
    grey = read_idx(_find(Path(folder), "t10k-images-idx3-ubyte")).float() / 255
    digits = read_idx(_find(Path(folder), "t10k-labels-idx1-ubyte"))
    if grey.dim() != 3 or digits.shape != grey.shape[:1]:
        raise ValueError(
            f"{folder} must hold one label an image, got shapes {tuple(grey.shape)} and "
            f"{tuple(digits.shape)}"
        )
    if size != grey.shape[1]:
        grey = functional.interpolate(grey[None], (size, size), mode="bilinear", antialias=True)[0]
    data = rotate_and_colour(grey, digits, seed)
    environments = {
        f"{angle:g}\N{DEGREE SIGN}": np.flatnonzero((data.environments == index).numpy())
        for index, angle in enumerate(ANGLES)
    }
    tasks = tuple(
        Task(name, *(field[torch.from_numpy(rows)] for field in data[:3]))
        for name, rows in cut_into_tasks(environments, parts, max_rows, seed).items()
    )
    return TaskStream("Rotated Colored MNIST", tasks, ("0 to 4", "5 to 9"), COLOURS)


def read_idx(path: Path) -> torch.Tensor:
    """An IDX file of unsigned bytes."""
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file ({error})") from None
    if len(raw) < 4 or raw[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of unsigned bytes")
    start = 4 + 4 * raw[3]
    shape = [int.from_bytes(raw[at : at + 4], "big") for at in range(4, start, 4)]
    if len(raw) != start + math.prod(shape):
        raise ValueError(f"{path} announces shape {shape} but holds {len(raw) - start:,} values")
    return torch.tensor(np.frombuffer(raw, np.uint8, offset=start)).reshape(shape)


def _find(folder: Path, name: str) -> Path:
    for path in (folder / name, folder / f"{name}.gz"):
        if path.is_file():
            return path
    raise FileNotFoundError(f"{folder} must be a folder that holds MNIST's {name} or {name}.gz")
