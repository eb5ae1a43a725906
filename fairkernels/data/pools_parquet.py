"""Pool shards in Parquet: features in columns or in one list column, or whole table rows."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from fairkernels.density.sources import MAX_CHUNK_ROWS, chunk_rows
from fairkernels.inputs.arrays import as_tensor
from fairkernels.inputs.names import find_column, is_id_name

_READ_BUFFER_BYTES = 1 << 16
_PAGE_BYTES = 1 << 20  # what Parquet writers use unless told otherwise
_BAND_BYTES = 144 * _PAGE_BYTES


@dataclass(frozen=True, eq=False)
class ParquetShard:
    """Rows are decoded a chunk at a time, so a row group need not fit in memory."""

    path: Path
    columns: tuple[str, ...]
    group_starts: tuple[int, ...]  # and, last, the number of rows
    width: int
    frames: bool

    @property
    def num_rows(self) -> int:
        return self.group_starts[-1]

    @property
    def layout(self) -> str:
        return "table rows" if self.frames else f"rows of shape ({self.width},)"

    @property
    def reading(self) -> str:
        return f"{self.columns} {self.frames}"

    def cuts(self) -> list[int]:
        """Reading can start only where a row group does. Small groups are joined."""
        cuts = [0]
        for start in self.group_starts:
            if start - cuts[-1] >= MAX_CHUNK_ROWS or cuts[-1] < start == self.num_rows:
                cuts.append(start)
        return cuts

    def chunks(self, start: int, stop: int) -> Iterator[Any]:
        groups = [i for i, first in enumerate(self.group_starts[:-1]) if start <= first < stop]
        for batch in self._batches(groups):
            yield _frame(batch) if self.frames else self._matrix(batch, start)
            start += batch.num_rows

    def take(self, rows: Any, columns: Sequence[str] | None = None) -> Any:
        """The rows at these rising positions, as chunks hold them or as a frame of `columns`."""
        names = self.columns
        if columns is not None:
            names = _found(self._schema.names, columns, self.path)
        table = _side_by_side([self._take_band(rows, band) for band in self._bands(names)])
        return _frame(table) if self.frames or columns is not None else self._matrix(table, 0)

    @property
    def _schema(self) -> Any:
        with _opened(self.path, _footer(self)) as file:
            return file.schema_arrow

    def _take_band(self, rows: Any, names: Sequence[str]) -> Any:
        found = []
        for group, (start, stop) in enumerate(itertools.pairwise(self.group_starts)):
            wanted = rows[(rows >= start) & (rows < stop)] - start
            for batch in self._decoded([group], names) if len(wanted) else ():
                found.append(batch.take(wanted[wanted < batch.num_rows]))
                wanted = wanted[wanted >= batch.num_rows] - batch.num_rows
                if not len(wanted):
                    break
        return pa.Table.from_batches(found) if found else self._schema.empty_table().select(names)

    def _bands(self, names: Sequence[str]) -> list[Sequence[str]]:
        """The columns in sets that can be decoded at once. Each holds a page and a dictionary."""
        longest = max(np.diff(self.group_starts), default=0)
        size = _BAND_BYTES // min(max(8 * int(longest), 1), _PAGE_BYTES)
        return [names[start : start + size] for start in range(0, len(names), size)]

    def _batches(self, groups: list[int]) -> Iterator[Any]:
        bands = self._bands(self.columns)
        if len(bands) == 1:
            yield from self._decoded(groups, self.columns)
            return
        # Decoding cannot pause and free a column's pages, so each band goes to disk in turn.
        with ExitStack() as stack:
            readers = []
            for band in bands:
                file = stack.enter_context(tempfile.TemporaryFile())
                batches = self._decoded(groups, band)
                first = next(batches)
                with pa.ipc.new_stream(file, first.schema) as writer:
                    for batch in itertools.chain([first], batches):
                        writer.write_batch(batch)
                file.seek(0)
                readers.append(pa.ipc.open_stream(file))
            yield from map(_side_by_side, zip(*readers, strict=True))

    def _decoded(self, groups: list[int], names: Sequence[str]) -> Iterator[Any]:
        with _opened(self.path, _footer(self)) as file:
            for batch in file.iter_batches(chunk_rows(8 * self.width), groups, list(names)):
                yield batch.select(list(names))

    def _matrix(self, batch: Any, first_row: int) -> torch.Tensor:
        """A missing value becomes NaN."""
        if not _is_list(batch.schema.types[0]):
            columns = [_numbers(column) for column in batch.columns]
            dtype = np.result_type(np.float32, *{column.dtype for column in columns})
            return torch.from_numpy(np.stack(columns, dtype=dtype).T)
        lists = batch.column(0)
        lengths = pc.list_value_length(lists).fill_null(-1).to_numpy()
        if (odd := np.flatnonzero(lengths != self.width)).size:
            length = lengths[odd[0]]
            raise ValueError(
                f"{self.path}: expected {self.width} numbers in each row of {self.columns[0]!r}, "
                f"but row {first_row + odd[0]} has {'none' if length < 0 else length}"
            )
        # Arrow's buffers are read-only, and an encoder may work in place.
        values = np.require(_numbers(pc.list_flatten(lists)), requirements="W")
        return as_tensor(values.reshape(-1, self.width), str(self.path))


def open_parquet(path: Path, columns: Sequence[str] | None, frames: bool) -> ParquetShard:
    """A shard that reads the named columns, or else those that evidently hold the features."""
    with _opened(path) as file:
        schema = file.schema_arrow
        sizes = (file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
        starts = (0, *itertools.accumulate(sizes))
    if columns is not None:
        names = _found(schema.names, columns, path)
    else:
        names = tuple(schema.names if frames else _feature_columns(schema, path))
    types = [schema.field(name).type for name in names]
    if not frames and not (len(types) == 1 and _is_number_list(types[0])):
        for name, kind in zip(names, types, strict=True):
            if not _is_number(kind):
                raise ValueError(
                    f"{path}: expected columns of numbers or one column of lists of numbers, "
                    f"but {name!r} holds {kind}"
                )
    width = sum(
        _list_width(path, name) if _is_list(kind) else 1
        for name, kind in zip(names, types, strict=True)
    )
    return ParquetShard(path, names, starts, width, frames)


def _found(names: list[str], wanted: Sequence[str], path: Path) -> tuple[str, ...]:
    exact = set(names)
    return tuple(name if name in exact else find_column(names, name, str(path)) for name in wanted)


def _feature_columns(schema: Any, path: Path) -> list[str]:
    lists = [field.name for field in schema if _is_number_list(field.type)]
    if len(lists) > 1:
        raise ValueError(f"{path}: expected columns= to name one of the list columns {lists}")
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    numbers = [
        field.name
        for field in schema
        if _is_number(field.type) and field.name not in index and not is_id_name(field.name)
    ]
    if not lists and not numbers:
        raise ValueError(f"{path}: expected columns of numbers, got {schema.names}")
    return lists or numbers


def _list_width(path: Path, column: str) -> int:
    with _opened(path) as file:
        for batch in file.iter_batches(64, columns=[column]):
            if lengths := pc.list_value_length(batch.column(0)).drop_null().to_pylist():
                return max(int(np.median(lengths)), 1)
    return 1


@lru_cache(maxsize=2)
def _footer(shard: ParquetShard) -> Any:
    """Slow to parse for every piece of a long file, and too large to keep for every shard."""
    with _opened(shard.path) as file:
        return file.metadata


@contextmanager
def _opened(path: Path, footer: Any = None) -> Iterator[Any]:
    try:
        with pq.ParquetFile(
            path, metadata=footer, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False
        ) as file:
            yield file
    except (pa.ArrowInvalid, OSError) as error:
        raise ValueError(f"{path}: expected a whole Parquet file, but {error}") from error


def _side_by_side(parts: Sequence[Any]) -> Any:
    columns = [column for part in parts for column in part.columns]
    return pa.table(columns, names=[name for part in parts for name in part.schema.names])


def _frame(rows: Any) -> Any:
    import pandas as pd

    # As floats, which a null would make them, long ids would be rounded.
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    exact = {c.type: nullable[c.type] for c in rows.columns if c.null_count and c.type in nullable}
    # Without pandas' metadata, a saved index is a column like any other.
    return rows.to_pandas(ignore_metadata=True, use_threads=False, types_mapper=exact.get)


def _numbers(column: Any) -> Any:
    if pa.types.is_boolean(column.type) or pa.types.is_decimal(column.type):
        column = column.cast(pa.float32() if pa.types.is_boolean(column.type) else pa.float64())
    return column.to_numpy(zero_copy_only=False)


def _is_number(kind: Any) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_number_list(kind: Any) -> bool:
    return _is_list(kind) and _is_number(kind.value_type)
