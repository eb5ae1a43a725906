"""Person files in the Census Bureau's layout, filled with generated people."""

import numpy as np
import pandas as pd

FIPS = {"CA": "06", "TX": "48", "NY": "36", "MS": "28"}


def people(year, rows=60, seed=0, **columns):
    random = np.random.default_rng(seed)
    relationship = {"RELSHIPP": 20} if year >= 2019 else {"RELP": 0}
    schooling = random.integers(10, 25, rows)
    table = {
        "RT": "P",
        "SERIALNO": [f"{year}HU{row:07}" for row in range(rows)],
        "PWGTP": 10,
        "AGEP": random.integers(17, 80, rows),
        "COW": random.integers(1, 9, rows),
        "MAR": random.integers(1, 6, rows),
        **relationship,
        "SCHL": schooling,
        "SEX": random.integers(1, 3, rows),
        "WKHP": random.integers(5, 60, rows),
        "OCCP": random.choice(["0010", "2310", "4720", "9130"], rows),
        "PINCP": schooling * 3000 + random.integers(-9000, 9000, rows),
        "POBP": random.choice(["006", "303", "207"], rows),
        "RAC1P": random.choice([1, 2, 6], rows),
        **columns,
        "PWGTP80": 12,
    }
    return pd.DataFrame(table)


def file_name(state, year):
    return f"psam_p{FIPS[state]}.csv" if year >= 2017 else f"ss{year % 100}p{state.lower()}.csv"


def write_person_file(root, state, year, table):
    path = root / str(year) / "1-Year" / file_name(state, year)
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)
    return path
