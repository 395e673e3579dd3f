"""Predicts the speed-up on more cores than this machine has, from each workload's real plan.

It is a model. Steps cost what the planner estimates. A step runs on as many threads as it has tasks
and work for, the tasks are dealt evenly, and each parallel step ends in a barrier. Memory bandwidth
and the clock speed are taken not to change.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from report import table

CYCLES_PER_THREAD = 4500  # The least work for which the pool takes another thread.
BARRIER_CYCLES = 3000  # For each doubling of the threads.


@dataclass
class Cost:
    work: float = 0
    time: float = 0
    serial: float = 0
    barriers: float = 0
    tasks: float = 0


def number(name: str, line: str, default: float = 1) -> float:
    found = re.search(rf" {name}=(\d+)", line.split("#")[0])
    return float(found[1]) if found else default


def add_step(cost: Cost, cycles: float, tasks: float, cores: int, repeats: float) -> None:
    threads = int(min(cores, tasks, cycles / CYCLES_PER_THREAD))
    cost.work += repeats * cycles
    if threads < 2:
        cost.time += repeats * cycles
        cost.serial += repeats * cycles
        return
    longest = cycles * math.ceil(tasks / threads) / tasks
    cost.time += repeats * (longest + BARRIER_CYCLES * math.log2(threads))
    cost.barriers += repeats
    cost.tasks += repeats * tasks


def cost_of(plan: str, cores: int) -> Cost:
    """Steps that the plan runs side by side are counted one after another."""
    cost, repeats = Cost(), [1.0]
    for line in plan.splitlines():
        depth = (len(line) - len(line.lstrip())) // 4
        if line.lstrip().startswith("plan:") or depth >= len(repeats):
            continue
        del repeats[depth + 1 :]
        if trips := number("trips", line, 0):
            repeats.append(repeats[depth] * trips)
        else:
            add_step(cost, number("cycles", line), number("tasks", line), cores, repeats[depth])
    return cost


def print_plans(names: list[str]) -> None:
    """Runs each workload once, and prints its costliest plan."""
    import headrace
    import workloads
    from catalogue import CACHE

    plans = {}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["HEADRACE_DUMP"] = folder
            if name in workloads.FITS:
                model, x, y, batch = workloads.FITS[name]()
                headrace.accelerate(model).train_on_batch(x[:batch], y[:batch])
            elif (CACHE / name / "saved_model").exists():
                import numpy as np

                inputs = dict(np.load(CACHE / name / "inputs.npz"))
                headrace.load(CACHE / name / "saved_model").run(inputs)
            else:
                function, arguments = workloads.FUNCTIONS[name]()
                headrace.function(function)(*arguments)
            texts = [path.read_text() for path in Path(folder).glob("*.plan.txt")]
            plans[name] = max(texts, key=lambda text: cost_of(text, 1).work)
    print(json.dumps(plans))


def main() -> None:
    from catalogue import GROUPS

    parser = argparse.ArgumentParser(description=__doc__)
    default = [*GROUPS["models"], *GROUPS["simulations"], *GROUPS["training"]]
    parser.add_argument("workloads", nargs="*", default=default)
    parser.add_argument("--cores", type=int, nargs="+", default=[8, 16, 64])
    parser.add_argument("--plans", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plans:
        print_plans(options.workloads)
        return

    costs: dict[str, list[Cost]] = {name: [] for name in options.workloads}
    for cores in options.cores:
        command = [sys.executable, __file__, "--plans", *options.workloads]
        environment = os.environ | {"HEADRACE_FORCE_THREADS": str(cores), "HEADRACE_STRICT": "1"}
        output = subprocess.check_output(command, env=environment, text=True)
        for name, plan in json.loads(output.splitlines()[-1]).items():
            costs[name].append(cost_of(plan, cores))
    rows = [
        [
            "workload",
            "barriers",
            "tasks a step",
            "serial share",
            *(f"{n} cores" for n in options.cores),
        ]
    ]
    for name, (first, *rest) in costs.items():
        tasks = first.tasks / first.barriers if first.barriers else 1
        facts = [f"{first.barriers:.0f}", f"{tasks:.0f}", f"{first.serial / first.work:.2%}"]
        rows.append([name, *facts, *(f"{c.work / c.time:.1f}×" for c in (first, *rest))])
    print(table(rows))


if __name__ == "__main__":
    main()
