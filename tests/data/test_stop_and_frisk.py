import numpy as np
import pandas as pd
import pytest

from fairkernels.data.stop_and_frisk import FIELDS, FLAGS, read_stops, stop_and_frisk_stream

OLD = {
    **dict.fromkeys(FLAGS, "N"),
    **{"datestop": "1112014", "frisked": "Y", "race": "P", "city": "STATEN IS", "timestop": "630"},
    **{"pct": "120", "detailcm": " 20", "radio": "Y", "inout": "I", "trhsloc": "H", "age": "31"},
    **{"perobs": "2.00", "weight": "150", "sex": "F", "build": "T", "cs_casng": "Y"},
}
NEW = {
    **{name: "(null)" for name in FLAGS.values() if name},
    **dict(
        zip(
            (new for _, _, new in FIELDS),
            [
                "Y",
                "BLACK HISPANIC",
                "STATEN ISLAND",
                "6:30:00",
                "120",
                "CPW",
                "Based on Radio Run",
                "I",
                "H",
                "2",
                "31",
                "150",
                "FEMALE",
                "THN",
            ],
            strict=True,
        )
    ),
    **{"stop_frisk_date": "1/11/2014", "suspects_actions_casing_flag": "Y"},
}


def read(tmp_path, *rows, **options):
    pd.DataFrame(rows).to_csv(tmp_path / "stops.csv", index=False, **options)
    return read_stops(tmp_path / "stops.csv")


def test_one_stop_reads_the_same_in_both_schemas(tmp_path):
    old = read(tmp_path, OLD).iloc[0]
    new = read(tmp_path, {name.upper(): value for name, value in NEW.items()}).iloc[0]
    assert new.to_dict() == old[new.index].to_dict()
    assert old["date"] == pd.Timestamp(2014, 1, 11)
    assert old[["borough", "black", "frisked", "crime", "cs_casng", "cs_lkout"]].tolist() == [
        "Staten Island",
        True,
        True,
        "CPW",
        1,
        0,
    ]


def test_the_quirks_of_the_raw_files(tmp_path):
    summer = OLD | {"datestop": "11012014", "cs_casng": "1", "cs_lkout": " ", "radio": "0"}
    blank = dict.fromkeys(OLD, " ")
    stops = read(tmp_path, OLD, summer | {"age": "**"}, blank, encoding="utf-8-sig")
    assert stops["date"].dt.month.tolist() == [1, 11]
    assert stops[["cs_casng", "cs_lkout", "radio"]].values.tolist() == [[1, 0, 1], [1, 0, 0]]
    assert stops["age"].isna().tolist() == [False, True]


def test_dates_that_a_spreadsheet_rewrote(tmp_path):
    iso = read(tmp_path, NEW | {"stop_frisk_date": "2017-02-01 00:00:00"})
    assert iso["date"].tolist() == [pd.Timestamp(2017, 2, 1)]
    with pytest.raises(ValueError, match="got '16/1/2017'"):
        read(tmp_path, NEW, NEW | {"stop_frisk_date": "16/1/2017"})


def test_another_table_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not an NYPD stop-and-frisk file"):
        read(tmp_path, {"a": 1, "b": 2})


def test_2014_gives_sixteen_tasks(data_dir):
    path = data_dir / "nypd_sqf_2014_2016.parquet"
    stream = stop_and_frisk_stream(path, [2014])
    raw = pd.read_parquet(path).query("year == 2014 and city != 'STATEN ISLAND'")
    expected = raw.assign(black=raw["race"].isin(["B", "P"])).groupby(
        [raw["city"].astype(str), "quarter"]
    )
    assert len(stream) == 16
    assert [[len(task), int(task.labels.sum()), int(task.groups.sum())] for task in stream] == [
        [len(rows), rows["frisked"].sum(), rows["black"].sum()] for _, rows in expected
    ]


@pytest.mark.parametrize(
    ("year", "after_the_decision"),
    [
        (
            2014,
            r"^(rf_|sb_|pf_|search|arst|sum|contra|perstop|pistol|rifl|aslt|knif|mach|othrw|force)",
        ),
        (
            2017,
            r"^(SEARCH|PHYSICAL|SUSPECT_ARREST|SUMMONS|STOP_DURATION|FIREARM|KNIFE|WEAPON|DEMEAN)",
        ),
    ],
)
def test_nothing_recorded_after_the_decision_is_read(data_dir, tmp_path, year, after_the_decision):
    path = data_dir / "formats" / "sqf" / f"sqf-{year}.sample.csv"
    raw = pd.read_csv(path, dtype=str, keep_default_na=False)
    leaks = raw.filter(regex=after_the_decision).columns
    raw[leaks] = "N"
    raw.to_csv(tmp_path / "blinded.csv", index=False)
    assert len(leaks) > 20
    blinded = stop_and_frisk_stream(tmp_path / "blinded.csv")
    assert blinded.fingerprint == stop_and_frisk_stream(path).fingerprint


def test_raw_files_of_both_schemas_make_one_stream(data_dir):
    paths = sorted((data_dir / "formats" / "sqf").glob("*.csv"))
    stream = stop_and_frisk_stream(paths, boroughs=["staten island", "Queens"])
    assert sum(len(task) for task in stream if "Staten" in task.name and "2014" in task.name) == 49
    assert {task.name[-6:-2] for task in stream} == {"2014", "2016", "2017"}
    assert all(np.isfinite(task.load().numpy()).all() for task in stream)
    assert "Left out 26 rows" in stream.notes[0]
    with pytest.raises(ValueError, match=r"no stops in \[2015\]"):
        stop_and_frisk_stream(paths, [2015])
