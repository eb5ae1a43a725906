"""Options that list whole numbers, such as seeds and years."""

import re

MAX_NUMBERS = 1000


def whole_numbers(text: str, option: str) -> list[int]:
    """Whole numbers from a list such as `0-2,7`."""
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= MAX_NUMBERS:
            raise ValueError(
                f"{option} must list whole numbers or rising ranges of at most {MAX_NUMBERS:,}, "
                f"as in 0-2,7; got {text!r}"
            )
        numbers += span
    return list(dict.fromkeys(numbers))
