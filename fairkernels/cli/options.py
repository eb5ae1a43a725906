"""Options that hold several values: names, whole numbers and the edges of buckets."""

import re
from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand

MAX_NUMBERS = 1000


class ListOptions(TyperCommand):
    """Reads `--group a b` as `--group a --group b`, unless the command still lacks its path."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options: dict[str, Any] = {name: param for param in self.params for name in param.opts}
        lacks_path = any(param.param_type_name == "argument" for param in self.params)
        spelled: list[str] = []
        name, option, wants_value = "", None, False
        for word in args:
            if wants_value:
                wants_value = False
            elif word.startswith("--") or word == "-h":
                name, has_value, _ = word.partition("=")
                option = options.get(name)
                wants_value = option is not None and not (option.is_flag or has_value)
            elif option is not None and option.multiple and not lacks_path:
                spelled.append(name)
            else:
                option, lacks_path = None, False
            spelled.append(word)
        return super().parse_args(ctx, spelled)


def split_names(values: Iterable[str] | None) -> list[str]:
    """Let a repeatable option also take a list: `--group sex,race`."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def whole_numbers(text: str, option: str) -> list[int]:
    """Whole numbers from a list such as `0-2,7`."""
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= MAX_NUMBERS:
            raise ValueError(
                f"{option} must list whole numbers or rising ranges of at most {MAX_NUMBERS:,}, "
                f"as in 0-2,7; got {text!r}"
            )
        numbers += span
    return list(dict.fromkeys(numbers))


def bucket_edges(values: Iterable[str] | None) -> dict[str, list[float]]:
    """Each column's edges, from options such as `age=30,50`."""
    buckets = {}
    for text in values or ():
        column, _, edges = text.rpartition("=")
        try:
            buckets[column] = [float(edge) for edge in edges.split(",")]
        except ValueError:
            column = ""
        if not column:
            raise ValueError(
                f"--bucket: expected a column and its edges, as in age=30,50, got {text!r}"
            )
    return buckets
