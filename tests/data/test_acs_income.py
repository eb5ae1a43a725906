import csv

import numpy as np
import pytest

from fairkernels.data import acs_codes
from fairkernels.data.acs_income import acs_income_stream, read_acs_income, state_stream


def dictionary(data_dir, edition, variable):
    path = data_dir / "formats" / "acs" / f"PUMS_Data_Dictionary_{edition}.csv"
    with path.open(encoding="latin-1", newline="") as file:
        rows = [row for row in csv.reader(file) if row[:2] == ["VAL", variable]]
    return {int(row[4]): row[6] for row in rows if row[4].isdigit()}


def test_both_occupation_lists_map_onto_the_same_codes(data_dir):
    old, *newer = (
        {
            acs_codes.OCCUPATION_CROSSWALK.get(code, code)
            for code in dictionary(data_dir, one, "OCCP")
        }
        for one in ("2013-2017", "2018", "2019")
    )
    assert len(old) > 450 and newer == [old, old]


def test_major_groups_match_the_dictionary_prefixes(data_dir):
    titles = dictionary(data_dir, "2013-2017", "OCCP")
    del titles[9920]
    groups = acs_codes.name_ranges(np.array(list(titles)), acs_codes.OCCUPATION_GROUPS)
    assert groups.tolist() == [title[:3] for title in titles.values()]


def test_every_relationship_of_2019_has_a_counterpart(data_dir):
    assert set(acs_codes.RELSHIPP_TO_RELP) == set(dictionary(data_dir, "2019", "RELSHIPP"))
    assert set(acs_codes.RELSHIPP_TO_RELP.values()) == set(dictionary(data_dir, "2018", "RELP")) - {
        11
    }


def test_the_code_change_of_2018_is_no_drift(data_dir):
    path = data_dir / "acs_income_ca_mi_2014_2018.parquet"
    table = read_acs_income(path, ["CA"], detailed=True)
    before, after = (table["OCCP"][table["year"] == year] for year in (2014, 2018))
    assert (~after.isin(before)).mean() < 0.005
    coarse = read_acs_income(path, ["CA"]).groupby("year")["OCCP"].value_counts(normalize=True)
    assert (coarse[2014] - coarse[2018]).abs().max() < 0.015


def test_the_state_stream(data_dir):
    stream = state_stream(data_dir / "acs_income_2018_states.parquet")
    assert [task.name[:2] for task in stream] == np.repeat(["CA", "TX", "NY", "MS"], 3).tolist()
    assert [len(task) for task in stream] == [5000] * 9 + [1759, 1759, 1758]
    assert stream.group_names == ("male", "female")
    for task in stream:  # File order is not random, so this needs the shuffle.
        men, women = (task.labels[task.groups == sex].float().mean() for sex in (0, 1))
        assert 0.15 < women < men < 0.55
    assert "row" not in " ".join(stream.notes)


def test_a_stream_by_year_and_race(data_dir):
    table = read_acs_income(data_dir / "acs_income_ca_mi_2014_2018.parquet", ["MI"])
    stream = acs_income_stream(table, "year", group="rac1p", parts=2, max_rows=1000)
    assert [task.name for task in stream] == ["2014 1/2", "2014 2/2", "2018 1/2", "2018 2/2"]
    assert stream.group_names[stream.tasks[0].groups.mode().values] == "White"


def test_a_state_that_the_file_lacks_is_named(data_dir):
    with pytest.raises(ValueError, match=r"no rows for state \['TX'\].*'CA', 'MI'"):
        read_acs_income(data_dir / "acs_income_ca_mi_2014_2018.parquet", ["CA", "TX"])
