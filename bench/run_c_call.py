"""The cost of a small model's call through the C API, beside Model::run and TensorFlow's own.

The model has two dense layers, 32 to 64 to 1, and gets one row.
"""

import argparse
import importlib.util
import math
import os
import shlex
import subprocess
from pathlib import Path

SOURCE = Path(__file__).with_name("c_call.cpp")
FOLDER = Path(os.environ.get("HEADRACE_BENCH_DIR", "build/bench")) / "c_call"
WIDTH = 32


def output_of(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


def save_model() -> None:
    import tensorflow as tf

    module = tf.Module()
    shapes = [WIDTH, 64], [64], [64, 1], [1]
    module.weights = [tf.Variable(tf.random.stateless_normal(s, [1, 2]) / 8) for s in shapes]

    @tf.function(input_signature=[tf.TensorSpec([None, WIDTH])])
    def serve(x: tf.Tensor) -> dict[str, tf.Tensor]:
        w1, b1, w2, b2 = module.weights
        return {"y": tf.sigmoid(tf.nn.relu(x @ w1 + b1) @ w2 + b2)}

    tf.saved_model.save(module, str(FOLDER / "model"), signatures=serve)


def build() -> None:
    """TensorFlow's wheel exports its C API, and names Python's functions without calling them."""
    spec = importlib.util.find_spec("tensorflow")
    assert spec and spec.origin
    wheel = Path(spec.origin).parent
    theirs = [wheel / f"libtensorflow_{name}.so.2" for name in ("cc", "framework")]
    theirs_flags = [f"-I{wheel}/include", f"-Wl,-rpath,{wheel}", "-Wl,--allow-shlib-undefined"]
    ours = ["-DWITH_MODEL", *shlex.split(output_of("headrace", "env", "--cflags", "--libs"))]
    for name, flags in {"tensorflow": [*theirs, *theirs_flags], "headrace": ours}.items():
        output_of("c++", "-std=c++20", "-O2", "-fuse-ld=mold", SOURCE, "-o", FOLDER / name, *flags)


def measure(program: str) -> list[tuple[float, float]]:
    """Microseconds and a result, for each way of calling."""
    nodes = "serving_default_x", "StatefulPartitionedCall"
    lines = output_of(FOLDER / program, FOLDER / "model", *nodes, WIDTH).splitlines()
    return [(float(line.split()[0]) / 1000, float(line.split()[1])) for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-build", action="store_true", help="use the last run's programs")
    if not parser.parse_args().no_build:
        save_model()
        build()
    ((theirs, expected),) = measure("tensorflow")
    (through_c, c_result), (direct, direct_result) = measure("headrace")
    if not all(math.isclose(got, expected, rel_tol=1e-5) for got in (c_result, direct_result)):
        raise SystemExit(f"headrace gives {c_result} and {direct_result}, TensorFlow {expected}")
    print(f"Model::run          {direct:6.2f} µs")
    print(f"headrace's C API    {through_c:6.2f} µs, {through_c - direct:.2f} µs more")
    print(f"TensorFlow's C API  {theirs:6.2f} µs, {theirs / through_c:.0f} times as long")


if __name__ == "__main__":
    main()
