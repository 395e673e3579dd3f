"""Requests and connections, byte by byte, for the server's tests and as seeds for its fuzzers."""

import gzip
import json
import struct

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import inference_pb2, predict_pb2

# HTTP/2's first bytes, its kinds of frame, and two of their flags.
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RESET, SETTINGS, GOAWAY = 0, 1, 3, 4, 7
END_STREAM, END_HEADERS = 1, 4


def frame(kind, payload=b"", stream=0, flags=0):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def call_head(stream, path="/tensorflow.serving.PredictionService/Predict", more=None):
    fields = {":method": "POST", ":scheme": "http", ":authority": "a", ":path": path}
    fields |= {"content-type": "application/grpc"} | (more or {})
    literal = lambda text: bytes([len(text)]) + text.encode()
    block = b"".join(b"\0" + literal(name) + literal(value) for name, value in fields.items())
    return frame(HEADERS, block, stream, END_HEADERS)


def frames_in(data):
    """The kind and the stream of each."""
    while data:
        yield data[3], int.from_bytes(data[5:9], "big")
        data = data[9 + int.from_bytes(data[:3], "big") :]


def connection_seeds():
    message = lambda text: struct.pack(">BI", 0, len(text)) + text
    calls = PREFACE + frame(SETTINGS)
    for stream, path, count in (1, "/u", 1), (3, "/c", 2), (5, "/w", 1), (7, "/none", 1):
        calls += call_head(stream, path, {"grpc-timeout": "5S", "grpc-encoding": "gzip"})
        calls += frame(DATA, message(b"ab" * stream) * count, stream, END_STREAM)
    post = b"POST /a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Encoding: gzip\r\n"
    posts = post + b"Content-Length: 2\r\n\r\nab"
    posts += post + b"Transfer-Encoding: chunked\r\n\r\n4;x=y\r\nabcd\r\n0\r\nA: b\r\n\r\n"
    posts += b"HEAD / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
    return {"grpc": b"\x1f" + calls + frame(RESET, bytes(4), 5), "http": b"\x1f" + posts}


def request_seeds():
    """They suit the imaginary models of fuzz/target.h."""
    x = {"name": "x", "datatype": "FP32", "shape": [1, 3]}
    text = {
        "name": "text",
        "datatype": "BYTES",
        "shape": [1],
        "parameters": {"binary_data_size": 5},
    }
    bodies = {
        "rows": {"signature_name": "s", "instances": [[1, 2.5, float("nan")]]},
        "named": {"instances": [{"age": 1, "text": [{"b64": "YQ=="}], "rate": 0.5}]},
        "columns": {"inputs": {"x": [[[[1], [-2]]]], "text": ["é"]}},
        "examples": {"examples": [{"a": [1, True], "b": 1.5, "c": "c"}], "context": {"d": []}},
        "infer": {"id": "1", "inputs": [x | {"data": [1, 2, 3]}], "outputs": [{"name": "x"}]},
        "binary": {"inputs": [text], "parameters": {"binary_data_output": True}},
    }
    seeds = {name: json.dumps(body).encode() for name, body in bodies.items()}
    seeds["binary"] += b"\0" + struct.pack("<I", 1) + b"a"
    seeds["gzip"] = gzip.compress(seeds["rows"])
    seeds["config"] = b"""model_config_list { config { name: "m" base_path: "/m"
        model_type: TENSORFLOW model_version_policy { specific { versions: 1 } }
        version_labels { key: "a" value: 1 } } }"""

    spec = {"name": "m", "version": {"value": 1}, "signature_name": "s"}
    predict = predict_pb2.PredictRequest(model_spec=spec, output_filter=["y"])
    for i, value in enumerate(
        [np.float32([[1, 2]]), [b"a", b"b"], np.int8(3), np.float16(1), True]
    ):
        predict.inputs[str(i)].CopyFrom(tf.make_tensor_proto(value))
    task = {"model_spec": spec, "method_name": "tensorflow/serving/regress"}
    example = tf.train.Example(features={"feature": {"x": tf.train.Feature(int64_list={})}})
    given = {"example_list_with_context": {"examples": [example], "context": example}}
    multi = inference_pb2.MultiInferenceRequest(tasks=[task], input=given)
    return seeds | {"predict": predict.SerializeToString(), "multi": multi.SerializeToString()}
