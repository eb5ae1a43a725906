"""Sizes past which input is refused, before anything large is allocated."""

MAX_DIMENSIONS = 16_384
MAX_CELLS = 65_536
MAX_INTERSECTIONS = 1 << 24


def check_limit(what: str, size: int, limit: int, advice: str = "") -> None:
    if size > limit:
        raise ValueError(f"{what}: got {size:,}, and the limit is {limit:,}. {advice}".strip())
