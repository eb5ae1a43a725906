"""ACSIncome from the Census Bureau's person files, through folktables."""

from __future__ import annotations

import contextlib
import functools
import io
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from folktables import ACSDataSource
from folktables.acs import adult_filter
from folktables.load_acs import initialize_and_download, state_list

from fairkernels.data.acs_codes import RELSHIPP_TO_RELP
from fairkernels.data.acs_income import FEATURES, harmonise

YEARS = range(2014, 2020)
HORIZON = "1-Year"
INCOME_THRESHOLD = 50_000
STALL_SECONDS = 60


def load_acs_income(
    root: str | PathLike[str],
    states: Sequence[str],
    years: Sequence[int] = YEARS,
    download: bool = False,
    detailed: bool = False,
    on_file: Callable[[str, int], None] | None = None,
) -> pd.DataFrame:
    """ACSIncome for these states and years, in the form that `read_acs_income` gives.

    `root` is a folktables cache (ROOT/YEAR/1-Year/...). With `download`, missing files are fetched
    into it from census.gov. `on_file(state, year)` is called before each file is fetched or read.
    """
    states = [state.upper() for state in states]
    if not states or not set(states) <= set(state_list):
        raise ValueError(f"states must be postal codes such as CA or TX, got {states}")
    if not years or not set(years) <= set(YEARS):
        raise ValueError(f"years must lie between {YEARS[0]} and {YEARS[-1]}, got {list(years)}")
    tables = []
    for year in years:
        for state in states:
            if on_file is not None:
                on_file(state, year)
            path = _person_file(Path(root), state, year, download)
            tables.append(_read_income(Path(root), path, state, year))
    return harmonise(pd.concat(tables, ignore_index=True), detailed)


def _person_file(root: Path, state: str, year: int, download: bool) -> Path:
    folder = root / str(year) / HORIZON
    try:
        return Path(initialize_and_download(str(folder), state, year, HORIZON, "person"))
    except FileNotFoundError:
        if not download:
            raise FileNotFoundError(
                f"{folder} has no ACS person file for {state} {year}; "
                "allow the download (--download, or download=True) or put the file there"
            ) from None
    return _download(folder, state, year)


def _download(folder: Path, state: str, year: int) -> Path:
    """Fetch into a scratch folder, and move the file into the cache only once it is whole.

    folktables prints a failure in place of raising it, keeps whatever arrived, and trusts any
    file that it finds on the next run.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".download-") as scratch:
        with contextlib.redirect_stdout(io.StringIO()) as printed, _stalls_time_out():
            fetched = Path(
                initialize_and_download(scratch, state, year, HORIZON, "person", download=True)
            )
        _, failed, cause = printed.getvalue().partition("Exception:")
        if failed or not fetched.is_file():
            raise OSError(
                f"could not download the ACS person file for {state} {year} from census.gov "
                f"({' '.join(cause.split()) or 'no file arrived'}). Nothing was added to {folder}: "
                f"try again, or put {fetched.name} there yourself"
            )
        return fetched.replace(folder / fetched.name)


def _read_income(root: Path, path: Path, state: str, year: int) -> pd.DataFrame:
    source = ACSDataSource(str(year), HORIZON, "person", root_dir=str(root))
    try:
        with _global_random_state_kept():
            people = source.get_data(states=[state])
        if people.iloc[-1:, -1].isna().all():  # the last field is a weight, which everyone has
            raise ValueError("the file is cut short")
        people = adult_filter(people)
        if year >= 2019:
            people = people.assign(RELP=people["RELSHIPP"].map(RELSHIPP_TO_RELP))
        table = people[list(FEATURES)].astype("int64")
    except (KeyError, ValueError, TypeError, StopIteration) as error:
        raise ValueError(
            f"{path} is not a whole {year} ACS person file ({error!r}); delete it to fetch it again"
        ) from None
    return table.assign(year=year, state=state, label=people["PINCP"] > INCOME_THRESHOLD)


@contextlib.contextmanager
def _stalls_time_out() -> Iterator[None]:
    """folktables takes no timeout, and without one requests ignores the sockets' default too."""
    names = initialize_and_download.__globals__
    requests = names["requests"]
    names["requests"] = SimpleNamespace(get=functools.partial(requests.get, timeout=STALL_SECONDS))
    try:
        yield
    finally:
        names["requests"] = requests


@contextlib.contextmanager
def _global_random_state_kept() -> Iterator[None]:
    """folktables reseeds Python's global generator on every read."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)
