"""Prints the last table of gpu_check.sh. A failed step fails it; a missed target does not."""

import json
import sys
from pathlib import Path

from rich.console import Console

from fairkernels.report.bench import duration
from fairkernels.report.terminal import text_table

H100_TARGETS = {
    "score 1,000,000 × 512 × 4": "10 ms, 3×",
    "score 1,000,000 × 512 × 4, fast": "3 ms, 2×",
    "rates 64,000,000 × 72": "70% of peak, 4×",
}
TIMED_OUT = ("124", "137")


def main(folder: Path) -> None:
    steps = [line.split("\t") for line in (folder / "steps.tsv").read_text().splitlines()]
    timings = json.loads((folder / "timings.json").read_text())
    rows = []
    for name, status, seconds in steps:
        outcome = "passed" if status == "0" else "TIMED OUT" if status in TIMED_OUT else "FAILED"
        rows.append([f"{name}: {outcome}", f"{seconds} s", "", "", "", ""])
    for result in timings["results"]:
        ours, *rivals = result["entries"]
        rows.append(
            [
                result["title"],
                duration(ours["seconds"]),
                f"{result['share_of_peak']:.0%}",
                f"{result['speedup']:.2f}×",
                min(rivals, key=lambda entry: entry["seconds"])["name"],
                H100_TARGETS.get(result["title"], ""),
            ]
        )
    header = ("", "time", "of peak", "speed-up", "over", "H100 target")
    Console(width=140).print(text_table(header, rows, timings["machine"]))
    sys.exit(any(status != "0" for _, status, _ in steps))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
