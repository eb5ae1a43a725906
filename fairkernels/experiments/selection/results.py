"""The tables that `select` and `score` write."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from fairkernels.data.labels import clean_labels
from fairkernels.data.tables import read_table
from fairkernels.density.chunks import collect
from fairkernels.density.sharded import gather, rank_of
from fairkernels.density.sources import MAX_CHUNK_ROWS
from fairkernels.experiments.selection.job import Job
from fairkernels.experiments.selection.records import Records
from fairkernels.experiments.selection.schema import (
    PICK_NUMBER,
    POOL_ROW,
    SCORE_TERMS,
    term_column,
)
from fairkernels.inputs.names import match_column, name_key


def check_holds_no_labels(path: Path, label: str) -> None:
    """Refuse to replace a file into which somebody has typed labels."""
    if not path.is_file() or path.stat().st_size == 0:
        return
    try:
        table = read_table(path)
    except ValueError as error:
        raise ValueError(
            f"cannot write {path}: it may hold labels, and cannot be read to check ({error}). "
            "Remove it, or choose another --out"
        ) from error
    column = match_column(table, label)
    if column is not None and (count := clean_labels(table[column]).count()):
        raise ValueError(f"cannot write {path}: it holds {count:,} labels. Choose another --out")


def picks_table(job: Job, picks: Records, from_pool: bool = True) -> pd.DataFrame:
    """Return the picks with an empty label column, their scores, and their cells in the pool.

    Picks of earlier rounds are not `from_pool`, and show what the state file knows of them.
    """
    schema, pool = job.campaign.schema, job.pool
    columns = {PICK_NUMBER: picks.pick, POOL_ROW: picks.row}
    if schema.id:
        columns[schema.id] = picks.id
    columns[schema.label] = picks.label
    columns |= dict(zip(schema.groups, picks.groups.T, strict=True))
    terms = job.all_terms(job.campaign.encode(picks.features))
    columns |= dict(zip(_term_columns(job), (term.numpy() for term in terms), strict=True))
    hidden = [*columns, *pool.list_columns, *(schema.features if schema.embeddings else [])]
    hidden_keys = set(map(name_key, hidden))
    if from_pool:
        cells = pool.take(picks.row, [n for n in pool.head if name_key(n) not in hidden_keys])
    elif isinstance(picks.features, pd.DataFrame):
        cells = picks.features.set_axis(pool.feature_columns, axis=1)
    else:
        cells = pd.DataFrame(index=picks.row)
    return pd.concat([pd.DataFrame(columns), cells.reset_index(drop=True)], axis=1)


def score_tables(job: Job) -> Iterator[pd.DataFrame]:
    """Yield every row's number, id, groups and scores, in order. Only the leader gets any."""
    schema, pool = job.campaign.schema, job.pool
    named = [match_column(pool.head, name) for name in (schema.id, *schema.groups) if name]
    shown = [name for name in dict.fromkeys(named) if name and name != POOL_ROW]
    chunks = pool.column_chunks(shown) if shown else None
    cells = pd.DataFrame()
    start = 0
    for terms in _terms_in_order(job):
        if not job.is_leader:
            continue
        table = pd.DataFrame(terms.numpy().T, columns=_term_columns(job))
        if chunks is not None:
            while len(cells) < len(table):
                cells = pd.concat([cells, next(chunks)]) if len(cells) else next(chunks)
            own, cells = cells.iloc[: len(table)], cells.iloc[len(table) :]
            table = pd.concat([own.reset_index(drop=True), table], axis=1)
        table.insert(0, POOL_ROW, np.arange(start, start + len(table)))
        start += len(table)
        yield table


def _term_columns(job: Job) -> list[str]:
    schema = job.campaign.schema
    users = [*job.pool.head, schema.label, *schema.groups]
    return [term_column(term, users) for term in SCORE_TERMS]


def _terms_in_order(job: Job) -> Iterator[torch.Tensor]:
    """Yield (3, rows) blocks. Ranks all score first, then take turns to pass their blocks on."""
    group = job.process_group
    blocks = (block for _, block in job.scan(job.all_terms))
    if group is None:
        yield from map(torch.stack, blocks)
        return
    terms = collect(blocks) or (torch.empty(0),)
    for rank, rows in enumerate(gather(len(terms[0]), group)):
        for start in range(0, rows, MAX_CHUNK_ROWS):
            mine = rank == rank_of(group)
            block = (
                torch.stack([t[start : start + MAX_CHUNK_ROWS] for t in terms]) if mine else None
            )
            yield next(part for part in gather(block, group) if part is not None)
