import csv

import pandas as pd
import pytest
from rich.console import Console

from fairkernels.data.tables import read_table
from fairkernels.report.table_files import check_format, write_csv
from fairkernels.report.terminal import text_table

AWKWARD = ["=1+1", "+cmd", "-x", "@SUM(A1)", "'=quoted", "007", 'a,"b"', "two\nlines", "é;漢"]


def test_no_cell_is_a_formula_and_all_come_back(tmp_path):
    table = pd.DataFrame({"=id": AWKWARD, "score": -1.5})
    write_csv([table[:4], table[4:]], tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    assert not any(row[0].startswith(tuple("=+-@")) for row in rows)
    write_csv(table, tmp_path / "whole.csv")
    assert (tmp_path / "whole.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert read_table(tmp_path / "whole.csv").equals(table)
    assert rows[1][1] == "-1.5"
    pd.testing.assert_frame_equal(read_table(tmp_path / "out.csv"), table)


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    def chunks():
        yield pd.DataFrame({"a": [1]})
        raise OSError("disk full")

    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(OSError, match="disk full"):
        write_csv(chunks(), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_markup_and_escape_sequences_are_shown_as_typed():
    console = Console(width=120, color_system=None)
    with console.capture() as capture:
        console.print(text_table(["[/b]"], [["[red]x[/red] :smile:"], ["\x1b[2J\u202e"]], "[i]t"))
    for shown in ("[/b]", "[red]x[/red] :smile:", r"\x1b[2J\u202e", "[i]t"):
        assert shown in capture.get()


@pytest.mark.parametrize("name", ["out.csv.gz", "out.feather", "out.zip"])
def test_a_name_that_promises_another_format_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="must be a"):
        check_format(tmp_path / name)
