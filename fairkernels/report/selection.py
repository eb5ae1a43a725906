"""What `select` and `score` show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import pandas as pd
from rich.table import Table

from fairkernels.experiments.selection.campaign import Intake
from fairkernels.experiments.selection.job import Job
from fairkernels.experiments.selection.records import Records
from fairkernels.inputs.names import listed, match_column, name_key
from fairkernels.report.terminal import text_table

_MOST_LINES = 60


def intake_line(intake: Intake) -> str:
    counts = {"corrected": intake.changed, "known already": intake.repeated, "blank": intake.blank}
    others = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    return f"{intake.name}: {intake.new:,} new labels{others}"


def columns_table(job: Job) -> Table:
    campaign, pool = job.campaign, job.pool
    schema, records = campaign.schema, campaign.records
    labelled = records[records.has_label]
    rows = [(schema.label, "label", _tally(labelled.label), "")]
    for name, cells in zip(schema.groups, labelled.groups.T, strict=True):
        absent = "absent, so estimated" if match_column(pool.head, name) is None else ""
        rows.append((name, "group", _tally(cells), absent))
    if schema.id:
        use = "names each row" if schema.id_identifies else "shown with each row"
        rows.append((schema.id, "id", use, ""))
    rows += [(name, *kind, "") for name, kind in schema.left_out.items() if name != schema.id]
    features = job.sample.features
    if campaign.encoder is not None and isinstance(features, pd.DataFrame):
        remarks = campaign.encoder.surprises(features)
        rows += [(*column, remarks.get(column[0], "")) for column in campaign.encoder.describe()]
    elif features is not None:
        names = " ... ".join(dict.fromkeys(schema.features[:1] + schema.features[-1:]))
        rows.append((names or "(array)", "embedding", f"{features.shape[1]:,} numbers", ""))
    shown = {name_key(name) for name in (*(row[0] for row in rows), *schema.features)}
    others = [name for name in pool.head if name_key(name) not in shown]
    rows += [(name, "unused", "absent", "") for name in others[:_MOST_LINES]]
    if len(rows) > _MOST_LINES:
        # Plain number columns are the ones that hold no surprise.
        plain = [row for row in rows if row[1] == "number" and not row[3]][3:]
        rows = [row for row in rows if row not in plain]
        rows += [(f"{len(plain):,} more", "number", "", "")] if plain else []
    return text_table(("column", "read as", "in the labelled rows", "in the pool"), rows, "Columns")


def possible_codes(job: Job) -> list[str]:
    """Return the columns of whole numbers that were read as quantities without being named."""
    schema, features = job.campaign.schema, job.sample.features
    if not isinstance(features, pd.DataFrame) or schema.categorical:
        return []
    columns = (features[name].dropna() for name in schema.numbers if name not in schema.numeric)
    return [str(cells.name) for cells in columns if (cells % 1 == 0).all() and cells.nunique() > 2]


def groups_table(job: Job, picks: Records) -> Table:
    campaign = job.campaign
    labelled = Counter(campaign.filled_groups(campaign.records[campaign.records.has_label]))
    in_pool = Counter(campaign.filled_groups(job.sample))
    picked = Counter(campaign.filled_groups(picks))
    rows = [
        (name, labelled[name], f"{in_pool[name] / len(job.sample):.1%}", picked[name])
        for name in sorted({*labelled, *in_pool, *picked}, key=lambda name: (-in_pool[name], name))
    ]
    estimated = pd.isna(picks.group_names()).sum()
    note = f" (estimated for {estimated:,} picks that have no group)" if estimated else ""
    header = " / ".join(campaign.schema.groups), "labelled", "share of pool", "picked"
    return text_table(header, rows, f"Picks per group{note}")


def _tally(cells: Iterable[object]) -> str:
    counts = Counter("blank" if cell is None else cell for cell in cells)
    return listed([f"{value} ({count:,})" for value, count in counts.most_common()], 6)
