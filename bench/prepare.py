"""usage: prepare.py WORKLOAD[,WORKLOAD...] [FILE ...]

Writes what is missing of a workload's folder: TensorFlow's outputs, and for a model its inputs, its
SavedModel, and the named FILEs of catalogue.MODEL_FILE. A conversion that fails leaves FILE.failed.
"""

import contextlib
import functools
import json
import math
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import data_workloads
import peer_quantizers
import programs
import session_workloads
import tape_workloads
from catalogue import CACHE, KERNELS, KIND, PEERS, settled

sys.path.append(str(PEERS))


@contextlib.contextmanager
def writing(path: Path):
    """Yields a path to write. What is written beside it moves into place only if all goes well."""
    staging = path.parent / "partial"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    yield staging / path.name
    for written in sorted(staging.iterdir(), key=lambda p: p.name == path.name):
        shutil.rmtree(path.parent / written.name, ignore_errors=True)
        written.replace(path.parent / written.name)
    staging.rmdir()


def save_arrays(path: Path, prefix: str, arrays) -> None:
    with writing(path) as temporary:
        np.savez(temporary, **{f"{prefix}_{i}": np.asarray(x) for i, x in enumerate(arrays)})


def count_flops(graph: tf.Graph) -> int | None:
    """The arithmetic of the products and convolutions as written, unless loops or calls hide it."""
    total = 0
    for op in graph.get_operations():
        shapes = [x.shape for x in op.inputs]
        if op.type.endswith(("While", "PartitionedCall")):
            return None
        if op.type == "Einsum":
            labels = op.get_attr("equation").decode().split("->")[0].split(",")
            sizes = {c: n for word, shape in zip(labels, shapes) for c, n in zip(word, shape)}
            factors = list(sizes.values())
        elif op.type in ("MatMul", "BatchMatMulV2"):
            flipped = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
            factors = [*op.outputs[0].shape, shapes[0][-2 if flipped else -1]]
        elif op.type in ("Conv2D", "DepthwiseConv2dNative"):
            factors = [*op.outputs[0].shape, *shapes[1][: 3 if op.type == "Conv2D" else 2]]
        elif op.type == "Conv2DBackpropInput":
            factors = [*shapes[2], *shapes[1][:3]]
        else:
            continue
        if None in factors:
            return None
        total += 2 * math.prod(factors)
    return total


@contextlib.contextmanager
def as_peers_need():
    """Traces an equivalent graph that the peers can read.

    TensorFlow writes GELU with Erfc, and they fuse only the form with Erf. Keras puts a grouped
    convolution in a function of its own for XLA, which is inlined here.
    """
    original = tf.nn.gelu

    def gelu(x, approximate=False, name=None):
        return original(x, True) if approximate else x * (tf.math.erf(x / 2**0.5) + 1.0) * 0.5

    tf.config.run_functions_eagerly(True)
    try:
        with (
            mock.patch.object(tf.nn, "gelu", gelu),
            mock.patch.object(tf.compat.v2.nn, "gelu", gelu),
        ):
            yield
    finally:
        tf.config.run_functions_eagerly(False)


class Export:
    def __init__(self, name: str, function: Callable, arguments: Sequence):
        """`arguments` are arrays. If no SavedModel is wanted, they may be `tf.TensorSpec`s."""
        self.name, self.folder = name, CACHE / name
        self.function, self.arguments = function, arguments
        self.specs = [
            tf.TensorSpec(x.shape, x.dtype, f"input_{i}") for i, x in enumerate(self.arguments)
        ]

    def trace(self):
        def serve(*inputs):
            return {"output_0": self.function(*inputs)}

        return tf.function(serve, input_signature=self.specs, autograph=False)

    def saved_model(self) -> None:
        module = tf.Module()
        module.serve = self.trace()
        concrete = module.serve.get_concrete_function()
        module.weights = list(concrete.variables)
        with writing(self.folder / "saved_model") as temporary:
            tf.saved_model.save(module, str(temporary), signatures=concrete)
        save_arrays(self.folder / "inputs.npz", "input", self.arguments)
        if self.name in KERNELS:
            np.save(self.folder / "weights.npy", programs.kernel_operands(KERNELS[self.name])[1])
        (self.folder / "facts.json").write_text(json.dumps({"flops": count_flops(concrete.graph)}))
        outputs = concrete(*map(tf.constant, self.arguments))
        save_arrays(self.folder / "outputs.npz", "output", outputs.values())

    def frozen(self) -> tf.compat.v1.GraphDef:
        """Its output is the tensor Identity:0."""
        concrete = self.trace().get_concrete_function()
        return convert_variables_to_constants_v2(
            concrete, lower_control_flow=False
        ).graph.as_graph_def()

    def write_frozen(self, path: Path) -> None:
        path.write_bytes(self.frozen().SerializeToString())

    def write_onnx(self, path: Path) -> None:
        import tf2onnx

        options = {"opset": 17, "output_path": str(path)}
        with as_peers_need():
            model, _ = tf2onnx.convert.from_function(self.trace(), self.specs, **options)
            if len(model.graph.input) > len(self.specs):  # It took captured tensors for inputs.
                inputs = {f"{spec.name}:0": spec.name for spec in self.specs}
                tf2onnx.convert.from_graph_def(
                    self.frozen(),
                    None,
                    list(inputs),
                    ["Identity:0"],
                    tensors_to_rename=inputs,
                    **options,
                )

    def write_openvino(self, path: Path, source: Path | None = None) -> None:
        import openvino

        graph = source or path.with_suffix(".pb")
        if not source:
            with as_peers_need():
                self.write_frozen(graph)
        openvino.save_model(openvino.Core().read_model(graph), path, compress_to_fp16=False)
        if not source:
            graph.unlink()

    def convert(self, file: str) -> None:
        onnx = self.folder / "model.onnx"
        if file not in ("frozen.pb", "from_tensorflow.xml", onnx.name) and not settled(onnx):
            self.convert(onnx.name)
        sample = {spec.name: x for spec, x in zip(self.specs, self.arguments)}
        write = {
            "frozen.pb": self.write_frozen,
            "model.onnx": self.write_onnx,
            "from_tensorflow.xml": self.write_openvino,
            "from_onnx.xml": functools.partial(self.write_openvino, source=onnx),
            "dynamic_int8.onnx": functools.partial(peer_quantizers.onnx_dynamic, onnx),
            "static_int8.onnx": functools.partial(peer_quantizers.onnx_static, onnx, sample),
            "int8.xml": functools.partial(peer_quantizers.openvino_static, onnx, sample),
        }[file]
        try:
            with writing(self.folder / file) as temporary:
                write(temporary)
        except ImportError:
            raise
        except Exception as error:
            (self.folder / f"{file}.failed").write_text(f"{type(error).__name__}: {error}")

    def convert_missing(self, files: Sequence[str]) -> None:
        for file in files:
            if not settled(self.folder / file):
                self.convert(file)


def main(name: str, *files: str) -> None:
    outputs = CACHE / name / "outputs.npz"
    if KIND[name] == "fit":
        save_arrays(outputs, "output", programs.epoch(name, verbose=0)())
    elif KIND[name] == "dataset":
        save_arrays(outputs, "output", data_workloads.LOOPS[name](tf.function)())
    elif KIND[name] == "tape":
        save_arrays(outputs, "output", tape_workloads.load(name, "tensorflow")())
    elif KIND[name] == "session":
        save_arrays(outputs, "output", session_workloads.load(name, "tensorflow")())
    elif KIND[name] == "simulation":
        function, arguments = programs.function(name)
        results = tf.function(function)(*map(tf.constant, arguments))
        save_arrays(outputs, "output", tf.nest.flatten(results))
        save_arrays(CACHE / name / "inputs.npz", "input", arguments)
    else:
        export = Export(name, *programs.function(name))
        if not outputs.exists():
            export.saved_model()
        export.convert_missing(files)


if __name__ == "__main__":
    for workload in sys.argv[1].split(","):
        main(workload, *sys.argv[2:])
