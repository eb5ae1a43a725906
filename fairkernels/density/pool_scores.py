"""Score a pool of any kind with a fitted density."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from fairkernels.density.chunks import (
    DEFAULT_BATCH_SIZE,
    Pipeline,
    Progress,
    Results,
    by_name,
    collect,
    is_streamed,
    map_chunks,
    split_probs,
)
from fairkernels.density.model import Domain, GroupDensity, Precision, Scores
from fairkernels.density.rows import in_class_order
from fairkernels.density.score_cache import cached_results, fingerprint, model_fingerprint


def score(
    density: GroupDensity,
    pool: Any,
    probs: Any = None,
    *,
    encoder: Callable[[Any], Any] | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    domain: Domain = "log",
    precision: Precision = "exact",
    progress: Progress | None = None,
    cache: str | PathLike[str] | None = None,
    cache_key: str | None = None,
) -> Scores:
    """Both score terms of every row, without gradients.

    Args:
        density: A fitted density.
        pool: A tensor, array or DataFrame, a DataLoader, or a Pool such as ``open_pool`` gives.
        probs: Class probabilities, (rows, classes); or a function from features to
            probabilities; or None for the density's own class posterior.
        encoder: Turns the pool's rows into features. A module runs in evaluation mode.
        batch_size: The most rows that the encoder or classifier sees at once.
        domain: ``"log"``, or ``"density"`` for the gap between the densities themselves.
        precision: As in ``GroupDensity.score``.
        progress: Called with the number of rows in each finished chunk.
        cache: A folder for the scores of finished shards, which a rerun then skips.
        cache_key: Stands for the encoder and classifier in the cache, in place of their weights.
    """
    if batch_size < 1:
        raise ValueError(f"batch_size: expected 1 or more, got {batch_size}")

    probs = in_class_order(probs, density.classes)

    def function(features: Any, chunk_probs: Any) -> Results:
        return density.score(features, chunk_probs, domain=domain, precision=precision)

    if cache is not None:
        if not hasattr(pool, "pieces"):
            raise TypeError(f"cache: expected a pool of files, got {type(pool).__name__}")
        table, classifier = split_probs(probs)
        models = model_fingerprint(encoder, classifier) if cache_key is None else cache_key
        in_use = encoder is not None, classifier is not None
        model = fingerprint(density.state_dict(), domain, precision, batch_size, models, in_use)
        pipeline = Pipeline(function, density.device, encoder, classifier, batch_size)
        pieces = by_name(pool, density.feature_names, encoder).pieces
        with closing(cached_results(pipeline, pieces, table, Path(cache), model)) as results:
            if (collected := collect(results, progress)) is not None:
                return Scores(*collected)
    elif encoder is None and progress is None and not callable(probs) and not is_streamed(pool):
        with torch.no_grad():
            return Scores(*function(pool, probs))
    return Scores(
        *map_chunks(
            function,
            pool,
            probs,
            device=density.device,
            num_features=density.num_features,
            feature_names=density.feature_names,
            encoder=encoder,
            batch_size=batch_size,
            progress=progress,
        )
    )
