"""Which numbers of threads `run.py scaling` measures, and the table of its results."""

from typing import Any

from report import duration, table, timed


def thread_counts(budget: int) -> list[int]:
    """1, 2, 4 and so on, and last the whole budget."""
    return [2**power for power in range((budget - 1).bit_length())] + [budget]


def label(engine: str, threads: int) -> str:
    return f"{engine}@{threads}"


def summary(run: dict[str, Any]) -> str:
    counts = thread_counts(run["threads"])
    rows = [["workload", "engine", "1 thread", *(f"{count} threads" for count in counts[1:])]]
    for workload, result in run["workloads"].items():
        medians = {name: engine["median"] for name, engine in timed(result).items()}
        for engine in dict.fromkeys(name.partition("@")[0] for name in medians):
            alone, *others = (medians.get(label(engine, count)) for count in counts)
            if alone:
                speedups = [f"{alone / seconds:.2f}×" if seconds else "" for seconds in others]
                rows.append([workload, engine, duration(alone), *speedups])
    return f"{table(rows)}\n\n{run['cpu']}. A speed-up is over the same engine on one thread."
