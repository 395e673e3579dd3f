"""Turns the results of the op race into a report, with the losers first."""

import statistics
import textwrap
from typing import Any

from op_race.listing import SIZES
from report import duration, table

Result = dict[str, Any]


def speedup(seconds: dict[str, float]) -> float:
    """How many times as fast as the better TensorFlow headrace is."""
    return min(t for engine, t in seconds.items() if engine != "headrace") / seconds["headrace"]


def _losers(timed: list[Result]) -> str:
    rows = [["slower than TensorFlow", "speed-up", "headrace", "TensorFlow", "operands"]]
    for result in sorted(timed, key=lambda result: speedup(result["seconds"])):
        ratio, ours = speedup(result["seconds"]), result["seconds"]["headrace"]
        shapes = " ".join("×".join(map(str, shape)) for shape in result["shapes"][:3])
        if ratio < 1:
            times = [duration(ours), duration(ours * ratio)]
            rows.append([result["name"], f"{ratio:.2f}×", *times, shapes])
    return table(rows) if len(rows) > 1 else "No case is slower than TensorFlow."


def _means(timed: list[Result]) -> str:
    groups = {size: [r for r in timed if r["size"] == size and not r["gradient"]] for size in SIZES}
    groups |= {"gradients": [r for r in timed if r["gradient"]], "all": timed}
    rows = [["cases", "count", "under 1", "under 0.9", "geometric mean"]]
    for title, results in groups.items():
        if ratios := [speedup(result["seconds"]) for result in results]:
            counts = len(ratios), sum(r < 1 for r in ratios), sum(r < 0.9 for r in ratios)
            rows.append([title, *map(str, counts), f"{statistics.geometric_mean(ratios):.2f}×"])
    return table(rows)


def _named(title: str, ops: set[str]) -> str:
    return textwrap.fill(f"{title} ({len(ops)}): {', '.join(sorted(ops))}.", 100) if ops else ""


def standings(results: list[Result], without_case: set[str], without_large: set[str]) -> str:
    timed = [result for result in results if "seconds" in result]
    parts = [
        _losers(timed),
        "\n".join(f"{r['name']}: {r['problem']}" for r in results if "problem" in r),
        _means(timed),
        _named("Compute ops with no case", without_case),
        _named("Ops whose tests could not be made larger", without_large),
    ]
    return "\n\n".join(filter(None, parts))
