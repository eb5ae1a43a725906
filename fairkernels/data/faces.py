"""The three face streams of the FACTION paper. In each, the group is the annotated gender."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from fairkernels.data.face_annotations import read_celeba, read_fairface, read_ffhq_features
from fairkernels.data.image_files import ImageFiles
from fairkernels.data.task_stream import Rows, Task, TaskStream, cut_into_tasks, rows_by_value

GENDERS = ("female", "male")
FFHQ_EXPRESSIONS = 4


def celeba_stream(
    annotations: str | PathLike[str],
    images: str | PathLike[str] | None = None,
    *,
    size: int = 64,
    parts: int = 3,
    max_rows: int | None = None,
    seed: int = 0,
) -> TaskStream:
    """Predict Attractive in the four environments of Young and Smiling.

    `annotations` is list_attr_celeba.txt. `images` defaults to img_align_celeba beside it.
    """
    path = Path(annotations)
    folder = path.parent / "img_align_celeba" if images is None else Path(images)
    table = read_celeba(path)
    environments = {
        f"{age}, {mood}": np.flatnonzero((table["Young"] == young) & (table["Smiling"] == smiling))
        for young, age in ((True, "young"), (False, "not young"))
        for smiling, mood in ((True, "smiling"), (False, "not smiling"))
    }
    rows_by_task = cut_into_tasks(environments, parts, max_rows, seed)
    files = [folder / name for name in table.index]
    tasks = _image_tasks(files, table["Attractive"], table["Male"], rows_by_task, size)
    return TaskStream("CelebA", tasks, ("not attractive", "attractive"), GENDERS)


def fairface_stream(
    annotations: str | PathLike[str] | Sequence[str | PathLike[str]],
    images: str | PathLike[str] | None = None,
    *,
    size: int = 64,
    parts: int = 3,
    max_rows: int | None = None,
    seed: int = 0,
) -> TaskStream:
    """Predict an age of 50 or more, with one environment for each race.

    `annotations` is one or both of fairface_label_train.csv and fairface_label_val.csv. `images`
    holds the folders train and val, and defaults to the folder of the first label file.
    """
    given = [annotations] if isinstance(annotations, str | PathLike) else annotations
    paths = [Path(path) for path in given]
    table = pd.concat(map(read_fairface, paths), ignore_index=True).drop_duplicates("file")
    folder = paths[0].parent if images is None else Path(images)
    races = table["race"].to_numpy(dtype=str)
    rows_by_task = cut_into_tasks(rows_by_value(races, np.unique(races)), parts, max_rows, seed)
    files = [folder / name for name in table["file"]]
    tasks = _image_tasks(files, table["older"], table["male"], rows_by_task, size)
    return TaskStream("FairFace", tasks, ("under 50", "50 or more"), GENDERS)


def ffhq_features_stream(
    annotations: str | PathLike[str],
    images: str | PathLike[str] | None = None,
    *,
    size: int = 64,
    parts: int = 3,
    max_rows: int | None = None,
    seed: int = 0,
) -> TaskStream:
    """Predict an age over 50, in the four commonest expressions, commonest first.

    `annotations` is the folder of JSON files. `images` holds NNNNN.png, directly or in FFHQ's
    folders of a thousand, and defaults to thumbnails128x128 beside `annotations`.
    """
    path = Path(annotations)
    folder = path.absolute().parent / "thumbnails128x128" if images is None else Path(images)
    table, faceless = read_ffhq_features(path)
    counts = (
        table["emotion"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    )
    environments = rows_by_value(table["emotion"].to_numpy(), counts.index[:FFHQ_EXPRESSIONS])
    found = {file.stem: file for file in folder.rglob("*.png")}
    files = [found.get(stem, folder / f"{stem}.png") for stem in table["stem"]]
    rows_by_task = cut_into_tasks(environments, parts, max_rows, seed)
    note = (
        f"Left out {faceless:,} pictures with no annotated face and "
        f"{counts.iloc[FFHQ_EXPRESSIONS:].sum():,} with a rarer expression."
    )
    tasks = _image_tasks(files, table["older"], table["male"], rows_by_task, size)
    return TaskStream("FFHQ-Features", tasks, ("50 or under", "over 50"), GENDERS, (note,))


def _image_tasks(
    files: Sequence[Path],
    labels: pd.Series,
    groups: pd.Series,
    rows_by_task: Mapping[str, Rows],
    size: int,
) -> tuple[Task, ...]:
    label_ids, group_ids = (torch.tensor(ids.to_numpy(dtype=np.int64)) for ids in (labels, groups))
    return tuple(
        Task(
            name,
            ImageFiles(tuple(files[row] for row in rows), size),
            label_ids[torch.from_numpy(rows)],
            group_ids[torch.from_numpy(rows)],
        )
        for name, rows in rows_by_task.items()
    )
