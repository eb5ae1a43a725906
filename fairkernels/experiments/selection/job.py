"""Reading the files, training, and one pass over the pool."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from fairkernels.density.chunks import Pipeline, Results, with_probs
from fairkernels.density.score_cache import cached_results, fingerprint
from fairkernels.density.sharded import gather, rank_of
from fairkernels.experiments.selection.campaign import Campaign, Intake
from fairkernels.experiments.selection.records import Records
from fairkernels.experiments.selection.request import ProgressBar, Request, no_progress
from fairkernels.experiments.selection.schema import Schema
from fairkernels.experiments.selection.source import Source, files_of
from fairkernels.faction.candidates import entropy_of
from fairkernels.faction.rows import CHUNK_ROWS
from fairkernels.inputs.devices import find_device
from fairkernels.inputs.names import match_column
from fairkernels.storage import load

_SAMPLE_ROWS = 8192
_SAMPLE_VALUES = 1 << 22
_BATCH_VALUES = 1 << 22
_BLOCK_VALUES = 1 << 18


def input_files(request: Request) -> list[Path]:
    """Return every file that the job reads, apart from its state."""
    others = [*request.labeled, request.labeled_table, request.pool_table]
    listed = [request.pool, *([path] for path in others if path is not None)]
    return [file for paths in listed for file in files_of(paths)]


@dataclass(frozen=True)
class Job:
    """A trained learner and the pool to apply it to."""

    request: Request
    campaign: Campaign
    intakes: list[Intake]
    pool: Source
    sample: Records
    """Random rows of the pool."""
    progress: ProgressBar
    process_group: ProcessGroup | None

    @classmethod
    def prepare(
        cls,
        request: Request,
        progress: ProgressBar = no_progress,
        process_group: ProcessGroup | None = None,
    ) -> Job:
        device = find_device(request.device)
        with progress("Reading", None):
            campaign, intakes, pool = _read(request)
            campaign.fit_encoder()
            width = max(campaign.encode(campaign.records[np.arange(1)].features).shape[1], 1)
            size = min(len(pool), _SAMPLE_ROWS, _SAMPLE_VALUES // width)
            rows = np.sort(np.random.default_rng(request.seed).choice(len(pool), size, False))
            sample = Records.of_pool(pool, rows, campaign.schema, campaign.records)
            campaign.check_width(sample, pool.name)
            with pool.naming_errors():
                campaign.encode(sample.features)
        with progress(f"Training on {campaign.num_labels:,} labels", None):
            # One rank trains, since machines that differ would each reach other weights.
            trained = None if rank_of(process_group) else campaign.train(sample, request.seed)
            campaign.learner = next(filter(None, gather(trained, process_group))).to(device)
        return cls(request, campaign, intakes, pool, sample, progress, process_group)

    @property
    def is_leader(self) -> bool:
        """Whether this process writes the results."""
        return rank_of(self.process_group) == 0

    def all_terms(self, inputs: Tensor) -> Results:
        """Return the log-density, gap and entropy of encoded rows."""
        learner = self.campaign.learner
        if not self.campaign.schema.embeddings:
            return tuple(term.float().cpu() for term in learner.score(inputs))
        # The kernel reads embeddings as they lie in the file.
        probs = self._probs(inputs)
        terms = *learner.density.score(inputs.to(probs.device), probs), entropy_of(probs)
        return tuple(term.cpu() for term in terms)

    def entropy(self, inputs: Tensor) -> Results:
        return (entropy_of(self._probs(inputs)),)

    @torch.no_grad()
    def _probs(self, inputs: Tensor) -> Tensor:
        """Blocks are small enough for their activations to stay in cache."""
        rows = _BLOCK_VALUES // inputs.shape[1] if self.campaign.schema.embeddings else CHUNK_ROWS
        blocks = inputs.split(max(rows, 1)) if inputs.is_cpu else [inputs]
        logits = torch.cat([self.campaign.learner(block) for block in blocks])
        # With classes first the softmax runs along the rows, which is several times faster.
        return logits.T.contiguous().softmax(0).T

    def scan(self, terms: Callable[[Tensor], Results]) -> Iterator[tuple[int, Results]]:
        """Yield the first row and the `terms` of each block of this rank's share of the pool."""
        campaign, pieces = self.campaign, self.pool.pieces(self.process_group)
        width = campaign.encode(self.sample[np.arange(1)].features).shape[1]
        pipeline = Pipeline(
            lambda inputs, _: terms(inputs),
            torch.device(self.request.device),
            encoder=campaign.encode,
            batch_size=max(_BATCH_VALUES // width, 1),
        )
        if self.request.cache is None:
            chunks = itertools.chain.from_iterable(piece.chunks() for piece in pieces)
            results = pipeline.run(with_probs(chunks, None))
        else:
            learner = campaign.learner
            model = fingerprint(
                terms.__name__,
                campaign.encoder,
                list(learner.state_dict().values()),
                tuple(learner.density.cells),
            )
            results = cached_results(pipeline, pieces, None, self.request.cache, model)
        start = pieces[0].part.first_row if pieces else 0
        total = sum(piece.num_rows for piece in pieces)
        with (
            self.progress("Scoring", total) as advance,
            closing(results),
            self.pool.naming_errors(),
        ):
            for block in results:
                if len(bad := block[0].isnan().nonzero()):
                    row = start + int(bad[0])
                    self.pool.features(np.array([row]))  # names the cell, if one is to blame
                    raise ValueError(f"row {row} (counting from 0) has numbers too large to score")
                yield start, block
                start += len(block[0])
                advance(len(block[0]))


def _read(request: Request) -> tuple[Campaign, list[Intake], Source]:
    campaign = _saved_campaign(request)
    id_name = request.id or (campaign and campaign.schema.id)
    text_columns = [id_name] if id_name else []
    pool = Source.open(request.pool, request.pool_table, request.tensor, text_columns)
    intakes = []
    for place, path in enumerate(request.labeled):
        table = request.labeled_table if place == 0 else None
        source = Source.open([path], table, request.tensor, text_columns)
        if campaign is None:
            campaign, intake = Campaign.start(Schema.infer(request, source, pool), source)
        else:
            intake = campaign.take_in(source, request.new_labels)
        intakes.append(intake)
    if campaign is None:
        absent = f", as {request.state} does not exist" if request.state else ""
        raise ValueError(f"--labeled is needed{absent}: give a file with some labelled rows")
    return campaign, intakes, _with_features(pool, campaign.schema)


def _saved_campaign(request: Request) -> Campaign | None:
    if request.state is None or not request.state.exists():
        return None
    campaign = load(request.state)
    if not isinstance(campaign, Campaign):
        kind = type(campaign).__name__
        raise ValueError(f"{request.state} holds a {kind}, not the state of `fairkernels select`")
    campaign.revise(campaign.schema.revised(request))
    return campaign


def _with_features(pool: Source, schema: Schema) -> Source:
    if pool.is_array:
        if not schema.embeddings:
            raise ValueError(f"{pool.name} is an array, but the labelled rows are a plain table")
        return pool.reading([], embeddings=True)
    if schema.id_is_named and schema.id:
        pool.column(schema.id)
    absent = [name for name in schema.features if match_column(pool.head, name) is None]
    if absent or not schema.features:
        raise ValueError(
            f"{pool.name} lacks {absent[:10] or 'the embeddings'}, which the labelled rows have. "
            "Leave a column out with --ignore"
        )
    return pool.reading(schema.features, schema.embeddings)
