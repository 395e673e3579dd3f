"""Writes what is missing of files.py. It has a process of its own, since it needs TensorFlow."""

import json
import struct
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from catalogue import SOURCES, settled
from server_race import files


def save(path: Path, function: Callable, spec: Any) -> None:
    import tensorflow as tf

    from prepare import writing

    module = tf.Module()
    traced = tf.function(lambda x: {"y": function(x)}).get_concrete_function(spec)
    module.weights = list(traced.variables)
    with writing(path) as temporary:
        tf.saved_model.save(module, str(temporary), signatures=traced)


def write_grpc_request() -> None:
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2

    request = predict_pb2.PredictRequest(model_spec={"name": "model"})
    row = np.load(files.SMALL_MLP / "inputs.npz")["input_0"]
    request.inputs["input_0"].CopyFrom(tf.make_tensor_proto(row))
    message = request.SerializeToString()
    files.GRPC_REQUEST.write_bytes(struct.pack(">BI", 0, len(message)) + message)


def write_stamped() -> None:
    import tensorflow as tf

    for number, path in files.STAMPED.items():
        # Each half of the answer has weights of its own, large enough for a leak to show.
        first = tf.Variable(tf.fill([files.STAMPED_WIDTH, 4096], number / files.STAMPED_WIDTH))
        table = tf.Variable(tf.fill([1_000_000], 1000.0 * number))

        def stamp(x: Any, first: Any = first, table: Any = table) -> Any:
            return tf.reduce_max(x @ first, 1) + tf.gather(table, tf.cast(x[:, 0], tf.int32))

        save(path, stamp, tf.TensorSpec([None, files.STAMPED_WIDTH], name="x"))


def write_sentences() -> None:
    import tensorflow as tf

    from streams import sentences

    function, (spec,), draw = sentences()
    save(files.SENTENCES, function, spec)
    rng = np.random.default_rng(0)
    drawn = [draw(rng)[0][0] for _ in range(1000)]
    mixtures = {
        "8 tokens": [ids[:8] for ids in drawn if len(ids) >= 8],
        "4 to 8 tokens": [ids for ids in drawn if len(ids) <= 8],
        "4 to 16 tokens": [ids for ids in drawn if len(ids) <= 16],
        "4 to 127 tokens": drawn,
    }
    oracle = tf.function(function, input_signature=[spec])
    requests = {
        name: [
            {"ids": ids.tolist(), "expected": oracle(ids[None])[0].numpy().tolist()}
            for ids in rows[:150]
        ]
        for name, rows in mixtures.items()
    }
    files.SENTENCE_REQUESTS.write_text(json.dumps(requests))


def main() -> None:
    files.FOLDER.mkdir(parents=True, exist_ok=True)
    if not settled(files.SMALL_MLP / "model.onnx"):
        subprocess.run(
            [sys.executable, SOURCES / "prepare.py", "small_mlp", "model.onnx"], check=True
        )
    for path, write in [
        (files.GRPC_REQUEST, write_grpc_request),
        (files.STAMPED[5], write_stamped),
        (files.SENTENCE_REQUESTS, write_sentences),
    ]:
        if not path.exists():
            write()


if __name__ == "__main__":
    main()
