"""The annotation files of CelebA, FairFace and FFHQ-Features, as their publishers write them."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from fairkernels.data.tables import read_table
from fairkernels.inputs.names import find_column

CELEBA_ATTRIBUTES = ("Attractive", "Male", "Smiling", "Young")
FAIRFACE_OLDER = ("50-59", "60-69", "more than 70")
FAIRFACE_YOUNGER = ("0-2", "3-9", "10-19", "20-29", "30-39", "40-49")
# Spreadsheets turn the bins 3-9 and 10-19 into dates, such as 03-Sep, 9-Mar and Oct-19.
_BIN_AS_DATE = re.compile(r"0?3-sep|sep-0?3|0?9-mar|mar-0?9|oct-19|19-oct")


def read_celeba(path: Path) -> pd.DataFrame:
    """`list_attr_celeba.txt` as booleans, indexed by file name."""
    with path.open(encoding="utf-8-sig") as file:
        count = file.readline().strip()
        if not count.isdigit():
            raise ValueError(
                f"{path} is not CelebA's list_attr_celeba.txt: line 1 should be the number of rows"
            )
        # The header names no file column, which makes pandas take that column as the index.
        table = pd.read_csv(file, sep=r"\s+")
    if absent := [name for name in CELEBA_ATTRIBUTES if name not in table]:
        raise ValueError(f"{path} lacks the attributes {absent}")
    if len(table) != int(count):
        raise ValueError(f"{path} announces {int(count):,} rows but holds {len(table):,}")
    valid = table.isin((-1, 1)).all(axis=1)
    if not valid.all():
        raise ValueError(f"{path}: the row of {valid.idxmin()} holds a value other than -1 and 1")
    return table[list(CELEBA_ATTRIBUTES)] == 1


def read_fairface(path: Path) -> pd.DataFrame:
    """A FairFace label file as `file`, `race`, `older` (50 or more) and `male`."""
    names = ("file", "age", "gender", "race")
    table = read_table(path, text_columns=names)
    file, age, gender, race = (table[find_column(table, name)].astype("string") for name in names)
    age = age.str.lower().str.replace(_BIN_AS_DATE, "3-9", regex=True)  # either way under 50
    gender = gender.str.lower()
    _check(path, "age", age, FAIRFACE_YOUNGER + FAIRFACE_OLDER)
    _check(path, "gender", gender, ("female", "male"))
    if file.isna().any() or race.isna().any():
        raise ValueError(f"{path} has rows with no file or no race")
    older = age.isin(FAIRFACE_OLDER)
    return pd.DataFrame({"file": file, "race": race, "older": older, "male": gender == "male"})


def read_ffhq_features(folder: Path) -> tuple[pd.DataFrame, int]:
    """A folder of NNNNN.json as `stem`, `emotion`, `older` (over 50) and `male`.

    Also returns how many files list no face.
    """
    paths = sorted(folder.glob("[0-9]*.json"))
    if not paths:
        raise FileNotFoundError(f"{folder} holds no FFHQ-Features files such as 00000.json")
    faces = [face for path in paths if (face := _main_face(path))]
    table = pd.DataFrame(faces, columns=["stem", "emotion", "older", "male"])
    return table, len(paths) - len(faces)


def _main_face(path: Path) -> tuple[str, str, bool, bool] | None:
    def area(face: Any) -> float:
        return float(face["faceRectangle"]["width"] * face["faceRectangle"]["height"])

    try:
        faces = json.loads(path.read_bytes())
        if faces == []:
            return None
        # FFHQ crops each picture around its subject, so smaller faces are bystanders.
        face = max(faces, key=area)["faceAttributes"]
        emotion = max(face["emotion"], key=face["emotion"].get)
        return path.stem, emotion, face["age"] > 50, {"female": False, "male": True}[face["gender"]]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is not an FFHQ-Features list of faces ({error!r})") from None


def _check(path: Path, name: str, values: pd.Series, allowed: Collection[str]) -> None:
    unknown = values[~values.isin(allowed)]
    if len(unknown):
        raise ValueError(f"{path}: {name} must be one of {list(allowed)}, got {unknown.iloc[0]!r}")
