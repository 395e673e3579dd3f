"""Runs the C++ tests and a sample of the corpus on emulated Arm CPUs, for `make test-arm`."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import corpus

HERE = Path(__file__).resolve().parent
EMULATE = HERE / "emulate"
PARTS = ["tests", "corpus"]


class Machine(NamedTuple):
    int8_products: str  # What `headrace env` must say that it uses.
    page_bytes: int


# QEMU's names. Each is an early CPU of its kind, so that code which needs more than that fails.
MACHINES = {
    "neoverse-n1": Machine("arm_dot", 4096),
    "cortex-a53": Machine("widening", 65536),
}


def uses_its_products(machine: Machine, build: Path, environment: dict[str, str]) -> bool:
    """The tests skip an instruction that the CPU seems to lack, so they cannot check this."""
    command = [EMULATE, build / "cli/headrace", "env", "--json"]
    report = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True).stdout
    if f"int8 by {machine.int8_products}," in report:
        return True
    print(f"FAILED: int8 should be multiplied by {machine.int8_products}:\n{report}", flush=True)
    return False


def failures_on(cpu: str, options: argparse.Namespace, cache: str) -> list[str]:
    machine, failed = MACHINES[cpu], []
    environment = os.environ | {
        "QEMU_CPU": cpu,
        "QEMU_PAGESIZE": str(machine.page_bytes),
        "HEADRACE_CACHE_DIR": cache,
    }
    print(f"=== {cpu}, with pages of {machine.page_bytes >> 10} kB", flush=True)
    if not uses_its_products(machine, options.build, environment):
        failed.append("headrace env")

    if "tests" in options.parts:
        command = ["ctest", "--test-dir", options.build, "--output-on-failure", "--no-tests=error"]
        # That test builds and starts programs for the machine that it runs on.
        command += ["--exclude-regex", "^installed_package$", "--timeout", "7200"]
        if subprocess.run(command, env=environment).returncode != 0:
            failed.append("the C++ tests")

    if "corpus" in options.parts and not options.corpus.is_dir():
        print(f"{options.corpus} is missing, so the corpus is not checked", flush=True)
    elif "corpus" in options.parts:
        # Each CPU starts at another case, so that together they cover more.
        cases = corpus.sample(options.corpus, options.every, list(MACHINES).index(cpu))
        runner = corpus.Runner([EMULATE, options.build / "tests/arm/run_models"], environment)
        if not corpus.agrees(cases, options.corpus, runner):
            failed.append("the corpus")
    return [f"{part} on {cpu}" for part in failed]


def main() -> int:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=path, required=True, help="the cross-build's folder")
    parser.add_argument("--corpus", type=path, required=True, help="skipped if it is missing")
    parser.add_argument("--every", type=int, default=8, metavar="N", help="take every Nth case")
    parser.add_argument("--cpus", nargs="+", choices=MACHINES, default=list(MACHINES))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    if options.every < 1:
        parser.error("--every must be at least 1")

    failed = []
    for cpu in options.cpus:
        with tempfile.TemporaryDirectory() as cache:
            failed += failures_on(cpu, options, cache)
    print(f"Failed: {', '.join(failed)}" if failed else f"Passed on {' and '.join(options.cpus)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
