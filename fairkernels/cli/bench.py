"""`fairkernels bench`."""

import re
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from fairkernels.cli.console import progress, say, show
from fairkernels.cli.outputs import check_outputs

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


class DType(str, Enum):
    float16 = "float16"
    bfloat16 = "bfloat16"
    float32 = "float32"
    float64 = "float64"


def _sizes(text: str, option: str, example: str) -> list[int]:
    parts = [re.sub("[,_ ]", "", part) for part in re.split("[xX×]", text)]
    if len(parts) != example.count("x") + 1 or not all(part.isdecimal() for part in parts):
        raise ValueError(f"{option}: expected sizes such as {example}, got {text!r}")
    return [int(part) for part in parts]


def bench(
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="ROWSxDIMSxCELLS", help="Time the fused score. May be repeated."),
    ] = None,
    penalty: Annotated[
        list[str] | None,
        typer.Option(metavar="ROWSxGROUPS", help="Time the equalized-odds penalty. Likewise."),
    ] = None,
    fitted_rows: Annotated[
        int | None,
        typer.Option(min=1, help="Fit each cell on this many rows. [default: full rank]"),
    ] = None,
    dtype: Annotated[DType, typer.Option(help="Of the features or logits.")] = DType.float32,
    fast: Annotated[bool, typer.Option("--fast", help="Score with precision='fast'.")] = False,
    compiled: Annotated[
        bool, typer.Option("--compiled", help="Add torch.compile rivals, which are slow to build.")
    ] = False,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    instruction_set: Annotated[
        str | None, typer.Option(help="One that `fairkernels info` lists. [default: the widest]")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, help="To spend timing each contestant.")] = 0.6,
    json: Annotated[Path | None, typer.Option(help="Write the results here.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw them to a .png, .svg or .pdf.")] = None,
) -> None:
    """Check and time the kernels against their rivals, on your shapes and device."""
    if not score and not penalty:
        score, penalty = ["50000x128x4"], ["1000000x72"]
    score_sizes = [_sizes(text, "--score", "50000x128x4") for text in score or ()]
    penalty_sizes = [_sizes(text, "--penalty", "1000000x72") for text in penalty or ()]
    check_outputs([json, plot])
    if plot and plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"--plot: expected a name ending in .png, .svg or .pdf, got {plot}")

    from functools import partial

    import torch

    from fairkernels import ops
    from fairkernels.bench import density, machine, rates
    from fairkernels.inputs.devices import find_device
    from fairkernels.report import bench as report

    place, values = find_device(device), getattr(torch, dtype.value)
    shapes = [
        density.Shape(rows, dims, cells, fitted_rows, values, "fast" if fast else "exact")
        for rows, dims, cells in score_sizes
    ]
    jobs = [
        *(partial(density.run, shape, place) for shape in shapes),
        *(partial(rates.run, rows, groups, place, values) for rows, groups in penalty_sizes),
    ]
    results = []
    with ops.use_instruction_set(instruction_set or ops.build_info().instruction_set):
        description = machine.describe(place)
        say(description)
        for number, job in enumerate(jobs, 1):
            with progress(f"Benchmark {number} of {len(jobs)}"):
                results.append(job(compiled=compiled, seconds_each=seconds))
            show(report.table(results[-1]))
    if json:
        report.write_json(results, description, json)
    if plot:
        report.write_plot(results, description, plot)
