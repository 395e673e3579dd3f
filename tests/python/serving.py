"""Starts `headrace serve` on loopback, talks to it, and saves the models that its tests share."""

import atexit
import contextlib
import functools
import http.client
import json
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import grpc
import pytest
import tensorflow as tf
from tensorflow_serving.apis import model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc

PATIENCE = 60  # Seconds for anything that is expected to happen.
FOREVER = 2**40  # Steps for the signature "slow".
METRICS = "/monitoring/prometheus/metrics"
ECHOED = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
complex64 string qint8""".split()


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def eventually(condition):
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.02)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """A context manager. On leaving it, the server must drain and end without an error."""

    def __init__(self, *words, program=("headrace", "serve"), waits=True):
        self.grpc_port, self.rest_port = free_ports(2)
        self.url = f"http://127.0.0.1:{self.rest_port}"
        self.address = f"127.0.0.1:{self.grpc_port}"
        self._output, self._log = (tempfile.NamedTemporaryFile() for _ in range(2))
        ports = f"--port={self.grpc_port}", f"--rest_api_port={self.rest_port}"
        self.process = subprocess.Popen(
            [*program, *ports, *map(str, words)], stdout=self._output, stderr=self._log
        )
        atexit.register(self.process.kill)
        self.channel = grpc.insecure_channel(
            self.address, [("grpc.max_receive_message_length", -1)]
        )
        self.predictions = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.models = model_service_pb2_grpc.ModelServiceStub(self.channel)
        if waits:
            self.wait_until_ready()

    def wait_until_ready(self):
        eventually(lambda: self.output or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.channel.close()
        self.process.kill() if failure else self.process.terminate()
        assert self.process.wait(PATIENCE) == 0 or failure, self.log

    @property
    def output(self):
        return Path(self._output.name).read_text()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def connect(self, port=None):
        return socket.create_connection(("127.0.0.1", port or self.rest_port), PATIENCE)

    def fetch(self, path, body=None, method=None, headers=None):
        """The response, with its bytes in `data`. A body that is not text is sent as JSON."""
        if isinstance(body, dict | list):
            body = json.dumps(body)
        connection = http.client.HTTPConnection("127.0.0.1", self.rest_port, timeout=PATIENCE)
        with contextlib.closing(connection):
            method = method or ("GET" if body is None else "POST")
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            response.data = response.read()
        return response

    def json(self, path, body=None, status=200, **options):
        """The parsed reply or, for an error, its message."""
        response = self.fetch(path, body, **options)
        assert response.status == status, response.data
        assert response.headers["Content-Type"] == "application/json"
        reply = json.loads(response.data)
        if "error" in reply:
            assert list(reply) == ["error"] and status != 200
        return reply.get("error", reply)

    def rest(self, signature="serving_default", status=200, model="zoo", verb="predict", **body):
        return self.json(
            f"/v1/models/{model}:{verb}", {"signature_name": signature, **body}, status
        )

    def predict(self, signature="", model="zoo", **inputs):
        return arrays_of(
            self.predictions.Predict(request_for(signature, model, **inputs), PATIENCE)
        )

    def states(self, model):
        versions = self.json(f"/v1/models/{model}")["model_version_status"]
        return {int(each["version"]): each["state"] for each in versions}

    def metric(self, name):
        """The sum of the samples that start with `name`, which follows ":tensorflow:serving:"."""
        pattern = rf"^:tensorflow:serving:{re.escape(name)}.* (\S+)$"
        return sum(map(float, re.findall(pattern, self.fetch(METRICS).data.decode(), re.M)))

    def calls(self):
        """How many calls of a model have started."""
        return self.metric("batching_session:wrapped_run_count")

    def occupy(self):
        """Starts a call of the zoo that runs until the future which this gives is cancelled."""
        before = self.calls()
        future = self.predictions.Predict.future(request_for("slow", steps=FOREVER))
        eventually(lambda: self.calls() > before)
        return future

    def send_all(self, requests):
        """Futures for the requests, all of which have reached the server."""
        futures = [self.predictions.Predict.future(request, PATIENCE) for request in requests]
        # One connection keeps its requests in order.
        with refused("NOT_FOUND"):
            self.predict(model="no such model")
        return futures


def request_for(signature="", model="zoo", **inputs):
    request = predict_pb2.PredictRequest(model_spec={"name": model, "signature_name": signature})
    for name, value in inputs.items():
        is_ready = hasattr(value, "tensor_shape")
        request.inputs[name].CopyFrom(value if is_ready else tf.make_tensor_proto(value))
    return request


def arrays_of(response):
    return {name: tf.make_ndarray(tensor) for name, tensor in response.outputs.items()}


@contextlib.contextmanager
def refused(code, words=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert caught.value.code().name == code, caught.value.details()
    assert words in caught.value.details()


def failed_start(*words, status=1, program=("headrace", "serve")):
    """What a server that cannot start prints."""
    server = Server(*words, program=program, waits=False)
    assert server.process.wait(PATIENCE) == status, server.log
    assert server.output == ""
    return server.log


def signature(function, **specs):
    """`specs` gives each input's shape, or its shape and its dtype."""
    specs = {name: spec if isinstance(spec, tuple) else (spec,) for name, spec in specs.items()}
    typed = {name: tf.TensorSpec(*spec, name=name) for name, spec in specs.items()}
    return tf.function(function, autograph=False).get_concrete_function(**typed)


def save(path, signatures, *tracked):
    module = tf.Module()
    module.tracked = list(tracked)
    tf.saved_model.save(module, str(path), signatures=signatures)
    return path


@functools.cache
def scratch():
    folder = Path(tempfile.mkdtemp(prefix="headrace-serving-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@functools.cache
def zoo_signatures():
    """The signatures of the model "zoo", which TensorFlow can call too, and its variables."""
    weights = tf.Variable([[1.0, 2.0, 0.5], [3.0, -1.0, 0.25]])
    count = tf.Variable(0)

    def features(inputs):
        wanted = {
            "x": tf.io.FixedLenFeature([], tf.float32),
            "n": tf.io.FixedLenFeature([2], tf.int64, [0, 0]),
            "word": tf.io.FixedLenFeature([], tf.string, "none"),
        }
        parsed = tf.io.parse_example(inputs, wanted)
        return parsed["x"] + tf.cast(tf.reduce_sum(parsed["n"], 1), tf.float32), parsed["word"]

    def classify(inputs):
        value, word = features(inputs)
        return {"classes": tf.stack([word, word + "!"], 1), "scores": tf.stack([value, -value], 1)}

    def slow(steps):
        step = lambda i, x: (i + 1, tf.sin(x) + 1)
        return {
            "y": tf.while_loop(lambda i, _: i < steps, step, (tf.constant(0, tf.int64), 0.0))[1]
        }

    def checked(x):
        with tf.control_dependencies([tf.Assert(x > 0, ["é" * 2000])]):
            return {"y": tf.identity(x)}

    examples = {"inputs": ([None], tf.string)}
    signatures = {
        "serving_default": signature(lambda x: {"y": x @ weights}, x=[None, 2]),
        "pair": signature(lambda a, b: {"a": a + 1, "b": b * 2}, a=[None], b=([None, 2], tf.int32)),
        "total": signature(lambda x: {"total": tf.reduce_sum(x)}, x=None),
        "head": signature(lambda x: {"head": x[:1]}, x=[None]),
        "text": signature(lambda s: {"plain": s, "raw_bytes": s}, s=([None], tf.string)),
        "pick": signature(lambda i: {"y": tf.gather(weights, i)}, i=([None], tf.int32)),
        "classify": signature(classify, **examples),
        "scores": signature(lambda inputs: {"scores": features(inputs)[0][:, None]}, **examples),
        "regress": signature(lambda inputs: {"outputs": features(inputs)[0]}, **examples),
        "wide": signature(lambda inputs: {"outputs": classify(inputs)["scores"]}, **examples),
        "count": signature(lambda: {"count": count.assign_add(1)}),
        "slow": signature(slow, steps=([], tf.int64)),
        "checked": signature(checked, x=[]),
        "unsupported": signature(lambda p: {"y": tf.io.matching_files(p)}, p=([], tf.string)),
    }
    for name in ECHOED:
        signatures[name] = signature(lambda x: {"y": x}, x=(None, tf.as_dtype(name)))
    return signatures, weights, count


@functools.cache
def zoo():
    """A folder of versions, which has only version 7."""
    return save(scratch() / "zoo" / "007", *zoo_signatures()).parent


@functools.cache
def scaler(factor):
    """A SavedModel whose `y` is `x * factor`, with the factor in its checkpoint."""
    weight = tf.Variable(float(factor))
    scale = signature(lambda x: {"y": x * weight}, x=[None])
    return save(scratch() / f"times{factor}", scale, weight)


def publish(base, version, factor=None):
    """Moves a scaler into place, as a careful deployment does. Its factor is its version."""
    staged = shutil.copytree(scaler(factor or version), base / "staged")
    return Path(staged).rename(base / str(version))


def config_text(**models):
    """Each model is its folder, or its folder and more fields."""
    entries = []
    for name, model in models.items():
        path, more = model if isinstance(model, tuple) else (model, "")
        fields = f'name: "{name}", base_path: "{path}", model_platform: "tensorflow" {more}'
        entries.append(f"config: {{ {fields} }}")
    return "model_config_list: {\n" + ",\n".join(entries) + "\n}\n"


def written(path, text):
    path.with_suffix(".new").write_text(text)
    return path.with_suffix(".new").replace(path)
