"""One self-contained HTML page of text, tables and figures. Every string is escaped."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from os import PathLike
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from fairkernels.report import plots
from fairkernels.storage import atomic_write

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("fairkernels.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Page:
    """Collects blocks from top to bottom. The page runs no script and loads nothing."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self.title = title
        self.subtitle = subtitle
        self._blocks: list[dict[str, Any]] = []

    def section(self, heading: str, text: str = "") -> None:
        self._blocks.append({"kind": "heading", "text": heading})
        if text:
            self.paragraph(text)

    def paragraph(self, text: str) -> None:
        self._blocks.append({"kind": "paragraph", "text": text})

    def facts(self, values: Mapping[str, object]) -> None:
        """A row of cards, each with a label and a value."""
        facts = [(label, _show(value)) for label, value in values.items()]
        self._blocks.append({"kind": "facts", "facts": facts})

    def table(self, frame: pd.DataFrame, caption: str = "", folded: bool = False) -> None:
        """The frame's columns, without its index. A `folded` table opens from its caption."""
        rows = [[_show(value) for value in row] for row in frame.itertuples(index=False)]
        numeric = [
            all(row[column].lstrip("+-")[:1] in "0123456789\N{EN DASH}" for row in rows)
            for column in range(frame.shape[1])
        ]
        block = {"header": list(frame.columns), "rows": rows, "numeric": numeric}
        self._blocks.append({"kind": "table", "caption": caption, "folded": folded, **block})

    def figure(self, figure: Figure, caption: str) -> None:
        """Embed a figure as an image, where nothing in a label can act as markup."""
        drawing = io.BytesIO()
        with plots.style():
            figure.savefig(drawing, format="svg", metadata={"Date": None})
        data = base64.b64encode(drawing.getvalue()).decode("ascii")
        self._blocks.append({"kind": "figure", "data": data, "caption": caption})

    def render(self) -> str:
        template = _TEMPLATES.get_template("page.html")
        return template.render(title=self.title, subtitle=self.subtitle, blocks=self._blocks)

    def write(self, path: str | PathLike[str]) -> None:
        with atomic_write(path) as draft:
            draft.write_text(self.render(), encoding="utf-8")


def _show(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "\N{EN DASH}"
    if pd.api.types.is_float(value):
        return f"{value:,.3f}"
    if pd.api.types.is_integer(value) and abs(int(value)) >= 10_000:  # years keep their digits
        return f"{value:,}"
    return str(value)
