"""The NYPD's stop, question and frisk records: was the person frisked?

Features are an allow-list of what the officer knew before deciding. The records also give the
reasons for the frisk, searches, force, arrests and finds, all of which give the label away.
"""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike

import numpy as np
import pandas as pd

from fairkernels.data.table_stream import encode_tasks
from fairkernels.data.tables import read_table
from fairkernels.data.task_stream import TaskStream, cut_into_tasks

BOROUGHS = ("Bronx", "Brooklyn", "Manhattan", "Queens")

# A flag's column up to 2016, and from 2017 on where the new form has one.
FLAGS: dict[str, str | None] = {
    "offunif": "officer_in_uniform_flag",
    "othpers": "other_person_stopped_flag",
    "cs_descr": "suspects_actions_decription_flag",
    "cs_casng": "suspects_actions_casing_flag",
    "cs_lkout": "suspects_actions_lookout_flag",
    "cs_drgtr": "suspects_actions_drug_transactions_flag",
    "cs_vcrim": "backround_circumstances_violent_crime_flag",
    "cs_bulge": "suspects_actions_concealed_possession_weapon_flag",
    "cs_other": "suspects_actions_other_flag",
    "ac_proxm": "suspects_actions_proximity_to_scene_flag",
    **dict.fromkeys(("cs_objcs", "cs_cloth", "cs_furtv", "ac_rept", "ac_inves", "ac_evasv")),
    **dict.fromkeys(("ac_assoc", "ac_cgdir", "ac_incid", "ac_time", "ac_stsnd", "ac_other")),
}
# The other columns that are read: our name, the name up to 2016, the name from 2017 on.
FIELDS = (
    ("frisked", "frisked", "frisked_flag"),
    ("race", "race", "suspect_race_description"),
    ("borough", "city", "stop_location_boro_name"),
    ("time", "timestop", "stop_frisk_time"),
    ("precinct", "pct", "stop_location_precinct"),
    ("crime", "detailcm", "suspected_crime_description"),
    ("radio", "radio", "stop_was_initiated"),
    ("inside", "inout", "location_in_out_code"),
    ("jurisdiction", "trhsloc", "jurisdiction_code"),
    ("observed", "perobs", "observed_duration_minutes"),
    ("age", "age", "suspect_reported_age"),
    ("weight", "weight", "suspect_weight"),
    ("sex", "sex", "suspect_sex"),
    ("build", "build", "suspect_body_build_type"),
)
# The commonest suspected crimes: the code up to 2016 and the text from 2017 on.
CRIMES = {
    9: "ASSAULT",
    14: "BURGLARY",
    20: "CPW",
    23: "CRIMINAL MISCHIEF",
    24: "CRIMINAL POSSESSION OF CONTROLLED SUBSTANCE",
    27: "CRIMINAL POSSESSION OF MARIHUANA",
    28: "CRIMINAL SALE OF CONTROLLED SUBSTANCE",
    31: "CRIMINAL TRESPASS",
    45: "GRAND LARCENY",
    46: "GRAND LARCENY AUTO",
    60: "MENACING",
    68: "PETIT LARCENY",
    85: "ROBBERY",
}
YES, NO = ("Y", "1", "TRUE"), ("N", "0", "FALSE")
BLACK = ("B", "P", "BLACK", "BLACK HISPANIC")
UNREADABLE_DATES = 0.05  # a larger share means another layout, not slips of the pen
NOT_FEATURES = ("date", "borough", "black", "frisked")


def read_stops(path: str | PathLike[str]) -> pd.DataFrame:
    """Read one file of either schema into `date`, `borough`, `black`, `frisked` and features.

    A value that the record does not give is missing, in the first four columns too.
    """
    raw = read_table(path).rename(columns=lambda name: name.lower().replace(" ", "_"))
    new_schema = "frisked_flag" in raw
    date = "stop_frisk_date" if new_schema else "date" if "date" in raw else "datestop"
    flags = {old: name for old, new in FLAGS.items() if (name := new if new_schema else old)}
    sources = {ours: new if new_schema else old for ours, old, new in FIELDS} | flags
    if absent := [name for name in (date, *sources.values()) if name not in raw]:
        raise ValueError(f"{path} is not an NYPD stop-and-frisk file: it lacks {absent[:6]}")
    text = {ours: _as_text(raw[theirs]) for ours, theirs in sources.items()}
    clock = text["time"].str.split(":").str[0] if new_schema else text["time"]
    hour = _number(clock, 0, 2400) // (1 if new_schema else 100)
    crime = text["crime"] if new_schema else _number(text["crime"], 0, 999).map(CRIMES)
    columns = {
        "date": _as_date(raw[date], path),
        "borough": text["borough"].replace({"STATEN IS": "STATEN ISLAND", "": None}).str.title(),
        "black": text["race"].isin(BLACK).astype("boolean").mask(text["race"] == ""),
        "frisked": text["frisked"]
        .isin(YES)
        .astype("boolean")
        .where(text["frisked"].isin(YES + NO)),
        "age": _number(text["age"], 5, 98),
        "weight": _number(text["weight"], 50, 500),
        "log_minutes_observed": np.log1p(_number(text["observed"], 0, 999)),
        "hour_sin": np.sin(hour * np.pi / 12),
        "hour_cos": np.cos(hour * np.pi / 12),
        "female": text["sex"].str.startswith("F"),
        "inside": text["inside"] == "I",
        "radio": text["radio"].isin((*YES, "BASED ON RADIO RUN")),
        "crime": crime.where(crime.isin(CRIMES.values()), "OTHER"),
        "precinct": text["precinct"].str.lstrip("0"),
        "jurisdiction": text["jurisdiction"].where(text["jurisdiction"].isin(("H", "T")), "P"),
        "build": text["build"].str[0].where(text["build"].str[0].isin(("H", "M", "T")), "other"),
        **{name: text[name].isin(YES) for name in flags},
    }
    table = pd.DataFrame(columns)
    # As a number a flag takes one encoded column, where a category would take two.
    return table.astype(dict.fromkeys(("female", "inside", "radio", *flags), "int8"))


def stop_and_frisk_stream(
    paths: str | PathLike[str] | Sequence[str | PathLike[str]],
    years: Sequence[int] | None = None,
    *,
    boroughs: Sequence[str] = BOROUGHS,
    max_rows: int | None = None,
    seed: int = 0,
) -> TaskStream:
    """One task for each borough and quarter, borough by borough, with Black or not as the group.

    Files of both schemas can be given together; the features are then those that they share.
    """
    files = [paths] if isinstance(paths, str | PathLike) else paths
    stops = pd.concat([read_stops(path) for path in files], join="inner", ignore_index=True)
    year = stops["date"].dt.year
    if years is not None:
        present = sorted(int(value) for value in year.dropna().unique())
        if absent := [value for value in years if value not in present]:
            raise ValueError(f"the files have no stops in {absent}; they hold {present}")
        stops = stops[year.isin(years) | year.isna()]
    complete = stops[list(NOT_FEATURES)].notna().all(axis=1)
    notes = []
    if not complete.all():
        notes.append(f"Left out {(~complete).sum():,} rows with no date, borough, race or outcome.")
    stops = stops[complete]
    environments = {}
    for borough in map(str.title, boroughs):
        rows = np.flatnonzero(stops["borough"] == borough)
        quarters = stops["date"].iloc[rows].dt.to_period("Q")
        for quarter in sorted(quarters.unique()):
            environments[f"{borough} {quarter}"] = rows[(quarters == quarter).to_numpy()]
        if not len(rows):
            notes.append(f"The files have no stops in {borough}.")
    categories = dict.fromkeys(("crime", "precinct", "jurisdiction", "build"), "category")
    return encode_tasks(
        "New York stop-and-frisk",
        stops.drop(columns=list(NOT_FEATURES)).astype(categories),
        _two_names(stops["frisked"], "not frisked", "frisked"),
        _two_names(stops["black"], "not Black", "Black"),
        cut_into_tasks(environments, 1, max_rows, seed),
        notes,
    )


def _two_names(flags: pd.Series, no: str, yes: str) -> pd.Categorical:
    return pd.Categorical.from_codes(flags.to_numpy(dtype=int), categories=pd.Index([no, yes]))


def _as_text(column: pd.Series) -> pd.Series:
    """Upper-case text with "" for a blank, whatever type the reader found for the column."""
    codes, values = pd.factorize(column)
    names = [str(value).strip().upper().removesuffix(".0") for value in values]
    names = ["" if name == "(NULL)" else name for name in names]
    return pd.Series(np.array([*names, ""], dtype=object)[codes], index=column.index)


def _number(text: pd.Series, lowest: float, highest: float) -> pd.Series:
    """The records use `**`, 0 and 999, among others, for a value that is not known."""
    number = pd.to_numeric(text, errors="coerce").astype("float64")
    return number.where(number.between(lowest, highest))


def _as_date(column: pd.Series, path: object) -> pd.Series:
    if pd.api.types.is_datetime64_any_dtype(column):
        return column
    text = _as_text(column)
    # Without the month's leading zero, 1112014 would be read as the first of November.
    dates = pd.to_datetime(text.str.zfill(8), format="%m%d%Y", errors="coerce")
    for layout in ("%m/%d/%Y", "ISO8601"):
        dates = dates.fillna(pd.to_datetime(text[dates.isna()], format=layout, errors="coerce"))
    unread = text[dates.isna() & (text != "")]
    if len(unread) > UNREADABLE_DATES * len(text):
        raise ValueError(
            f"{path}: dates must be written as 1312014, 1/31/2014 or 2014-01-31, "
            f"got {unread.iloc[0]!r}"
        )
    return dates
