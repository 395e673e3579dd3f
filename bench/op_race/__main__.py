"""Races each compute op against tf.function, with oneDNN on and off, and prints the losers first.

The cases come from the op tests. Each engine has its own process, and the engines take turns.
A case whose outputs differ from TensorFlow's gets no time.
"""

import argparse
import contextlib
import hashlib
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from op_race.listing import CASES, DTYPE_FAMILIES, FOLDER, SAMPLES, SIZES, TESTS, compute_ops
from op_race.standings import Result, speedup, standings
from process import Engine, EngineFailed, note, run_preparation

ENGINES = ["tensorflow", "onednn", "headrace"]
BRIEF_TURN, LONG_TURN = 0.004, 0.015  # In seconds.
LONG_ROUNDS = 3
CLEAR_LEAD = 1.15  # A case with a smaller speed-up in its brief turn is timed again for longer.


def prepare(ops: list[str], tests: list[Path]) -> list[Result]:
    """The descriptions of the ops' cases. They are collected anew when a test has changed."""
    digest = hashlib.sha256(b"".join(test.read_bytes() for test in tests)).hexdigest()
    stamp = SAMPLES / "tests.sha256"
    if not stamp.exists() or stamp.read_text() != digest:
        for folder in SAMPLES, CASES:
            shutil.rmtree(folder, ignore_errors=True)
        run_preparation("the calls of the op tests", "op_race/record.py", *map(str, tests))
        if not SAMPLES.exists():
            sys.exit(1)
        stamp.write_text(digest)
    files = {op: CASES / f"{op}.json" for op in ops if (SAMPLES / f"{op}.pickle").exists()}
    if missing := [op for op, file in files.items() if not file.exists()]:
        run_preparation(f"the cases of {len(missing)} ops", "op_race/choose.py", *missing)
        if not all(file.exists() for file in files.values()):
            sys.exit(1)
    return [case for file in files.values() for case in json.loads(file.read_text())]


class Track:
    """The engines' processes. One that has died is started again for the next case."""

    def __init__(self, scratch: str, threads: int) -> None:
        self._scratch, self._threads = scratch, threads
        self._running: dict[str, Engine] = {}

    def close(self) -> None:
        for engine in self._running.values():
            engine.close()

    def _ask(self, names: list[str], verb: str, argument: Any = "") -> dict[str, Result]:
        for name in names:
            self._running[name].send(verb, argument)
        replies = {}
        for name in names:
            try:
                replies[name] = self._running[name].receive()
            except EngineFailed as failure:
                del self._running[name]
                replies[name] = {"problem": f"the process ended: {failure}"}
        return replies

    def _time(self, names: list[str], seconds: float, rounds: int) -> dict[str, float]:
        turns: dict[str, list[float]] = {name: [] for name in names}
        for name in names * rounds:
            reply = self._ask([name], "run", seconds)[name]
            if "problem" in reply:
                raise EngineFailed(f"{name}: {reply['problem']}")
            turns[name].append(reply["median"])
        return {name: statistics.median(times) for name, times in turns.items()}

    def race(self, case: str) -> dict[str, float]:
        """The seconds that a call takes on each engine."""
        for name in set(ENGINES) - set(self._running):
            self._running[name] = Engine(
                self._scratch, name, self._threads, worker="op_race/racer.py"
            )
        replies = self._ask(ENGINES, "load", case)
        if not replies["tensorflow"] and not replies["headrace"]:
            replies |= self._ask(["headrace"], "check")
        for name in "tensorflow", "headrace":
            if replies[name]:
                raise EngineFailed(f"{name}: {replies[name]['problem']}")
        names = [name for name in ENGINES if not replies[name]]  # oneDNN refuses a few cases.
        seconds = self._time(names, BRIEF_TURN, 1)
        if speedup(seconds) < CLEAR_LEAD:
            seconds = self._time(names, LONG_TURN, LONG_ROUNDS)
        return seconds


def parse_options(family: dict[str, str]) -> argparse.Namespace:
    kinds = {
        "op families": sorted(set(family.values())),
        "dtype families": list(DTYPE_FAMILIES),
        "sizes": [*SIZES, "gradient"],
    }
    parser = argparse.ArgumentParser(
        prog="op_race",
        description=__doc__,
        epilog="example: make bench-ops ARGS='pooling Conv2D large --without half'\n\n"
        + "\n".join(f"{kind}: {' '.join(names)}" for kind, names in kinds.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("only", nargs="*", help="ops, op families, dtype families and sizes")
    parser.add_argument("--without", nargs="+", default=[], help="the same, to leave out")
    parser.add_argument("--threads", type=int, help="for every engine; default: headrace's budget")
    parser.add_argument("--resume", action="store_true", help="keep the results that are there")
    parser.add_argument("--prepare", action="store_true", help="collect the cases, and stop")
    parser.add_argument("--json", type=Path, default=FOLDER / "results.jsonl", metavar="FILE")
    tests = [*sorted(TESTS.glob("test_ops_*.py")), TESTS / "test_random.py"]
    parser.add_argument("--tests", type=Path, nargs="+", default=tests, metavar="FILE")
    options = parser.parse_args()
    for word in {*options.only, *options.without}.difference(family, *kinds.values()):
        parser.error(f"{word!r} is no compute op, family or size; --help lists the families")
    if options.threads is not None and options.threads < 1:
        parser.error("--threads must be positive")
    return options


def is_picked(options: argparse.Namespace, labels: set[str], kind: set[str]) -> bool:
    """Whether the arguments admit something with these labels, going by the words of one kind."""
    wanted = kind.intersection(options.only)
    return labels.isdisjoint(options.without) and (not wanted or not labels.isdisjoint(wanted))


def race_all(cases: list[Result], options: argparse.Namespace) -> list[Result]:
    """Writes a line of JSON for each case as soon as it has run."""
    lines = (
        options.json.read_text().splitlines() if options.resume and options.json.exists() else []
    )
    results = {result["name"]: result for result in map(json.loads, lines)}
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(Track(scratch, options.threads)) as track,
        options.json.open("a" if options.resume else "w") as file,
    ):
        for done, case in enumerate(cases):
            if case["name"] in results:
                continue
            if done % 200 == 0:
                note(f"Racing case {done + 1} of {len(cases)}, {case['name']}")
            try:
                result = case | {"seconds": track.race(case["name"])}
            except EngineFailed as failure:
                result = case | {"problem": str(failure)}
            results[case["name"]] = result
            print(json.dumps(result), file=file, flush=True)
    return [results[case["name"]] for case in cases]


def main() -> int:
    family = compute_ops()
    options = parse_options(family)
    op_words = {*family, *family.values()}
    ops = [op for op in family if is_picked(options, {op, family[op]}, op_words)]
    available = prepare(ops, options.tests)
    if options.prepare:
        return 0
    if not options.threads:
        import headrace

        options.threads = headrace.threads()
    cases = [
        case
        for case in available
        if is_picked(options, {case["dtypes"]}, set(DTYPE_FAMILIES))
        and is_picked(
            options, {"gradient" if case["gradient"] else case["size"]}, {*SIZES, "gradient"}
        )
    ]
    results = race_all(cases, options)
    with_case = {case["op"] for case in available}
    with_large = {case["op"] for case in available if case["elements"] > 2 * SIZES["small"]}
    print(standings(results, set(ops) - with_case, with_case - with_large))
    print(f"\n{options.threads} threads. A speed-up is over the better of oneDNN on and off.")
    return int(any(result.get("problem", "").startswith("headrace") for result in results))


if __name__ == "__main__":
    sys.exit(main())
