"""Pictures that stay on disk until their task comes up."""

from __future__ import annotations

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

MAX_TASK_BYTES = 8 << 30


@dataclass(frozen=True)
class ImageFiles:
    """Picture files, read as RGB in [-1, 1], cropped to the central square and scaled to `size`."""

    paths: tuple[Path, ...]
    size: int

    def __post_init__(self) -> None:
        if self.size < 1:
            raise ValueError(f"the image size must be at least 1 pixel, got {self.size}")
        if (needed := 4 * np.prod(self.shape, dtype=float)) > MAX_TASK_BYTES:
            raise ValueError(
                f"a task of {len(self.paths):,} pictures of {self.size} pixels a side needs "
                f"{needed / 2**30:.0f} GiB, and the limit is {MAX_TASK_BYTES >> 30} GiB; "
                "choose a smaller image size, fewer rows or more tasks"
            )
        if absent := [path for path in self.paths if not path.is_file()]:
            raise FileNotFoundError(
                f"{len(absent):,} of a task's {len(self.paths):,} annotated pictures are missing, "
                f"such as {absent[0]}; give the folder that holds the images"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.paths), 3, self.size, self.size)

    def load(self) -> torch.Tensor:
        # Pillow decodes and scales without the interpreter lock.
        with ThreadPoolExecutor(torch.get_num_threads()) as workers:
            pixels = torch.from_numpy(np.stack(list(workers.map(self._read, self.paths))))
        return pixels.permute(0, 3, 1, 2).contiguous().float().div_(127.5).sub_(1)

    def fingerprint(self) -> str:
        """Changes when a file is replaced, without reading the pictures."""
        digest = hashlib.sha256()
        for path in self.paths:
            status = path.stat()
            digest.update(repr((path.name, status.st_size, status.st_mtime_ns)).encode())
        return digest.hexdigest()

    def _read(self, path: Path) -> np.typing.NDArray[np.uint8]:
        try:
            with Image.open(path) as picture:
                picture.draft("RGB", (self.size, self.size))  # a JPEG can decode at reduced size
                return np.asarray(ImageOps.fit(picture.convert("RGB"), (self.size, self.size)))
        except OSError as error:
            raise ValueError(f"{path} is not a readable picture ({error})") from None
