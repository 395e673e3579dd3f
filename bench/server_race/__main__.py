"""Measures `headrace serve`, with the server on one core and its load on another."""

import argparse
import os
import subprocess
import sys

from catalogue import SOURCES
from server_race import endurance, speed
from server_race.servers import LOAD_CPU

EXPERIMENTS = {
    "throughput": speed.throughput,
    "latency": speed.latency,
    "batching": speed.batching,
    "overload": endurance.overload,
    "soak": endurance.soak,
}


def main() -> None:
    parser = argparse.ArgumentParser("make bench-serving ARGS=", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(EXPERIMENTS)}; all but soak")
    parser.add_argument("--seconds", type=int, help="for each load (5, or 600 for soak)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(EXPERIMENTS):
        parser.error(f"there is no experiment {', '.join(sorted(unknown))}")
    subprocess.run([sys.executable, "-m", "server_race.export"], cwd=SOURCES, check=True)
    os.sched_setaffinity(0, {LOAD_CPU})
    for name in options.names or [name for name in EXPERIMENTS if name != "soak"]:
        print(f"\n{name}", flush=True)
        EXPERIMENTS[name](options.seconds or (600 if name == "soak" else 5))


main()
