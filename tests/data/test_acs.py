import io
import random
import sys
import zipfile
from types import SimpleNamespace

import pytest
import requests
import torch

from fairkernels.data.acs import load_acs_income
from fairkernels.data.acs_income import CATEGORIES, COLUMNS, FEATURES
from fairkernels.inputs.table_encoder import TableEncoder
from tests.data.census_files import people, write_person_file


@pytest.fixture(autouse=True)
def census(monkeypatch):
    """Stands in for the network in every test here. `reply` is bytes or an exception."""
    server = SimpleNamespace(reply=AssertionError("unexpected download"), urls=[])

    def get(url, timeout=None):
        server.timeout = timeout
        server.urls.append(url)
        if isinstance(server.reply, BaseException):
            raise server.reply
        return SimpleNamespace(content=server.reply)

    monkeypatch.setattr(requests, "get", get)
    return server


def archive(name="psam_p06.csv"):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as file:
        file.writestr(name, people(2018).to_csv(index=False))
    return packed.getvalue()


def test_all_six_years_load_under_both_file_names(tmp_path):
    for year in range(2014, 2020):
        write_person_file(tmp_path, "CA", year, people(year, seed=year))
    table = load_acs_income(tmp_path, ["ca"])
    assert tuple(table.columns) == COLUMNS
    assert table.groupby("year").size().to_dict() == dict.fromkeys(range(2014, 2020), 60)
    assert {name for name in table if table[name].dtype == "category"} == set(CATEGORIES)


def test_the_filter_and_the_label_are_those_of_acs_income(tmp_path):
    columns = {
        "AGEP": [16, 17, 30, 30, 30, 5],
        "PINCP": [9e4, 50_000, 50_001, 100, 9e4, None],
        "WKHP": [40, 40, 40, 40, None, None],
    }
    write_person_file(tmp_path, "TX", 2016, people(2016, 6, **columns))
    table = load_acs_income(tmp_path, ["TX"], [2016])
    assert table[["AGEP", "label"]].values.tolist() == [[17, 0], [30, 1]]


@pytest.mark.parametrize("detailed", [False, True])
def test_the_same_people_encode_alike_in_2017_2018_and_2019(tmp_path, detailed):
    # Reference person, spouses, partner, child, boarder or housemate, foster child, inmate.
    relp, relshipp = [0, 1, 1, 13, 2, 11, 12, 14, 16], [20, 21, 23, 24, 25, 34, 34, 35, 37]
    # Among them a developer, a stock clerk and a care aide; the last two changed major group.
    old = [1020, 5620, 4610, 3600, 50, 430, 9140, 10, 2200]
    new = [1021, 9645, 3602, 3603, 52, 440, 9142, 10, 2205]
    write_person_file(tmp_path, "CA", 2017, people(2017, 9, RELP=relp, OCCP=old))
    write_person_file(tmp_path, "CA", 2018, people(2018, 9, RELP=relp, OCCP=new))
    write_person_file(tmp_path, "CA", 2019, people(2019, 9, RELSHIPP=relshipp, OCCP=new))
    table = load_acs_income(tmp_path, ["CA"], [2017, 2018, 2019], detailed=detailed)
    features = table[list(FEATURES)]
    first, second, third = TableEncoder().fit(features[:9]).transform(features).split(9)
    assert torch.equal(first, second) and torch.equal(first, third)
    assert table["RELP"].nunique() == 7


def test_reading_leaves_the_global_generator_alone(tmp_path):
    write_person_file(tmp_path, "CA", 2018, people(2018))
    before = random.getstate()
    load_acs_income(tmp_path, ["CA"], [2018])
    assert random.getstate() == before


def test_nothing_is_fetched_unless_asked(tmp_path, census):
    with pytest.raises(FileNotFoundError, match=r"CA 2018.*--download"):
        load_acs_income(tmp_path, ["CA"], [2018])
    assert not census.urls and not list(tmp_path.iterdir())


def damaged_inside():
    """Unpacks to the end, and only then fails its checksum."""
    return archive().replace(b"2018HU0000059", b"2018HU9999959")


@pytest.mark.parametrize(
    "reply",
    [
        requests.ConnectionError("no route"),
        b"<html>503 Service Unavailable</html>",
        archive()[:500],
        archive("other.csv"),
        damaged_inside(),
    ],
    ids=["offline", "error page", "cut short", "wrong content", "checksum"],
)
def test_a_failed_download_is_one_message_and_leaves_no_cache(tmp_path, census, capsys, reply):
    census.reply = reply
    with pytest.raises(OSError, match=r"could not download .* CA 2018") as failure:
        load_acs_income(tmp_path, ["CA"], [2018], download=True)
    assert "\n" not in str(failure.value)
    assert capsys.readouterr() == ("", "")
    assert not list((tmp_path / "2018" / "1-Year").iterdir())

    census.reply = archive()
    for _ in range(2):
        assert len(load_acs_income(tmp_path, ["CA"], [2018], download=True)) == 60
    assert len(census.urls) == 2
    assert [path.name for path in tmp_path.rglob("*.*")] == ["psam_p06.csv"]


def test_a_stalled_download_times_out(tmp_path, census):
    census.reply = requests.ReadTimeout("Read timed out")
    with pytest.raises(OSError, match=r"could not download .*timed out"):
        load_acs_income(tmp_path, ["CA"], [2018], download=True)
    assert census.timeout == 60
    assert sys.modules["folktables.load_acs"].requests is requests


def test_an_interrupted_download_leaves_no_cache(tmp_path, census):
    census.reply = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        load_acs_income(tmp_path, ["CA"], [2018], download=True)
    assert not list((tmp_path / "2018" / "1-Year").iterdir())


@pytest.mark.parametrize("kept", [0, 20, -15])
def test_a_cached_file_that_is_cut_short_is_named(tmp_path, kept):
    path = write_person_file(tmp_path, "CA", 2018, people(2018))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"psam_p06\.csv is not a whole"):
        load_acs_income(tmp_path, ["CA"], [2018])


@pytest.mark.parametrize(
    ("states", "years", "word"), [(["XX"], [2018], "states"), (["CA"], [2013], "years")]
)
def test_unknown_states_and_years_are_refused(tmp_path, states, years, word):
    with pytest.raises(ValueError, match=word):
        load_acs_income(tmp_path, states, years, download=True)
