"""ACSIncome (Ding et al., 2021) as a table that is alike in every year, and as a task stream."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike

import numpy as np
import pandas as pd

from fairkernels.data import acs_codes
from fairkernels.data.table_stream import encode_tasks
from fairkernels.data.tables import read_table
from fairkernels.data.task_stream import TaskStream, cut_into_tasks, rows_by_value
from fairkernels.inputs.names import find_column

FEATURES = ("AGEP", "COW", "SCHL", "MAR", "OCCP", "POBP", "RELP", "WKHP", "SEX", "RAC1P")
CATEGORIES = ("COW", "MAR", "OCCP", "POBP", "RELP", "SEX", "RAC1P")
COLUMNS = ("year", "state", *FEATURES, "label")
CLASS_NAMES = ("at most $50,000", "above $50,000")
SEX_NAMES = {1: "male", 2: "female"}
RACE_NAMES = {
    1: "White",
    2: "Black",
    3: "American Indian",
    4: "Alaska Native",
    5: "Native, tribe unspecified",
    6: "Asian",
    7: "Pacific Islander",
    8: "other race",
    9: "two or more races",
}
STATE_STREAM = ("CA", "TX", "NY", "MS")


def harmonise(table: pd.DataFrame, detailed: bool = False) -> pd.DataFrame:
    """Give each code one meaning in all years, and type the codes as categories.

    Occupation becomes one of 25 major groups and birthplace a world region, unless `detailed`.
    """
    table = table.astype(dict.fromkeys(("year", *FEATURES, "label"), "int64"))
    table["RELP"] = table["RELP"].replace(acs_codes.MERGED_RELP)
    table["OCCP"] = table["OCCP"].map(acs_codes.OCCUPATION_CROSSWALK).fillna(table["OCCP"])
    table["OCCP"] = table["OCCP"].astype("int64")
    if not detailed:
        table["OCCP"] = acs_codes.name_ranges(table["OCCP"].to_numpy(), acs_codes.OCCUPATION_GROUPS)
        table["POBP"] = acs_codes.name_ranges(table["POBP"].to_numpy(), acs_codes.BIRTH_REGIONS)
    table["state"] = table["state"].astype(str)
    return table[list(COLUMNS)].astype(dict.fromkeys(CATEGORIES, "category")).reset_index(drop=True)


def read_acs_income(
    path: str | PathLike[str],
    states: Sequence[str] | None = None,
    years: Sequence[int] | None = None,
    detailed: bool = False,
) -> pd.DataFrame:
    """Read a table with `year`, `state`, the ten ACSIncome features and `label`, harmonised."""
    table = read_table(path)
    table = table[[find_column(table, name) for name in COLUMNS]].set_axis(COLUMNS, axis=1)
    states = None if states is None else [state.upper() for state in states]
    for column, wanted in (("state", states), ("year", years)):
        if wanted is not None:
            present = sorted(table[column].unique().tolist())
            if absent := [value for value in wanted if value not in present]:
                raise ValueError(f"{path} has no rows for {column} {absent}; it holds {present}")
            table = table[table[column].isin(wanted)]
    if incomplete := [name for name in COLUMNS if table[name].isna().any()]:
        raise ValueError(f"{path} has empty cells in {incomplete}; ACSIncome has none")
    return harmonise(table, detailed)


def acs_income_stream(
    table: pd.DataFrame,
    by: str = "state",
    order: Sequence[str] | Sequence[int] | None = None,
    *,
    group: str = "SEX",
    parts: int = 3,
    max_rows: int | None = 15_000,
    seed: int = 0,
) -> TaskStream:
    """Cut a harmonised table into `parts` tasks for each state or year, in `order` or sorted."""
    if by not in ("state", "year"):
        raise ValueError(f"by must be 'state' or 'year', got {by!r}")
    names = {"SEX": SEX_NAMES, "RAC1P": RACE_NAMES}.get(group.upper())
    if names is None:
        raise ValueError(f"group must be 'SEX' or 'RAC1P', got {group!r}")
    values = table[by].to_numpy()
    environments = rows_by_value(values, np.unique(values) if order is None else order)
    if absent := [name for name, rows in environments.items() if not len(rows)]:
        raise ValueError(f"the table has no rows for {by} {absent}")
    return encode_tasks(
        f"ACSIncome by {by}",
        table[list(FEATURES)],
        pd.Categorical.from_codes(table["label"], categories=pd.Index(CLASS_NAMES)),
        pd.Categorical(table[group.upper()].map(names)),
        cut_into_tasks(environments, parts, max_rows, seed),
    )


def state_stream(path: str | PathLike[str], seed: int = 0) -> TaskStream:
    """2018 in CA, TX, NY and MS: at most 15,000 random rows and three tasks each, by sex."""
    table = read_acs_income(path, STATE_STREAM, [2018])
    return acs_income_stream(table, "state", STATE_STREAM, seed=seed)
