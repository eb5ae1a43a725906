"""Writing tables atomically, as Parquet or as CSV in which users' text stays text."""

from __future__ import annotations

import codecs
import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from fairkernels.data.tables import FORMULA_START, PARQUET_SUFFIXES
from fairkernels.storage import atomic_write


def check_format(path: Path) -> None:
    if path.suffix.lower() not in ("", ".csv", ".txt", *PARQUET_SUFFIXES):
        raise ValueError(f"cannot write {path}: --out must be a .csv or a .parquet file")


def write_tables(tables: Iterable[pd.DataFrame], path: Path) -> None:
    """Write the chunks of a table as Parquet or CSV, by the file's suffix."""
    if path.suffix.lower() not in PARQUET_SUFFIXES:
        write_csv(tables, path)
        return
    chunks = map(_arrow, tables)
    first = next(chunks)
    text = [field.name for field in first.schema if not pa.types.is_primitive(field.type)]
    with (
        atomic_write(path) as draft,
        pq.ParquetWriter(draft, first.schema, use_dictionary=text) as writer,
    ):
        for chunk in itertools.chain([first], chunks):
            writer.write_table(chunk.cast(first.schema))


def _arrow(table: pd.DataFrame) -> pa.Table:
    """Text and categories become plain strings, so that all chunks have one schema."""
    text = {name: "string" for name, kind in table.dtypes.items() if kind.kind == "O"}
    return pa.Table.from_pandas(table.astype(text), preserve_index=False)


def write_csv(tables: pd.DataFrame | Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write a table, or its chunks, without the index.

    Text is quoted. Text that a spreadsheet would run as a formula gets a leading apostrophe,
    which `read_table` removes again.
    """
    chunks = [tables] if isinstance(tables, pd.DataFrame) else tables
    with atomic_write(path) as draft, draft.open("wb") as file:
        for position, chunk in enumerate(chunks):
            names = _guarded(pa.array([str(name) for name in chunk.columns])).to_pylist()
            table = pa.table([_cells(column) for _, column in chunk.items()], names=names)
            if position == 0 and not _is_ascii(table):
                file.write(codecs.BOM_UTF8)  # without it, spreadsheets garble accents
            arrow_csv.write_csv(table, file, arrow_csv.WriteOptions(include_header=position == 0))


def _is_ascii(table: pa.Table) -> bool:
    texts = [column for column in table.columns if not pa.types.is_primitive(column.type)]
    texts.append(pa.array(table.column_names))
    return all(pc.all(pc.string_is_ascii(text), min_count=0).as_py() for text in texts)


def _cells(column: pd.Series[Any]) -> pa.Array:
    if column.dtype.kind in "iufb":
        return pa.array(column, from_pandas=True)
    return _guarded(pa.array(column.astype("string"), from_pandas=True))


def _guarded(cells: pa.Array) -> pa.Array:
    guarded = pc.replace_substring_regex(cells, f"^({FORMULA_START})", r"'\1")
    return pc.if_else(pc.match_substring_regex(cells, r"^-[1-9]\d*(\.\d+)?$"), cells, guarded)
