"""Times headrace beside other engines on streams of requests that never repeat.

Each engine has its own process and gets the same requests. The engines take turns, so that a
change in the machine's speed affects them alike. An engine gets no time if any of its outputs
differs from TensorFlow's. "headrace-repeated" is sent each request twice, and the second call is
timed, so the difference from "headrace" is the cost of a new shape.
"""

import argparse
import contextlib
import statistics
import sys
import time
from pathlib import Path

import catalogue
import report
import stream_requests
from catalogue import CACHE, MODEL_FILE, STREAM_ENGINES, STREAM_TOLERANCE
from process import Engine, EngineFailed, note, obstacle, run_preparation
from run import SETTLE, describe_machine, exit_status, write_json

TURN = 50  # Timed requests in one turn.
# Requests that open each turn and are not timed. They wake an engine's threads and refill the
# caches after the other engines' turns, which would otherwise decide the 99th percentile.
LEAD_IN = 3
FEWEST_FOR_P99 = 300

# How many requests a turn sends, and how many of those, at its end, are timed.
Turn = tuple[int, int]


def plan_turns(warm_up: int, requests: int) -> list[Turn]:
    sizes = [min(TURN, requests - done) for done in range(0, requests, TURN)]
    return [(warm_up, 0), *((LEAD_IN + size, size) for size in sizes)]


def prepare(stream: str, names: list[str], count: int) -> None:
    """Draws the requests and converts the model, unless the cache has them."""
    files = [MODEL_FILE[n] for n in names if n in MODEL_FILE and not obstacle(stream, n)]
    converted = all(catalogue.settled(CACHE / stream / file) for file in files)
    if stream_requests.count(stream) < count or not converted:
        run_preparation(stream, "prepare_stream.py", stream, str(count), *files)


def start(stream: str, name: str, threads: int) -> Engine:
    if reason := obstacle(stream, name):
        raise EngineFailed(reason)
    return Engine(stream, name, threads, worker="stream_worker.py")


def take_turn(engine: Engine, count: int) -> dict:
    time.sleep(SETTLE)
    reply = engine.ask("serve", count)
    if (error := reply["error"]) > STREAM_TOLERANCE:
        raise EngineFailed(
            f"WRONG: off by {error:.1e} of the largest output, {STREAM_TOLERANCE} allowed"
        )
    return reply


def summarise(turns: list[Turn], replies: list[dict]) -> dict:
    rounds = [reply["seconds"][-timed:] for (_, timed), reply in zip(turns, replies) if timed]
    seconds = [sample for samples in rounds for sample in samples]
    result = {
        "median": statistics.median(seconds),
        "rounds": [statistics.median(samples) for samples in rounds],
        "seconds": seconds,
        "error": max(reply["error"] for reply in replies),
        "peak_bytes": replies[-1]["peak_bytes"],
    }
    if len(seconds) >= FEWEST_FOR_P99:
        result["p99"] = statistics.quantiles(seconds, n=100, method="inclusive")[-1]
    return result


def measure(stream: str, names: list[str], threads: int, turns: list[Turn]) -> dict:
    results: dict[str, dict] = {name: {} for name in names}
    running: dict[str, Engine] = {}
    replies: dict[str, list[dict]] = {name: [] for name in names}
    with contextlib.ExitStack() as stack:
        for name in names:
            try:
                running[name] = start(stream, name, threads)
                stack.callback(running[name].close)
            except EngineFailed as failure:
                results[name] = {"problem": str(failure)}
        for count, _ in turns:
            for name, engine in list(running.items()):
                try:
                    replies[name].append(take_turn(engine, count))
                except (EngineFailed, BrokenPipeError) as failure:
                    results[name] = {"problem": str(failure)}
                    del running[name]
    return {"engines": results | {name: summarise(turns, replies[name]) for name in running}}


def parse_options() -> argparse.Namespace:
    engines = sorted({name for names in STREAM_ENGINES.values() for name in names})
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="example: run_streams.py ranker --engines tensorflow,headrace --requests 300\n\n"
        f"streams: {' '.join(STREAM_ENGINES)}\nengines: {' '.join(engines)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("streams", nargs="*", default=list(STREAM_ENGINES), help="default: all")
    parser.add_argument("--engines", type=lambda s: s.split(","), help="separated by commas")
    parser.add_argument("--threads", type=int, help="for every engine; default: headrace's budget")
    parser.add_argument(
        "--requests",
        type=int,
        default=500,
        help=f"how many are timed; a 99th percentile needs {FEWEST_FOR_P99}; default: %(default)s",
    )
    parser.add_argument(
        "--warm-up", type=int, default=100, help="requests before those; default: %(default)s"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write everything here")
    options = parser.parse_args()

    for given, known in (options.streams, STREAM_ENGINES), (options.engines or [], engines):
        for name in set(given) - set(known):
            parser.error(f"unknown name {name!r}; choose from {', '.join(known)}")
    counts = options.requests, options.warm_up, options.threads
    if any(count is not None and count < 1 for count in counts):
        parser.error("--requests, --warm-up and --threads must be positive")
    return options


def main() -> int:
    options = parse_options()
    if not options.threads:
        import headrace

        options.threads = headrace.threads()

    turns = plan_turns(options.warm_up, options.requests)
    run = describe_machine() | {
        "threads": options.threads,
        "warm_up": options.warm_up,
        "requests": options.requests,
        "workloads": {},
    }
    for stream in options.streams:
        names = [e for e in STREAM_ENGINES[stream] if e in (options.engines or [e])]
        if not names:
            continue
        prepare(stream, names, sum(count for count, _ in turns))
        note(f"Measuring {stream}")
        run["workloads"][stream] = result = measure(stream, names, options.threads, turns)
        print(report.stream_details(stream, result), end="\n\n", flush=True)
    print(report.stream_summary(run))
    if options.json:
        write_json(options.json, run)
    return exit_status(run)


if __name__ == "__main__":
    sys.exit(main())
