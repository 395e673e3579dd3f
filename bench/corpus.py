"""Times each model of a corpus on TensorFlow and on headrace, and lists the closest results first.

A corpus is a folder with `cases.jsonl`, and for each case a model and its `values.npz`. TensorFlow
runs through a session's callable, which is its quickest way in.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from google.protobuf import text_format

import headrace
from report import duration, table


def tensorflow_call(session: Any, path: Path, case: dict, inputs: dict) -> Callable[[], object]:
    if path.is_dir():
        signature = tf.saved_model.load(session, case["tags"], str(path)).signature_def
    else:
        graph = tf.GraphDef()
        if path.suffix == ".pbtxt":
            text_format.Parse(path.read_text(), graph)
        else:
            graph.ParseFromString(path.read_bytes())
        tf.import_graph_def(graph, name="")
    feeds, fetches = list(inputs), case.get("outputs")
    if fetches is None:
        chosen = signature[case["signature"]]
        feeds = [chosen.inputs[key].name for key in inputs]
        fetches = [tensor.name for tensor in chosen.outputs.values()]
    return partial(session.make_callable(fetches, feeds), *inputs.values())


def median_time(call: Callable[[], object], seconds: float) -> float:
    call()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--prefix", default="models/")
    parser.add_argument("--seconds", type=float, default=0.08)
    options = parser.parse_args()
    anywhere = tf.ConfigProto(allow_soft_placement=True)
    results = []
    for case in map(json.loads, (options.folder / "cases.jsonl").read_text().splitlines()):
        if not case["name"].startswith(options.prefix):
            continue
        path = options.folder / case["name"] / case["model"]
        values = np.load(options.folder / case["name"] / "values.npz")
        inputs = {key[3:]: values[key] for key in values if key.startswith("in:")}
        choices = {key: case[key] for key in ("signature", "tags", "outputs") if key in case}
        model = headrace.load(path, inputs=list(inputs) if "outputs" in case else None, **choices)
        ours = median_time(partial(model.run, inputs), options.seconds)
        with tf.Graph().as_default(), tf.Session(config=anywhere) as session:
            theirs = median_time(tensorflow_call(session, path, case, inputs), options.seconds)
        results.append((theirs / ours, case["name"], ours, theirs))
    rows = [[name, duration(a), duration(b), f"{x:.2f}×"] for x, name, a, b in sorted(results)]
    print(table([["model", "headrace", "TensorFlow", "speed-up"], *rows]))
    return int(min(results)[0] < 1)


if __name__ == "__main__":
    sys.exit(main())
