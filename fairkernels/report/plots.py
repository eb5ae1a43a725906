"""The look that all figures share. Nothing here touches pyplot or its global state."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

# Black, then the Okabe-Ito colours, which stay apart under colour blindness.
COLORS = ("#111111", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c8c8c")
LINE_STYLES = ("-", "--", ":", "-.")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
PAGE_WIDTH_INCHES = 11.0

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a group called "$10-$20" is not a formula
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",  # the browser draws the text, so that every script has its glyphs
    "svg.hashsalt": "fairkernels",
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a929c",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "xtick.color": "#4b5563",
    "ytick.color": "#4b5563",
    "lines.linewidth": 1.5,
    "legend.frameon": False,
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Build and save figures inside this: labels take their settings when they are made."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def panels(
    rows: int = 1, columns: int = 1, height: float = 2.9, **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page, `height` inches a row, and its axes in reading order."""
    figure = Figure(figsize=(PAGE_WIDTH_INCHES, rows * height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def look(index: int) -> dict[str, Any]:
    """The colour and line style of series number `index`; the first lies on top."""
    lap, place = divmod(index, len(COLORS))
    return {
        "color": COLORS[place],
        "linestyle": LINE_STYLES[lap % len(LINE_STYLES)],
        "zorder": 2 + 1 / (1 + index),
    }


def curve(
    axes: Axes,
    x: ArrayLike,
    mean: ArrayLike,
    spread: ArrayLike | None = None,
    *,
    label: str = "",
    index: int = 0,
) -> None:
    """A line, with a band of one `spread` on either side."""
    x, mean, series = np.asarray(x), np.asarray(mean, dtype=float), look(index)
    marker = "o" if np.isfinite(mean).sum() <= 24 else None
    axes.plot(x, mean, label=shorten(label), marker=marker, markersize=2.5, **series)
    if spread is not None:
        width = np.nan_to_num(np.asarray(spread, dtype=float))
        axes.fill_between(x, mean - width, mean + width, color=series["color"], alpha=0.1, lw=0)


def legend(figure: Figure, columns: int = 5) -> None:
    """One legend above the panels, with each label once."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            entries.setdefault(label, handle)
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=columns)


def shorten(text: object, width: int = 40) -> str:
    """One printable line of at most `width` characters. Control characters would break an SVG."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if line.startswith("_"):  # matplotlib leaves such labels out of legends
        line = "\N{ZERO WIDTH SPACE}" + line
    return line if len(line) <= width else line[: width - 1] + "\N{HORIZONTAL ELLIPSIS}"
