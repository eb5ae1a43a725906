"""Options that take several values at once."""

from typing import Any

from typer.core import TyperCommand


class ListOptions(TyperCommand):
    """Reads `--group a b` as `--group a --group b`, in commands with no positional argument."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if any(param.param_type_name == "argument" for param in self.params):
            return super().parse_args(ctx, args)
        repeatable = {name for param in self.params if param.multiple for name in param.opts}
        spelled: list[str] = []
        option = None
        for word in args:
            if word.startswith("--"):
                option = word.partition("=")[0]
            elif option in repeatable and spelled[-1] != option and word != "-h":
                spelled.append(option)
            spelled.append(word)
        return super().parse_args(ctx, spelled)
