"""The device that a command's `--device` names."""

import torch


def find_device(name: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    known = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if name not in known:
        raise ValueError(f"device: expected {' or '.join(known)} on this machine, got {name!r}")
    return torch.device(name)
