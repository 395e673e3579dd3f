"""Times headrace beside other engines.

Each engine has its own process. Its outputs are compared with TensorFlow's before its times count,
and the engines take turns for several rounds, so that they share the machine's moods.
"""

import argparse
import contextlib
import importlib.metadata
import json
import platform
import re
import statistics
import sys
import time
from pathlib import Path

import catalogue
import report
import scaling
from catalogue import CACHE, GROUPS, KIND, PEERS
from process import Engine, EngineFailed, fma_peak, note, obstacle, prepare

SETTLE = 0.1  # Seconds for the last engine's threads to stop spinning.
HOPELESS = 3  # A slow peer this many times behind the best peer gets no further turns.
ROUNDS = {"model": 15}  # The closest races need the most samples of the machine's moods.
DEFAULT_GROUPS = ["models", "simulations", "training"]
PACKAGES = (
    "headrace tensorflow tensorflow_cpu keras onnxruntime openvino tf2onnx drjit nncf".split()
)


def start(workload: str, name: str, threads: int, stack: contextlib.ExitStack) -> Engine:
    if reason := obstacle(workload, name):
        raise EngineFailed(reason)
    engine = stack.enter_context(contextlib.closing(Engine(workload, name, threads)))
    error, allowed = engine.first["error"], catalogue.tolerance(workload, name)
    if error > allowed:
        raise EngineFailed(f"WRONG: off by {error:.1e} of the largest output, {allowed} allowed")
    return engine


def hopeless(name: str, turns: dict[str, list]) -> bool:
    peers = {n: t[-1]["median"] for n, t in turns.items() if t and not n.startswith("headrace")}
    return name in peers and peers[name] > max(1, HOPELESS * min(peers.values()))


def contestants(names: list[str], options: argparse.Namespace) -> dict[str, tuple[str, int]]:
    """The engine and the number of threads of each process, under its name in the report."""
    if not options.scaling:
        return {name: (name, options.threads) for name in names}
    counts = scaling.thread_counts(options.threads)
    return {scaling.label(name, count): (name, count) for name in names for count in counts}


def measure(workload: str, names: list[str], options) -> dict:
    results, running, turns = {}, {}, {}
    with contextlib.ExitStack() as stack:
        for name, (engine, threads) in contestants(names, options).items():
            try:
                running[name] = start(workload, engine, threads, stack)
                results[name], turns[name] = running[name].first, []
            except EngineFailed as failure:
                results[name] = {"problem": str(failure)}
        for _ in range(options.rounds or ROUNDS.get(KIND[workload], 5)):
            for name in [name for name in turns if options.scaling or not hopeless(name, turns)]:
                time.sleep(SETTLE)
                try:
                    turns[name].append(running[name].ask("run", options.seconds))
                except (EngineFailed, BrokenPipeError) as failure:
                    results[name] = {"problem": str(failure)}
                    del turns[name]
    for name, taken in turns.items():
        results[name] |= {
            "rounds": [turn["median"] for turn in taken],
            "median": statistics.median(turn["median"] for turn in taken),
            "cores": statistics.median(turn["cores"] for turn in taken),
            "peak_bytes": taken[-1]["peak_bytes"],
        }
    return {"kind": KIND[workload], "engines": results}


def add_peak_share(workload: str, result: dict, peak: float) -> None:
    """Counts the arithmetic as written, so an engine that avoids some of it can pass 100%."""
    facts = CACHE / workload / "facts.json"
    if flops := facts.exists() and json.loads(facts.read_text())["flops"]:
        for engine in report.timed(result).values():
            engine["peak_share"] = flops / engine["median"] / (peak * 1e9)


def describe_machine() -> dict:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = importlib.metadata.distributions(path=[*sys.path, str(PEERS)])
    versions = {p.name: p.version for p in installed if p.name in PACKAGES}
    return {"cpu": cpu[1] if cpu else platform.machine(), "versions": versions}


def write_json(path: Path, run: dict) -> None:
    temporary = path.with_name(path.name + ".partial")
    temporary.write_text(json.dumps(run, indent=1))
    temporary.replace(path)


def exit_status(run: dict) -> int:
    """Only a problem of headrace's fails a run."""
    return int(
        any(
            name.startswith("headrace") and "problem" in engine
            for result in run["workloads"].values()
            for name, engine in result["engines"].items()
        )
    )


def all_engines_of(workload: str) -> list[str]:
    return catalogue.engines_of(workload) + catalogue.reduced_engines_of(workload)


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="example: run.py bert lstm --engines headrace,openvino --rounds 3\n\n"
        "With the word scaling among the workloads, headrace or the given engines run on 1, 2, 4\n"
        "and so on threads, up to --threads. With the word int8, headrace races in int8 beside\n"
        "its own float32 and the peers' int8.\n\n"
        + "\n".join(f"{group}: {' '.join(names)}" for group, names in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", help="names, groups, or all")
    parser.add_argument("--engines", type=lambda s: s.split(","), help="separated by commas")
    parser.add_argument("--threads", type=int, help="for every engine; default: headrace's budget")
    parser.add_argument("--rounds", type=int, help="default: 15 for a model, otherwise 5")
    parser.add_argument("--seconds", type=float, default=0.25, help="the length of a turn")
    parser.add_argument("--prepare", action="store_true", help="export and convert, and stop")
    parser.add_argument("--brief", action="store_true", help="print only the summary")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write everything here")
    options = parser.parse_args()

    groups = GROUPS | {"all": list(KIND)}
    options.scaling = "scaling" in options.workloads
    if options.scaling and not options.engines:
        options.engines = ["headrace"]
    usual = DEFAULT_GROUPS
    if "int8" in options.workloads:
        usual, options.engines = catalogue.INT8_WORKLOADS, options.engines or catalogue.INT8_RACE
    words = [word for word in options.workloads if word not in ("scaling", "int8")] or usual
    options.workloads = [name for word in words for name in groups.get(word, [word])]
    engines = sorted({name for workload in KIND for name in all_engines_of(workload)})
    for given, known in (options.workloads, [*groups, *KIND]), (options.engines or [], engines):
        for name in set(given) - set(known):
            parser.error(f"unknown name {name!r}; choose from {', '.join(known)}")
    if any(count is not None and count < 1 for count in (options.rounds, options.threads)):
        parser.error("--rounds and --threads must be positive")
    return options


def main() -> int:
    options = parse_options()
    plan = {
        workload: [e for e in all_engines_of(workload) if e in options.engines]
        if options.engines
        else catalogue.engines_of(workload)
        for workload in options.workloads
    }
    prepare(plan)
    if options.prepare:
        return int(not all((CACHE / workload / "outputs.npz").exists() for workload in plan))
    if not options.threads:
        import headrace

        options.threads = headrace.threads()

    run = describe_machine() | {"threads": options.threads, "peak": 0, "workloads": {}}
    for workload, names in plan.items():
        note(f"Measuring {workload}")
        run["workloads"][workload] = result = measure(workload, names, options)
        if not options.scaling:
            run["peak"] = max(run["peak"], fma_peak(options.threads))
            add_peak_share(workload, result, run["peak"])
        if not options.brief or report.problems(result):
            print(report.details(workload, result), end="\n\n", flush=True)
    print(scaling.summary(run) if options.scaling else report.summary(run))
    if options.json:
        write_json(options.json, run)
    return exit_status(run)


if __name__ == "__main__":
    sys.exit(main())
