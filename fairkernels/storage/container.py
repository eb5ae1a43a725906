"""The file on disk: safetensors, with a version, the JSON tree and a checksum as its metadata."""

import json
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fairkernels.storage.atomic import atomic_write

FORMAT = "fairkernels"
VERSION = 1


def write(path: Path, tree: Any, tensors: dict[str, Tensor]) -> None:
    text = json.dumps(tree, allow_nan=False, separators=(",", ":"))
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "tree": text,
        "crc32": _checksum(text, tensors),
    }
    # Not `save_file`, which renames a file of its own over its destination, even over a pipe.
    content = save(tensors, metadata)
    try:
        with atomic_write(path) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise OSError(error.errno, f"could not write {path}: {error.strerror}") from error


def read(path: Path) -> tuple[Any, dict[str, Tensor]]:
    # Python's own error for a missing or unreadable file is clearer than the one from safetensors.
    path.open("rb").close()
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata)
            # Copies, so that the loaded object does not keep the file mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except SafetensorError as error:
        raise ValueError(
            f"{path} is truncated, damaged or was not saved by fairkernels ({error})"
        ) from error
    text = metadata.get("tree", "")
    if metadata.get("crc32") != _checksum(text, tensors):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")
    return json.loads(text), tensors


def _check_version(path: Path, metadata: dict[str, str]) -> None:
    version = metadata.get("version", "")
    if metadata.get("format") != FORMAT or not version.isdecimal():
        raise ValueError(f"{path} is a safetensors file that was not saved by fairkernels")
    if int(version) > VERSION:
        raise ValueError(
            f"{path} was saved by a newer fairkernels: it has format version {version}, and this "
            f"one reads up to {VERSION}. Upgrade fairkernels to load it"
        )


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    crc = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        if tensor.numel():
            crc = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
