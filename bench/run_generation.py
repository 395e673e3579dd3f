"""Times greedy text generation on headrace and on other engines.

Each engine has its own process and answers the same prompt. The engines take turns, so that a
change in the machine's speed affects them alike. An engine that computes in float32 gets no time
unless it gives TensorFlow's tokens. For the others, the table gives the share of tokens that agree;
one different token changes all that follow it.
"""

import argparse
import contextlib
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import report
from catalogue import PEERS
from generation.tasks import ENGINES, EXACT_ENGINES, NEW_TOKENS, TASKS, folder_of
from process import Engine, EngineFailed, note, run_preparation
from run import SETTLE, describe_machine, exit_status, write_json


def prepare(task: str, names: list[str]) -> None:
    if not (folder_of(task) / "tokens.npz").exists():
        run_preparation(task, "generation/export.py", task)
    wants_peer = "ctranslate2-int8" in names and (PEERS / "ctranslate2").exists()
    if wants_peer and not (folder_of(task) / "ctranslate2").exists():
        run_preparation(f"{task} for CTranslate2", "generation/convert.py", task)


def agreement(task: str, name: str, tokens: list[int]) -> float:
    """The share of an engine's tokens that are TensorFlow's."""
    if len(tokens) < NEW_TOKENS:
        raise EngineFailed(f"it ended after {len(tokens)} tokens, and so did less work")
    share = float(np.mean(np.load(folder_of(task) / "tokens.npz")["answer"] == tokens))
    if name in EXACT_ENGINES and share < 1:
        raise EngineFailed(f"WRONG: only {share:.0%} of the tokens are TensorFlow's")
    return share


def measure(task: str, names: list[str], options: argparse.Namespace) -> dict:
    results: dict[str, dict] = {}
    running: dict[str, Engine] = {}
    with contextlib.ExitStack() as stack:
        for name in names:
            try:
                engine = Engine(task, name, options.threads, worker="generation/engine.py")
                stack.callback(engine.close)
                share = agreement(task, name, engine.first["tokens"])
                results[name] = engine.first | {"agreement": share, "rounds": []}
                running[name] = engine
            except EngineFailed as failure:
                results[name] = {"problem": str(failure)}
        for _ in range(options.rounds):
            for name, engine in list(running.items()):
                time.sleep(SETTLE)
                try:
                    reply = engine.ask("run", options.seconds)
                    results[name]["rounds"].append(reply["median"])
                    results[name]["peak_bytes"] = reply["peak_bytes"]
                except (EngineFailed, BrokenPipeError) as failure:
                    results[name] = {"problem": str(failure)}
                    del running[name]
    for name in running:
        results[name]["median"] = statistics.median(results[name]["rounds"])
    return {"engines": results}


def details(task: str, result: dict) -> str:
    engines = report.timed(result)
    xla = engines.get("tensorflow-xla")
    rows = [[task, f"{NEW_TOKENS} tokens", "tokens/s", "against XLA", "agree", "first", "peak"]]
    for name, engine in engines.items():
        rows.append(
            [
                name,
                report.duration(engine["median"]),
                f"{NEW_TOKENS / engine['median']:.0f}",
                f"{xla['median'] / engine['median']:.2f}" if xla else "",
                f"{engine['agreement']:.0%}",
                report.duration(engine["first_call"]),
                f"{engine['peak_bytes'] / 1e6:.0f} MB",
            ]
        )
    return "\n".join([report.table(rows), *report.problems(result)])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="example: run_generation.py t5-small --engines tensorflow-xla,headrace\n\n"
        f"tasks: {' '.join(TASKS)}\nengines: {' '.join(ENGINES)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help="default: all")
    parser.add_argument(
        "--engines", type=lambda s: s.split(","), default=ENGINES, help="separated by commas"
    )
    parser.add_argument("--threads", type=int, help="for every engine; default: headrace's budget")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    parser.add_argument("--prepare", action="store_true", help="export and convert, and stop")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write everything here")
    options = parser.parse_args()

    for given, known in (options.tasks, TASKS), (options.engines, ENGINES):
        for name in set(given) - set(known):
            parser.error(f"unknown name {name!r}; choose from {', '.join(known)}")
    if any(count is not None and count < 1 for count in (options.rounds, options.threads)):
        parser.error("--rounds and --threads must be positive")
    return options


def main() -> int:
    options = parse_options()
    for task in options.tasks:
        prepare(task, options.engines)
    if options.prepare:
        return 0
    if not options.threads:
        import headrace

        options.threads = headrace.threads()

    run = describe_machine() | {"threads": options.threads, "workloads": {}}
    for task in options.tasks:
        note(f"Measuring {task}")
        run["workloads"][task] = result = measure(task, options.engines, options)
        print(details(task, result), end="\n\n", flush=True)
    if options.json:
        write_json(options.json, run)
    return exit_status(run)


if __name__ == "__main__":
    sys.exit(main())
