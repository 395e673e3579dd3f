"""usage: worker.py WORKLOAD ENGINE THREADS

Holds one engine with one workload. It prints a line of JSON after the first call, and another for
each request that it reads: "run SECONDS" or "idle SECONDS".
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import engines


def relative_error(got: list, expected: list) -> float:
    """The worst error of any output, as a share of that output's largest magnitude."""
    pairs = [(np.asarray(a), b) for a, b in zip(got, expected)]
    if len(got) != len(expected) or any(a.shape != b.shape for a, b in pairs):
        return float("inf")
    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def usage() -> dict:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    return {
        "peak_bytes": int(status["VmHWM"].split()[0]) * 1024,
        "pool_threads": sum(name.startswith("headrace-") for name in names),
    }


def run(call, seconds: float) -> dict:
    """Calls at least once. Very short calls are timed in batches, which hides the clock's cost."""
    samples, calls, batch = [], 0, range(1)
    begin, cpu = time.perf_counter(), time.process_time()
    while not samples or time.perf_counter() - begin < seconds:
        start = time.perf_counter()
        for _ in batch:
            call()
        samples.append((time.perf_counter() - start) / len(batch))
        calls += len(batch)
        batch = range(max(1, int(2e-4 / samples[-1])))
    wall, cpu = time.perf_counter() - begin, time.process_time() - cpu
    return {"median": statistics.median(samples), "mean": wall / calls, "cores": cpu / wall}


def idle(seconds: float) -> dict:
    cpu = time.process_time()
    time.sleep(seconds)
    return {"cores": (time.process_time() - cpu) / seconds}


def main(workload: str, engine: str, threads: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    call, outputs = engines.load(workload, engine, int(threads))
    start = time.monotonic()
    result = call()
    end = time.monotonic()
    error = relative_error(outputs(result), engines.values(engines.arrays(workload, "outputs")))
    first = {"first_call": end - start, "first_result_at": end, "error": error}
    print(json.dumps(first | usage()), file=replies, flush=True)
    for request in sys.stdin:
        verb, seconds = request.split()
        reply = run(call, float(seconds)) if verb == "run" else idle(float(seconds))
        print(json.dumps(reply | usage()), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
