"""Times a training workload in one process on one core, and on several ranks of one core each.

The batch stays the same, so each rank gets a part of it. The two take turns for several rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time

import catalogue

LOSS_TOLERANCE = 0.05  # The ranks draw other dropout masks.


def train(workload: str, epochs: int) -> None:
    """The script that each rank runs. Its first epoch, which compiles, is not timed."""
    import programs

    epoch = programs.epoch(workload, verbose=0)
    (loss,) = epoch()
    seconds = []
    for _ in range(epochs):
        start = time.perf_counter()
        epoch()
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"loss": loss, "seconds": seconds}))


def measure(ranks: int, options: argparse.Namespace) -> dict:
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:ranks]))
    command = [sys.executable, "-m", "headrace", "--cpus", cpus]
    if ranks > 1:
        mpirun = ["mpirun", "-n", str(ranks), "--allow-run-as-root", "--bind-to", "none"]
        mpirun += ["--mca", "oob_tcp_if_include", "lo", "--mca", "btl_tcp_if_include", "lo"]
        mpirun += ["--mca", "btl", "self,tcp"] if options.tcp else []
        command = [*mpirun, *command, "--distributed"]
    command += [__file__, options.workload, "--epochs", str(options.epochs), "--train"]
    environment = catalogue.environment("headrace", 1)
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    fits = [name for name, kind in catalogue.KIND.items() if kind == "fit"]
    parser.add_argument("workload", nargs="?", default="mnist_cnn", choices=fits)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3, help="timed in each round")
    parser.add_argument("--tcp", action="store_true", help="use TCP, not shared memory")
    parser.add_argument("--train", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        return train(options.workload, options.epochs)
    if not 2 <= options.ranks <= len(os.sched_getaffinity(0)):
        parser.error("--ranks must be at least 2, and at most the number of CPUs")
    if min(options.rounds, options.epochs) < 1:
        parser.error("--rounds and --epochs must be positive")

    seconds: dict[int, list[float]] = {1: [], options.ranks: []}
    losses = {}
    for _ in range(options.rounds):
        for ranks in seconds:
            result = measure(ranks, options)
            seconds[ranks] += result["seconds"]
            losses[ranks] = result["loss"]
    if abs(losses[options.ranks] / losses[1] - 1) > LOSS_TOLERANCE:
        sys.exit(f"WRONG: the first epoch's loss by number of ranks is {losses}")
    print(f"{options.workload}\nranks  epoch     speed-up  first loss")
    for ranks, times in seconds.items():
        median = statistics.median(times)
        ratio = statistics.median(seconds[1]) / median
        print(f"{ranks:5}  {median:6.3f} s  {ratio:7.2f}×  {losses[ranks]:10.4f}")


if __name__ == "__main__":
    main()
