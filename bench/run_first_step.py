"""Times the first step of fine-tuning MobileNetV2, in a new process and with no cached kernel.

The clock runs from the call of `fit` to its return after one batch, so it covers tracing, graph
optimisation, compilation and the step. Each engine's loss is compared with TensorFlow's.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time

import catalogue

ENGINES = ["tensorflow", "onednn", "headrace"]
# The first layer that trains. "top" is the second phase of TensorFlow's transfer-learning tutorial.
FIRST_TRAINED = {"whole": 0, "top": 100, "head": 1000}
TOLERANCE = 1e-3


def first_step(part: str, engine: str, size: int, batch: int) -> dict[str, float]:
    import keras
    import numpy as np

    keras.utils.set_random_seed(0)
    shape = size, size, 3
    base = keras.applications.MobileNetV2(shape, include_top=False, weights=None, pooling="avg")
    for layer in base.layers[: FIRST_TRAINED[part]]:
        layer.trainable = False
    head = [keras.layers.Dropout(0.2), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input(shape), base, *head])
    optimizer = keras.optimizers.Adam(1e-5)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    rng = np.random.default_rng(0)
    images, labels = rng.uniform(-1, 1, (batch, *shape)).astype("float32"), np.arange(batch) % 10

    start = time.perf_counter()
    if engine == "headrace":
        import headrace

        headrace.accelerate(model)
    (loss,) = model.fit(images, labels, batch, verbose=0).history["loss"]
    return {"seconds": time.perf_counter() - start, "loss": loss}


def in_new_process(part: str, engine: str, options: argparse.Namespace) -> dict[str, float]:
    command = [sys.executable, __file__, part, "--only", engine]
    command += ["--size", str(options.size), "--batch", str(options.batch)]
    with tempfile.TemporaryDirectory() as empty:
        variables = catalogue.environment(engine, None) | {"HEADRACE_CACHE_DIR": empty}
        done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def race(part: str, options: argparse.Namespace) -> bool:
    """Prints one line. False if headrace's loss is not TensorFlow's."""
    runs: dict[str, list] = {engine: [] for engine in options.engines}
    for _ in range(options.rounds):
        for engine, results in runs.items():
            results.append(in_new_process(part, engine, options))
    seconds = {name: statistics.median(run["seconds"] for run in runs[name]) for name in runs}
    line = f"{part:6}" + "".join(f"{name} {taken:.1f} s   " for name, taken in seconds.items())
    peers = [name for name in runs if name != "headrace"]
    agrees = True
    if peers and "headrace" in runs:
        ours, theirs = runs["headrace"][0]["loss"], runs[peers[0]][0]["loss"]
        agrees = abs(ours - theirs) <= TOLERANCE * abs(theirs)
        ratio = min(seconds[name] for name in peers) / seconds["headrace"]
        line += f"{ratio:.2f} times as soon" if agrees else f"WRONG: {ours} and not {theirs}"
    print(line, flush=True)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"what trains: {', '.join(FIRST_TRAINED)}")
    parser.add_argument("--engines", type=lambda text: text.split(","), default=ENGINES)
    parser.add_argument("--size", type=int, default=160, help="the images' height and width")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in {*options.parts} - {*FIRST_TRAINED} | {*options.engines} - {*ENGINES}:
        parser.error(f"unknown name {name!r}")
    if options.only:
        print(json.dumps(first_step(options.parts[0], options.only, options.size, options.batch)))
        return 0
    return int(not all([race(part, options) for part in options.parts or FIRST_TRAINED]))


if __name__ == "__main__":
    sys.exit(main())
