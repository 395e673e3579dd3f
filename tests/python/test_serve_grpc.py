"""TensorFlow Serving's gRPC interface, through its own client and through grpcurl."""

import json
import shutil
import subprocess

import grpc
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, wrappers_pb2
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python.saved_model import loader_impl
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

from oracle import assert_same
from serving import (
    ECHOED,
    PATIENCE,
    Server,
    arrays_of,
    failed_start,
    refused,
    request_for,
    scaler,
    written,
    zoo,
    zoo_signatures,
)

ROW = np.float32([[1, 0]])


@pytest.fixture(scope="module")
def server():
    with Server(zoo(), "--enable_model_warmup=false") as started:
        yield started


def tensor(dtype, shape, **fields):
    dims = [{"size": size} for size in shape]
    return TensorProto(dtype=dtype.as_datatype_enum, tensor_shape={"dim": dims}, **fields)


def example(x):
    return {"features": {"feature": {"x": tf.train.Feature(float_list={"value": [x]})}}}


def examples(*values):
    return {"example_list": {"examples": [example(x) for x in values]}}


def spec(signature):
    return {"name": "zoo", "signature_name": signature}


def test_predict_gives_tensorflows_answer_in_typed_fields(server):
    x = np.random.default_rng(0).normal(size=(500_000, 2)).astype("float32")  # Past gRPC's 4 MiB.
    response = server.predictions.Predict(request_for(x=x), PATIENCE)
    expected = zoo_signatures()[0]["serving_default"](x=tf.constant(x))["y"].numpy()
    assert_same(np.float32(response.outputs["y"].float_val).reshape(-1, 3), expected)
    named = response.model_spec
    assert (named.name, named.version.value, named.signature_name) == ("zoo", 7, "serving_default")


@pytest.mark.parametrize("as_content", [False, True])
def test_every_dtype_goes_there_and_back(as_content):
    flag = f"--enable_serialization_as_tensor_content={as_content}"
    with Server(zoo(), flag, "--enable_model_warmup=false") as started:
        for name in ECHOED:
            dtype = tf.as_dtype(name)
            values = [b"a", b"", b"\xff"] if name == "string" else [0, 1, 100]
            values[-1] *= -1 if dtype.is_floating or "int" in name[:4] and name[0] != "u" else 1
            for x in values, values[-1]:  # One makes tensor_content, and the other a typed field.
                sent = tf.make_tensor_proto(np.array(x).astype(dtype.as_numpy_dtype), dtype)
                y = started.predictions.Predict(request_for(name, x=sent), PATIENCE).outputs["y"]
                assert y.dtype == sent.dtype
                assert bool(y.tensor_content) == (as_content and name != "string")
                assert tf.make_ndarray(y).tolist() == tf.make_ndarray(sent).tolist(), name


def test_lists_of_values_are_stretched_and_cut(server):
    echoed = lambda **fields: server.predict("int32", x=tensor(tf.int32, [3], **fields))[
        "y"
    ].tolist()
    assert echoed(int_val=[1, 2]) == [1, 2, 2]
    assert echoed(int_val=[1, 2, 3, 4]) == [1, 2, 3]
    assert echoed() == [0, 0, 0]
    assert echoed(int_val=[9], tensor_content=np.int32([4, 5, 6]).tobytes()) == [4, 5, 6]
    with refused("INVALID_ARGUMENT", "holds 5 bytes"):
        echoed(tensor_content=b"12345")


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (tensor(tf.float32, [2**20, 2**15], float_val=[1]), "limit"),
        (tensor(tf.float32, [2**35, 0]), "limit"),
        (tensor(tf.float32, [2**62, 2**62]), 'input "x"'),
        (tensor(tf.float32, [-1]), 'input "x"'),
        (tensor(tf.float32, [1] * 300), "rank"),
        (tensor(tf.string, [2**20], string_val=[b"a" * 2**20]), "limit"),
        (tensor(tf.resource, []), "DT_RESOURCE"),
        (tensor(tf.float64, [1]), 'has dtype float64, but signature "float32" takes float32'),
    ],
)
def test_a_tensor_that_cannot_be_taken(server, x, words):
    with refused("INVALID_ARGUMENT", words):
        server.predict("float32", x=x)


def test_the_output_filter(server):
    def outputs(*names):
        request = request_for("pair", a=[1.0], b=[[1, 2]])
        request.output_filter.extend(names)
        return set(server.predictions.Predict(request, PATIENCE).outputs)

    assert outputs() == {"a", "b"} and outputs("b") == {"b"}
    with refused("INVALID_ARGUMENT", 'no output "c"'):
        outputs("c")
    with refused("INVALID_ARGUMENT", "twice"):
        outputs("a", "a")


def test_each_mistake_has_its_code(server):
    with refused("INVALID_ARGUMENT", 'input "b" is missing'):
        server.predict("pair", a=[1.0])
    with refused("INVALID_ARGUMENT", 'no input "z"'):
        server.predict(x=ROW, z=ROW)
    with refused("FAILED_PRECONDITION", 'no signature "other"'):
        server.predict("other", x=ROW)
    with refused("INVALID_ARGUMENT", "model_spec"):
        server.predict(model="")
    with refused("NOT_FOUND", "Servable not found for request: Latest(100%\\x0a)"):
        server.predict(model="100%\n")
    request = request_for(x=ROW)
    request.model_spec.version.SetInParent()
    with refused("NOT_FOUND", "Specific(zoo, 0)"):
        server.predictions.Predict(request, PATIENCE)
    with refused("INVALID_ARGUMENT", "é...TRUNCATED") as caught:
        server.predict("checked", x=0.0)
    assert len(caught.value.details().encode()) <= 1024 + len("...TRUNCATED")
    with refused("INVALID_ARGUMENT", "malformed"):
        server.channel.unary_unary("/tensorflow.serving.PredictionService/Predict")(b"\x0a\x7f")
    with refused("UNIMPLEMENTED", "ProfilerService"):
        server.channel.unary_unary("/tensorflow.ProfilerService/Profile")(b"")


def test_state_is_kept_and_warm_up_leaves_it_alone():
    with Server(zoo()) as started:
        assert [started.predict("count")["count"] for _ in range(3)] == [1, 2, 3]


def test_defaults_fill_missing_inputs(tmp_path):
    model = shutil.copytree(scaler(2), tmp_path / "zoo")
    saved = loader_impl.parse_saved_model(str(model))
    defaults = saved.meta_graphs[0].signature_def["serving_default"].defaults
    defaults["x"].CopyFrom(tf.make_tensor_proto([4.0]))
    (model / "saved_model.pb").write_bytes(saved.SerializeToString())
    with Server(model) as started:
        assert started.predict()["y"] == [8] and started.predict(x=[1.0])["y"] == [2]
        assert "is missing" in started.rest(status=400, inputs={})
        described = started.json("/v1/models/zoo/metadata")["metadata"]["signature_def"]
    assert described["signature_def"]["serving_default"]["defaults"]["x"]["dtype"] == "DT_FLOAT"


def test_classify_and_regress(server):
    shared = {"example_list_with_context": {"examples": [example(1), {}], "context": example(5)}}
    request = classification_pb2.ClassificationRequest(model_spec=spec("classify"), input=shared)
    response = server.predictions.Classify(request, PATIENCE)
    pairs = [[(c.label, c.score) for c in each.classes] for each in response.result.classifications]
    assert pairs == [[("none", 1), ("none!", -1)], [("none", 5), ("none!", -5)]]
    assert (response.model_spec.version.value, response.model_spec.signature_name) == (
        7,
        "classify",
    )

    def regress(signature, given):
        request = regression_pb2.RegressionRequest(model_spec=spec(signature), input=given)
        return [r.value for r in server.predictions.Regress(request, PATIENCE).result.regressions]

    assert regress("regress", examples(2, 3)) == [2, 3]
    with refused("INVALID_ARGUMENT", "no signature"):
        regress("other", examples(2))
    with refused("INVALID_ARGUMENT", "no examples"):
        regress("regress", examples())
    context = {
        "features": {"feature": {"word": tf.train.Feature(bytes_list={"value": [b"a" * 2**20]})}}
    }
    with refused("INVALID_ARGUMENT", "limit"):
        regress(
            "regress", {"example_list_with_context": {"examples": [{}] * 999, "context": context}}
        )


def test_multi_inference(server):
    def infer(*tasks, other=None):
        tasks = [
            {"model_spec": spec(s), "method_name": f"tensorflow/serving/{m}"} for s, m in tasks
        ]
        request = inference_pb2.MultiInferenceRequest(tasks=tasks, input=examples(2))
        if other:
            request.tasks[-1].model_spec.name = other
        return server.predictions.MultiInference(request, PATIENCE).results

    both = ("regress", "regress"), ("scores", "classify")
    first, second = infer(*both)
    assert first.regression_result.regressions[0].value == 2
    assert second.classification_result.classifications[0].classes[0].score == 2
    assert [each.model_spec.signature_name for each in (first, second)] == ["regress", "scores"]
    with refused("INVALID_ARGUMENT", "two tasks"):
        infer(both[0], both[0])
    with refused("INVALID_ARGUMENT", "one model"):
        infer(*both, other="other")
    with refused("INVALID_ARGUMENT", "no tasks"):
        infer()
    with refused("UNIMPLEMENTED", "method_name"):
        infer(("regress", "predict"))


def test_method_names_are_checked_on_request():
    flags = "--enable_signature_method_name_check", "--enable_model_warmup=false"
    with Server(zoo(), *flags) as started:
        assert started.predict(x=ROW)["y"].shape == (1, 3)
        assert "method_name" in started.rest("regress", 400, verb="regress", examples=[{"x": 1.0}])


def test_metadata_and_status(server):
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "zoo"})
    with refused("INVALID_ARGUMENT", "signature_def"):
        server.predictions.GetModelMetadata(request, PATIENCE)
    request.metadata_field.append("signature_def")
    response = server.predictions.GetModelMetadata(request, PATIENCE)
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert response.metadata["signature_def"].Unpack(signatures)
    saved = loader_impl.parse_saved_model(str(zoo() / "007")).meta_graphs[0].signature_def
    assert dict(signatures.signature_def) == dict(saved)

    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "zoo"})
    (status,) = server.models.GetModelStatus(request, PATIENCE).model_version_status
    assert (status.version, status.state, status.status.error_code) == (7, status.AVAILABLE, 0)


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_messages(server, compression):
    request = request_for("total", x=np.ones(10_000, "float32"))
    response = server.predictions.Predict(request, PATIENCE, compression=compression)
    assert arrays_of(response)["total"] == 10_000


def test_health(server):
    # The request has the layout of a StringValue, and the reply that of an Int32Value.
    codec = wrappers_pb2.StringValue.SerializeToString, wrappers_pb2.Int32Value.FromString
    check = server.channel.unary_unary("/grpc.health.v1.Health/Check", *codec)
    watch = server.channel.unary_stream("/grpc.health.v1.Health/Watch", *codec)
    for name in "", "ModelService", "tensorflow.serving.PredictionService":
        assert check(wrappers_pb2.StringValue(value=name), PATIENCE).value == 1
    with refused("NOT_FOUND"):
        check(wrappers_pb2.StringValue(value="other"), PATIENCE)
    updates = watch(wrappers_pb2.StringValue(), PATIENCE)
    assert next(updates).value == 1 and updates.is_active()
    updates.cancel()


def grpcurl(server, *words, request=None):
    if shutil.which("grpcurl") is None:
        pytest.skip("grpcurl is not installed; `make test` fetches it with micromamba")
    flags = ["-d", json.dumps(request)] if request is not None else []
    options = [word for word in words if word.startswith("-")]
    rest = [word for word in words if word not in options]
    command = ["grpcurl", "-plaintext", *flags, *options, server.address, *rest]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_grpcurl_needs_no_proto_files(server):
    service = "tensorflow.serving.PredictionService"
    assert service in grpcurl(server, "list").split()
    x = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 1}, {"size": 2}]}, "float_val": [1]}
    request = {"model_spec": {"name": "zoo", "version": "7"}, "inputs": {"x": x}}
    reply = json.loads(grpcurl(server, f"{service}/Predict", request=request))
    assert reply["outputs"]["y"]["floatVal"] == [4, 1, 0.75]
    request = {"modelSpec": {"name": "zoo"}, "metadataField": ["signature_def"]}
    reply = json.loads(grpcurl(server, f"{service}/GetModelMetadata", request=request))
    assert "serving_default" in reply["metadata"]["signature_def"]["signatureDef"]
    assert json.loads(grpcurl(server, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}


def test_reflection_agrees_with_the_real_messages(server, tmp_path):
    grpcurl(server, f"-protoset-out={tmp_path}/set", "describe")
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file:
        pool.Add(file)
    seen = set()

    def compare(ours, real):
        seen.add(ours.full_name)
        for field in ours.fields:
            other = real.fields_by_name[field.name]
            facts = lambda f: (f.number, f.type, f.label, f.json_name, bool(f.containing_oneof))
            assert facts(field) == facts(other), field.full_name
            for value in field.enum_type.values if field.enum_type else []:
                if value.name in other.enum_type.values_by_name:
                    assert other.enum_type.values_by_name[value.name].number == value.number
            if field.message_type and field.message_type.full_name not in seen:
                compare(field.message_type, other.message_type)

    names = ["tensorflow.serving.SignatureDefMap"]
    for service in "PredictionService", "ModelService":
        for method in pool.FindServiceByName(f"tensorflow.serving.{service}").methods:
            names += [method.input_type.full_name, method.output_type.full_name]
    for name in names:
        compare(*(p.FindMessageTypeByName(name) for p in (pool, descriptor_pool.Default())))
    assert len(seen) > 50


def doubled(channel):
    with channel:
        stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        x = np.ones(200_000, "float32")
        return (arrays_of(stub.Predict(request_for(model="times2", x=x), PATIENCE))["y"] == 2).all()


def test_a_unix_socket_replaces_only_another_socket(tmp_path):
    path = tmp_path / "s"
    with Server(scaler(2), f"--grpc_socket_path={path}"):
        with Server(scaler(2), f"--grpc_socket_path={path}", "--port=0"):
            assert doubled(grpc.insecure_channel(f"unix:{path}"))
        assert not path.exists()
    path.write_text("precious")
    assert "File exists" in failed_start(scaler(2), f"--grpc_socket_path={path}")
    assert path.read_text() == "precious"


def identity(folder, name):
    """A key and a certificate that signs itself."""
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command, *names, *files], check=True, capture_output=True)
    return key.read_bytes(), certificate.read_bytes()


def test_tls(tmp_path):
    (key, certificate), client, stranger = (identity(tmp_path, name) for name in "abc")

    def config(more="", **fields):
        fields = {"server_key": key, "server_cert": certificate, "custom_ca": client[1]} | fields
        text = "".join(f"{name}: {json.dumps(pem.decode())}\n" for name, pem in fields.items())
        return f"--ssl_config_file={written(tmp_path / 'ssl', text + more)}"

    def secure(server, *own):
        return grpc.secure_channel(server.address, grpc.ssl_channel_credentials(certificate, *own))

    with Server(scaler(2), config()) as server:
        assert doubled(secure(server))
        with refused("UNAVAILABLE"):
            doubled(grpc.insecure_channel(server.address))
        assert server.states("times2") == {1: "AVAILABLE"}  # REST has no TLS.
    with Server(scaler(2), config("client_verify: true")) as server:
        assert doubled(secure(server, *client))
        for own in (), stranger:
            with refused("UNAVAILABLE"):
                doubled(secure(server, *own))
    assert "not a path" in failed_start(scaler(2), config(server_cert=b"/etc/server.crt"))
    assert "does not belong" in failed_start(scaler(2), config(server_key=stranger[0]))
