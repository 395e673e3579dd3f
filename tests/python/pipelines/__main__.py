"""Compares headrace with TensorFlow on random tf.data pipelines. It fails on a difference, and also
if headrace never ran one of the steps that it has.
"""

import argparse
import collections
import faulthandler
import logging
import os
import sys
import tempfile
import traceback
from pathlib import Path


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m pipelines", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000, help="how many pipelines to run")
    parser.add_argument("--seed", type=int, nargs="+", help="print and run these pipelines alone")
    return parser.parse_args()


def main(folder):
    options = parse_options()
    os.environ |= {
        "HEADRACE_STRICT": "1",
        "TF_ENABLE_ONEDNN_OPTS": "0",
        "TF_CPP_MIN_LOG_LEVEL": "3",
    }
    os.environ.setdefault("HEADRACE_CACHE_DIR", str(folder / "kernels"))
    faulthandler.enable()
    import headrace._tensorflow.function  # noqa: F401
    from headrace._data import hooks, steps
    from pipelines.compare import check
    from pipelines.files import write_files

    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    hooks.take_over_iteration()
    files, ran, failures = write_files(folder), collections.Counter(), 0
    seeds = options.seed or range(options.first, options.first + options.count)
    for seed in seeds:
        try:
            difference = check(seed, files, ran, show=bool(options.seed))
        except Exception:
            difference = traceback.format_exc()
        if difference:
            failures += 1
            print(f"seed {seed}: {difference}", flush=True)
    print(", ".join(f"{name} {count}" for name, count in ran.most_common()))
    print(f"{len(seeds)} pipelines, {failures} differences")
    if not options.seed and (idle := {kind.name for kind in steps._KINDS} - set(ran)):
        print(f"never run: {', '.join(sorted(idle))}")
        return 1
    return int(failures > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
