"""Measures how headrace keeps to its thread budget: alone, on a shared machine, and under load."""

import argparse
import concurrent.futures
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from process import Engine, prepare
from report import duration, table

CPUS = sorted(os.sched_getaffinity(0))


def headrace(workload: str, threads: int | None = None, **options):
    return contextlib.closing(Engine(workload, "headrace", threads, **options))


def after(statement: str) -> list[str]:
    """A command prefix that runs a Python statement and then, in that process, the script."""
    script = "del sys.argv[:2]; sys.path.insert(0, os.path.dirname(sys.argv[0]))"
    run = "runpy.run_path(sys.argv[0], run_name='__main__')"
    return [sys.executable, "-c", f"import os, runpy, sys; {statement}; {script}; {run}"]


def settings(options) -> str:
    """The cores that a long run uses, under each way of setting the budget."""
    rows = [["budget set by", "budget", "cores used", "pool threads", "cores when idle"]]
    for count in sorted({1, options.threads}):
        names = "HEADRACE_THREADS", "TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"
        ways = {name: {"variables": {name: str(count)}} for name in names}
        ways["set_threads"] = {"prefix": after(f"import headrace; headrace.set_threads({count})")}
        with_threads = f"lambda *a, load=hr.load, **k: load(*a, **k, threads={count})"
        ways["threads="] = {"prefix": after(f"import headrace as hr; hr.load = {with_threads}")}
        configure = f"tf.config.threading.set_intra_op_parallelism_threads({count})"
        ways["tf.config"] = {"prefix": after(f"import tensorflow as tf; {configure}")}
        ways["taskset"] = {"prefix": ["taskset", "-c", ",".join(map(str, CPUS[:count]))]}
        for way, setup in ways.items():
            with headrace(options.model, **setup) as engine:
                busy, idle = engine.ask("run", options.seconds), engine.ask("idle", 1)
            used = f"{busy['cores']:.2f}", str(busy["pool_threads"]), f"{idle['cores']:.2%}"
            rows.append([way, str(count), *used])
    return table(rows)


@contextlib.contextmanager
def busy_core():
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        yield
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def one_cpu_quota(parent: Path):
    """Yields a command prefix that starts a process in a new cgroup with a quota of one CPU."""
    group = Path(tempfile.mkdtemp(prefix="headrace-", dir=parent))
    try:
        if (group / "cpu.max").exists():
            (group / "cpu.max").write_text("100000 100000")
        else:
            (group / "cpu.cfs_quota_us").write_text((group / "cpu.cfs_period_us").read_text())
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        group.rmdir()


def turn(engines: list[Engine], seconds: float) -> float:
    """The calls a second of engines that run at the same time."""
    for engine in engines:
        engine.send("run", seconds)
    return sum(1 / engine.receive()["mean"] for engine in engines)


def sharing(options) -> str:
    """Default settings on a contended machine, against one thread."""
    rows = [["workload", "case", "one thread", "default", "time ratio"]]

    def compare(workload, case, single, default, load=contextlib.nullcontext):
        rates = [[], []]
        for _ in range(options.rounds):
            rates[0].append(turn(single, options.seconds))
            with load():
                rates[1].append(turn(default, options.seconds))
        a, b = (1 / statistics.median(each) for each in rates)
        rows.append([workload, case, duration(a), duration(b), f"{b / a:.2f}"])

    for workload in options.shared:
        with contextlib.ExitStack() as stack:
            single = [stack.enter_context(headrace(workload, 1)) for _ in range(2)]
            default = [stack.enter_context(headrace(workload)) for _ in range(2)]
            compare(workload, "beside a busy core", single[:1], default[:1], busy_core)
            compare(workload, "two processes", single, default)
            if options.cgroup:
                prefix = stack.enter_context(one_cpu_quota(options.cgroup))
                limited = stack.enter_context(headrace(workload, prefix=prefix))
                compare(workload, "quota of one CPU", single[:1], [limited])
    return table(rows)


def callers(options) -> str:
    """Eight threads call one model with changing shapes. Memory is sampled as they go."""
    import keras
    import numpy as np

    import headrace as hr

    keras.utils.set_random_seed(0)
    x = sequence = keras.Input((None, 64), name="x")
    x = keras.layers.LayerNormalization()(x + keras.layers.MultiHeadAttention(4, 16)(x, x))
    original = keras.Model(sequence, keras.layers.Dense(256, "gelu")(x))
    with tempfile.TemporaryDirectory() as folder:
        original.export(folder, verbose=False)
        model = hr.load(folder)
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=(*rng.integers(1, [9, 129]), 64)).astype("f") for _ in range(100)]
    cases = [(x, original(x).numpy()) for x in inputs]
    end = time.monotonic() + options.duration

    def call_until_the_end(seed: int) -> list[int]:
        choices, calls, wrong = np.random.default_rng(seed), 0, 0
        while time.monotonic() < end:
            x, expected = cases[choices.integers(len(cases))]
            (got,) = model.run({"x": x}).values()
            calls += 1
            wrong += not np.abs(got - expected).max() <= 1e-4 * np.abs(expected).max()
        return [calls, wrong]

    memory = []
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        counts = pool.map(call_until_the_end, range(8))
        for _ in range(6):
            time.sleep(options.duration / 6)
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            memory.append(f"{pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.0f}")
        calls, wrong = map(sum, zip(*counts))
    titles = ["callers", "calls", "wrong", "memory over time (MB)"]
    return table([titles, ["8", str(calls), str(wrong), " ".join(memory)]])


def main() -> None:
    parts = {part.__name__: part for part in (settings, sharing, callers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--model", default="bert", help="the workload of `settings`")
    parser.add_argument("--shared", nargs="+", default=["bert", "mnist_mlp"], help="of `sharing`")
    parser.add_argument("--threads", type=int, default=min(2, len(CPUS)), help="a budget beside 1")
    parser.add_argument("--seconds", type=float, default=2, help="the length of a turn")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--duration", type=float, default=60, help="seconds of `callers`")
    parser.add_argument(
        "--cgroup",
        type=Path,
        help="a cgroup folder with the cpu controller, in which one with a quota is made for the "
        "while; without it that case is left out",
    )
    options = parser.parse_args()
    prepare({workload: ["headrace"] for workload in [options.model, *options.shared]})
    for name in [options.only] if options.only else parts:
        print(parts[name](options), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
