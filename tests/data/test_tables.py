import gzip
import os

import numpy as np
import pandas as pd
import pytest

from fairkernels.data.tables import read_table
from fairkernels.inputs.names import find_column

CLEAN = """id,age,income,city,label
007,31,1234.5,Oslo,Yes
008,45,-20.25,Bern,No
009,,3,Oslo,Yes
010,28,4000,Oslo,No
"""
EXPECTED = pd.DataFrame(
    {
        "id": ["007", "008", "009", "010"],
        "age": [31, 45, np.nan, 28],
        "income": [1234.5, -20.25, 3, 4000],
        "city": ["Oslo", "Bern", "Oslo", "Oslo"],
        "label": ["Yes", "No", "Yes", "No"],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAME_TABLE = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234").replace("4000", "4.000"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "currency": CLEAN.replace("1234.5", "$1234.5").replace("-20.25", "($20.25)"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "percent": CLEAN.replace(",3,", ",300%,"),
    "word for missing": CLEAN.replace("009,,", "009,n/a,"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "title": "Survey, wave 2\n\n" + CLEAN,
    "padded title": "Survey,,,,\n,,,,\n" + CLEAN,
    "two-line title": '"Survey\nwave 2",,,,\n' + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "names above names": "Who,,What,,Outcome\n" + CLEAN,
    "empty rows": CLEAN.replace("008", "\n,,,,\n  \n008") + ",,,,\n\n",
    "rule under the header": CLEAN.replace("007", "--,-,-,,---\n007"),
    "totals row": CLEAN + "Total,104,5217.25,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("s\n", "s,\n").replace("o\n", "o,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes after spaces": CLEAN.replace(",Bern", ', "Bern"'),
    "letter case": CLEAN.replace("3,Oslo", "3,OSLO."),
}


@pytest.fixture
def read(tmp_path):
    def read_text(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / name, **options)

    return read_text


@pytest.mark.parametrize("variant", SAME_TABLE)
def test_a_file_as_people_save_it_gives_the_clean_table(read, variant):
    pd.testing.assert_frame_equal(read(SAME_TABLE[variant]), EXPECTED, check_dtype=False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "3 fields where the header has 2"),
        ("a,a\n1,2\n", "named 'a'"),
        ("1.5,2\n3,4\n", "column names"),
        ("a;b\n1.234;x\n2.500;y\n", "'1.234', which could be"),
        ("a,b\nMünchen,1\n".encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unreadable_file_gets_a_message_with_the_cause(read, text, cause):
    with pytest.raises(ValueError, match=f"table.csv: .*{cause}"):
        read(text)


def test_a_workbook_is_refused_with_advice(read):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        read(b"PK", name="table.xlsx")


def test_another_column_settles_the_decimal_mark(read):
    assert read("a;b\n1.234;0,5\n2.500;1\n")["a"].tolist() == [1234, 2500]
    assert read("a;b\n1.234;0.5\n2.500;1\n")["a"].tolist() == [1.234, 2.5]


def test_ids_are_kept_exactly(read):
    table = read("a,b,c\n12345678901234567890,1.50,aB\n2,2,Ab\n", text_columns=["B", "c"])
    assert table.to_numpy().tolist() == [["12345678901234567890", "1.50", "aB"], ["2", "2", "Ab"]]


@pytest.mark.parametrize(("late", "read_as"), [("007", "007"), ("0x1F", "0x1F"), ("2,5", 2.5)])
def test_a_late_cell_decides_how_its_column_is_read(read, late, read_as):
    rows = "".join(f"{number};x\n" for number in range(100, 200))
    assert read(f"a;b\n{rows}{late};x\n")["a"].iloc[-1] == read_as


def test_na_is_a_name_in_a_text_column(read):
    assert read("region,x\nNA,1\nEU,2\n")["region"].tolist() == ["NA", "EU"]


@pytest.mark.parametrize("text", ["a,b\n", "a,b"])
def test_a_header_alone_is_a_table_with_no_rows(read, text):
    assert read(text).shape == (0, 2)


def test_a_compressed_or_very_wide_file(read):
    assert read(gzip.compress(CLEAN.encode()), name="table.csv.gz").equals(read(CLEAN))
    header = ",".join(f"feature_{'x' * 200}{number}" for number in range(700))
    assert read(header + "\n" + ",".join("1" * 700)).shape == (1, 700)


def test_one_column_and_unnamed_columns(read):
    assert read("a\n1\n2\n")["a"].tolist() == [1, 2]
    assert list(read(",a\n0,5\n1,6\n")) == ["Unnamed: 0", "a"]
    assert read("a,b,c,\nx,y,z,note\nx,y,z,\n").shape == (2, 4)


def test_floats_are_read_exactly(read):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 3)) ** 9, columns=list("abc"))
    assert read(table.to_csv(index=False)).equals(table)


def test_parquet_keeps_its_types_and_a_named_index(tmp_path):
    EXPECTED.set_index("id").to_parquet(tmp_path / "t.PARQUET")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.PARQUET"), EXPECTED)


def test_columns_are_found_whatever_their_spelling():
    assert find_column(["Work Hours", "age"], "work_hours") == "Work Hours"
    assert find_column(["Age", "age"], "age") == "age"
    with pytest.raises(ValueError, match="could be any of"):
        find_column(["Age", "age"], "AGE")
    with pytest.raises(ValueError, match=r"pool has no column 'incom'\. Did you mean 'income'"):
        find_column(EXPECTED, "incom", "pool")


def test_only_the_needed_columns_of_a_parquet_file_are_read(tmp_path):
    EXPECTED.set_index("id").to_parquet(tmp_path / "t.parquet")
    narrow = read_table(tmp_path / "t.parquet", needed=["LABEL", "id", "age"])
    pd.testing.assert_frame_equal(narrow, EXPECTED[["id", "age", "label"]])
    assert list(read_table(tmp_path / "t.parquet", needed=["age", "absent"])) == list(EXPECTED)


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("t.csv", os.mkfifo, "t.csv: expected a file"),
        ("t.csv", os.mkdir, "t.csv: expected a file"),
        ("t.csv.gz", lambda path: path.write_text(CLEAN), "t.csv.gz: "),
        ("t.parquet", lambda path: None, "No such file.*t.parquet"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, make, message):
    make(tmp_path / name)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read_table(tmp_path / name)
