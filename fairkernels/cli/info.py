"""`fairkernels info`."""

import platform
from importlib.metadata import PackageNotFoundError, version

from fairkernels.cli.console import show_table


def info() -> None:
    """Show what was built and which kernel runs."""
    import torch

    from fairkernels.ops import build_info

    build = build_info()
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    if build.cuda_loaded:
        cuda = "built and loaded"
    elif build.cuda_built:
        cuda = "built, but not loaded: this torch has no CUDA"
    else:
        cuda = "not built; GPU tensors use plain torch"
    rows = {
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "torch": f"{torch.__version__}, {torch.get_num_threads()} threads",
        "compiler": build.compiler,
        "CPU kernel in use": build.instruction_set,
        "CPU kernels that run here": ", ".join(build.instruction_sets),
        "CUDA kernels": cuda,
        "GPUs": ", ".join(gpus) or "none",
        "library folder": build.library_folder,
    }
    show_table(("fairkernels", _version()), rows.items())


def _version() -> str:
    try:
        return version("fairkernels")
    except PackageNotFoundError:
        return "(not installed)"
