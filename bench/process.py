"""Starts and talks to the process of one engine, and prepares what such processes need."""

import json
import os
import select
import subprocess
import sys
import tempfile
import time

import catalogue
from catalogue import CACHE, KIND, MODEL_FILE, ONEDNN, PEERS, SOURCES

PATIENCE = 600  # Seconds for one reply.


class EngineFailed(Exception):
    pass


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def last_words(log) -> str:
    log.seek(0)
    lines = [line.strip() for line in log.read().decode(errors="replace").splitlines()]
    errors = [line for line in lines if "Error" in line.partition(":")[0]]
    return (errors or list(filter(None, lines)) or ["it ended without a message"])[-1][:300]


class Engine:
    """The process of a `worker` script. `first` holds its first reply."""

    def __init__(
        self,
        workload: str,
        engine: str,
        threads: int | None,
        variables=None,
        prefix=(),
        worker: str = "worker.py",
    ):
        environment = catalogue.environment(engine, threads) | (variables or {})
        if engine == "onednn3":  # It needs a newer C++ library than the one NumPy would load.
            environment["LD_LIBRARY_PATH"] = str(ONEDNN / "lib")
        # Every first call starts without cached machine code.
        self.code_cache = tempfile.TemporaryDirectory()
        environment["HEADRACE_CACHE_DIR"] = environment["DRJIT_CACHE_DIR"] = self.code_cache.name
        self.log = tempfile.TemporaryFile()
        command = [
            *prefix,
            catalogue.BASELINE if engine == "headrace-baseline" else sys.executable,
            SOURCES / worker,
            workload,
            engine,
            str(threads or 0),
        ]
        started = time.monotonic()
        self.process = subprocess.Popen(
            command,
            env=environment,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
        )
        self.first = self.receive()
        if "first_result_at" in self.first:
            self.first["start_to_result"] = self.first.pop("first_result_at") - started

    def send(self, verb: str, amount: float | str) -> None:
        os.write(self.process.stdin.fileno(), f"{verb} {amount}\n".encode())

    def receive(self) -> dict:
        ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE)
        if line := ready and self.process.stdout.readline():
            return json.loads(line)
        reason = last_words(self.log) if ready else f"no answer in {PATIENCE} s"
        self.close()
        raise EngineFailed(reason)

    def ask(self, verb: str, amount: float) -> dict:
        self.send(verb, amount)
        return self.receive()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for resource in self.process.stdin, self.process.stdout, self.log:
            resource.close()
        self.code_cache.cleanup()


def obstacle(workload: str, engine: str) -> str | None:
    """Why the engine cannot run the workload, if that is known beforehand."""
    if engine in catalogue.CONVERTED + catalogue.PEERS_IN_INT8 and not PEERS.exists():
        return "not installed; `make bench` installs it"
    if engine == "drjit" and not (PEERS / "drjit").exists():
        return "not installed; `make bench` installs it"
    if engine == "onednn3" and not ONEDNN.exists():
        return "not installed; `make bench-kernels` installs it"
    failure = CACHE / workload / f"{MODEL_FILE.get(engine)}.failed"
    return (
        "conversion failed: " + failure.read_text().splitlines()[0][:200]
        if failure.exists()
        else None
    )


def prepare(plan: dict[str, list[str]]) -> None:
    """Exports and converts what the engines of each workload need and the cache lacks."""
    batches: dict[tuple, list[str]] = {}
    for workload, engines in plan.items():
        files = [MODEL_FILE[e] for e in engines if e in MODEL_FILE and not obstacle(workload, e)]
        if not all(catalogue.settled(CACHE / workload / f) for f in ["outputs.npz", *files]):
            # Kernels share a process, as importing TensorFlow takes longer than their export.
            key = ("kernels" if KIND[workload] == "kernel" else workload, *files)
            batches.setdefault(key, []).append(workload)
    for (title, *files), workloads in batches.items():
        run_preparation(title, "prepare.py", ",".join(workloads), *files)


def run_preparation(title: str, script: str, *arguments: str) -> None:
    """Runs a script that fills the cache, with oneDNN off. A failure is only reported."""
    note(f"Preparing {title} in {CACHE}")
    command = [sys.executable, SOURCES / script, *arguments]
    with tempfile.TemporaryFile() as log:
        environment = catalogue.environment("tensorflow", None)
        if subprocess.run(command, env=environment, stdout=log, stderr=log).returncode:
            note(f"Preparing {title} failed: {last_words(log)}")


def fma_peak(threads: int) -> float:
    """The machine's float32 limit just now, in GFLOP/s."""
    source, program = SOURCES / "fma_peak.cpp", CACHE / "fma_peak"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        CACHE.mkdir(parents=True, exist_ok=True)
        flags = ["-std=c++17", "-O2", "-ffp-contract=fast", "-pthread"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
    return float(subprocess.check_output([program, str(threads)]))
