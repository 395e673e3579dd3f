"""Compares headrace with TensorFlow on random programs. It fails on a difference, and also if one
of the compiler's passes never fired, since the run then says nothing about that pass.
"""

import argparse
import collections
import faulthandler
import os
import re
import sys
import tempfile
import time
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[3] / "src"


def known_passes():
    """The names under which the compiler logs its passes, so that a new pass joins unasked."""
    texts = (path.read_text() for path in SOURCES.rglob("*.cpp"))
    return {name for text in texts for name in re.findall(r'(?:step|log_firing)\("(\w+)"', text)}


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m generator", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20_000, help="how many programs to run")
    parser.add_argument("--seconds", type=float, help="stop sooner, once every pass has fired")
    parser.add_argument("--seed", type=int, help="print and run this program alone")
    return parser.parse_args()


def main():
    options = parse_options()
    log = tempfile.NamedTemporaryFile("r")
    os.environ |= {"HEADRACE_PASS_LOG": log.name, "HEADRACE_STRICT": "1", "HEADRACE_VERIFY": "1"}
    os.environ |= {"TF_ENABLE_ONEDNN_OPTS": "0", "TF_CPP_MIN_LOG_LEVEL": "3"}
    os.environ.setdefault("HEADRACE_CACHE_DIR", "off")
    faulthandler.enable()
    import tensorflow as tf

    import headrace as hr
    from generator.compare import check

    # Each op then runs its own kernel. Grappler would also take most of the time.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    if options.seed is not None:
        return check(options.seed, show=True)

    # On one thread there is nothing to overlap.
    awaited = known_passes() - ({"overlap_loops"} if hr.threads() == 1 else set())
    fired, failures, done = collections.Counter(), 0, 0
    deadline = time.monotonic() + (options.seconds or float("inf"))
    for seed in range(options.first, options.first + options.count):
        if time.monotonic() > deadline and awaited <= set(fired):
            break
        try:
            found = check(seed)
        except BaseException:
            print(f"seed {seed} did not finish", flush=True)
            raise
        if found:
            failures += 1
            print(f"seed {seed}: {found}", flush=True)
        fired.update(set(log.read().split()))
        done += 1
    for name in sorted(awaited):
        print(f"{name:20} fired in {fired[name]} programs")
    print(f"{done} programs, {failures} differences")
    if idle := sorted(awaited - set(fired)):
        return f"these passes never fired: {', '.join(idle)}"
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
