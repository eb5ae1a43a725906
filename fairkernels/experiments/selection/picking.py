"""Choosing the rows to label. Only a shortlist is ever held, however large the pool."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fairkernels.density import Scores
from fairkernels.density.chunks import Results, collect
from fairkernels.density.selection import select_from_scores
from fairkernels.density.sharded import gather
from fairkernels.experiments.selection.job import Job
from fairkernels.experiments.selection.matching import UNMATCHED, match_pool
from fairkernels.experiments.selection.records import Records
from fairkernels.experiments.selection.request import Strategy
from fairkernels.faction.rows import fingerprints
from fairkernels.faction.strategies import UncertainFairDensity
from fairkernels.faction.strategies.shortlist import highest_distinct, lots
from fairkernels.inputs.limits import check_limit

_MAX_BUDGET = 100_000
_DEFAULT = UncertainFairDensity()


class _Contenders(NamedTuple):
    rows: Tensor
    values: Tensor
    fingerprints: Tensor


def pick(job: Job, budget: int, strategy: Strategy = Strategy.DEFAULT) -> Records:
    """Return up to `budget` rows that were never asked for or labelled, and mark them as asked."""
    campaign = job.campaign
    budget = min(budget, len(job.pool))
    check_limit("--budget", budget, _MAX_BUDGET, "Use `fairkernels score` to rank a whole pool.")
    has_last_stage = strategy is Strategy.DEFAULT
    wanted = _DEFAULT.shortlist_factor * budget if has_last_stage else budget
    best_rows = {
        Strategy.DEFAULT: _drawn_by_entropy,
        Strategy.ENTROPY: _most_uncertain,
        Strategy.DENSITY: _best_by_density,
    }[strategy]
    # Every known row may turn up among the best, so that many more are taken.
    spare = len(campaign.records)
    while True:
        rows = best_rows(job, wanted + spare)
        shortlist = _unseen(job, rows)
        if len(shortlist) >= wanted or len(rows) == len(job.pool):
            break
        spare = 4 * (wanted + spare)  # ids repeat in the pool
    shortlist = shortlist[np.arange(min(wanted, len(shortlist)))]
    if has_last_stage and len(shortlist):
        shortlist = shortlist[np.argsort(shortlist.row)]
        inputs = campaign.encode(shortlist.features)
        shortlist = shortlist[campaign.learner.query(inputs, budget, observe=False).numpy()]
    return campaign.record_picks(shortlist)


def _unseen(job: Job, rows: np.ndarray) -> Records:
    known, schema = job.campaign.records, job.campaign.schema
    candidates = Records.of_pool(job.pool, rows, schema, known)
    unseen = match_pool(known, candidates, schema) == UNMATCHED
    if schema.id_identifies:
        ids = pd.Series(candidates.id)
        repeats = ids.duplicated() | ids.isin(ids[~unseen])
        unseen &= ~(repeats & ids.notna()).to_numpy()
    return candidates[unseen]


def _drawn_by_entropy(job: Job, count: int) -> np.ndarray:
    def entropy_and_fingerprint(inputs: Tensor) -> Results:
        # The cache keeps all terms in one array of floats, which holds 53 bits.
        return job.entropy(inputs)[0], (fingerprints(inputs) >> 11).double()

    def blocks() -> Iterator[_Contenders]:
        seed = job.request.seed, len(job.campaign.records)  # each round draws anew
        for start, (entropy, marks) in job.scan(entropy_and_fingerprint):
            drawn = lots(entropy, _DEFAULT.sharpness, seed, first_row=start)
            yield _Contenders(torch.arange(start, start + len(drawn)), drawn, marks)

    return _best_of_pool(job, blocks(), count)


def _most_uncertain(job: Job, count: int) -> np.ndarray:
    def blocks() -> Iterator[_Contenders]:
        for start, (entropy,) in job.scan(job.entropy):
            rows = torch.arange(start, start + len(entropy))
            yield _Contenders(rows, entropy, rows)

    return _best_of_pool(job, blocks(), count)


def _best_of_pool(job: Job, blocks: Iterable[_Contenders], count: int) -> np.ndarray:
    parts = [_Contenders(*torch.empty(3, 0, dtype=torch.int64))]
    held = 0
    for block in blocks:
        parts.append(block)
        held += len(block.rows)
        if held > 8 * count:
            parts, held = [_best_of(parts, count)], 0
    return _best_of(gather(_best_of(parts, count), job.process_group), count).rows.numpy()


def _best_of(parts: list[_Contenders], count: int) -> _Contenders:
    """Ties go to the earlier part, so the result does not depend on how the pool was cut."""
    rows, values, marks = map(torch.cat, zip(*parts, strict=True))
    best = torch.cat(highest_distinct(values, count, marks.__getitem__))
    return _Contenders(rows[best], values[best], marks[best])


def _best_by_density(job: Job, count: int) -> np.ndarray:
    def density_terms(inputs: Tensor) -> Results:
        return job.all_terms(inputs)[:2]

    terms = collect(block for _, block in job.scan(density_terms)) or (torch.empty(0),) * 2
    seed, process_group = job.request.seed, job.process_group
    return select_from_scores(Scores(*terms), count, seed=seed, process_group=process_group).numpy()
