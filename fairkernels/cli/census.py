"""ACSIncome for the commands that stream it."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fairkernels.cli.console import say
from fairkernels.data.acs_income import read_acs_income


def read_census(
    path: Path, states: list[str], years: Sequence[int] | None, download: bool
) -> pd.DataFrame:
    """From a table or a folktables folder. Without `years`, all of them."""
    if path.is_file():
        return read_acs_income(path, states, years)
    from fairkernels.data.acs import YEARS, load_acs_income

    def announce(state: str, year: int) -> None:
        say(f"ACS person file: {state} {year}")

    return load_acs_income(path, states, years or YEARS, download, on_file=announce)
