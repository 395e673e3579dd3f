"""TensorFlow Serving's REST interface, and the Open Inference Protocol."""

import base64
import gzip
import json
import subprocess
import zlib

import numpy as np
import pytest
import tensorflow as tf
import tritonclient.http as triton
from google.protobuf import json_format
from tensorflow.python.saved_model import loader_impl
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from oracle import assert_same
from serving import ECHOED, Server, save, signature, zoo, zoo_signatures

PREDICT = "/v1/models/zoo:predict"
ONE_ROW = {"instances": [[1, 0]]}
ITS_ANSWER = {"predictions": [[1, 2, 0.5]]}


@pytest.fixture(scope="module")
def server():
    with Server(zoo(), "--enable_model_warmup=false") as started:
        yield started


def b64(data):
    return {"b64": base64.b64encode(data).decode()}


def test_rows_and_columns_give_tensorflows_answers(server):
    x = np.random.default_rng(0).normal(size=(5, 2)).astype("float32")
    expected = zoo_signatures()[0]["serving_default"](x=tf.constant(x))["y"].numpy()
    for body, key in [
        ({"instances": x.tolist()}, "predictions"),
        ({"instances": [{"x": row} for row in x.tolist()]}, "predictions"),
        ({"inputs": x.tolist(), "note": None}, "outputs"),
        ({"inputs": {"x": x.tolist(), "unknown": "ignored"}}, "outputs"),
    ]:
        reply = server.json(PREDICT, body)
        assert list(reply) == [key]
        assert_same(np.float32(reply[key]), expected)


def test_several_outputs_keep_their_names(server):
    rows = [{"a": 1, "b": [1, 2]}, {"b": [3, 4], "a": 2}]
    assert server.rest("pair", instances=rows) == {
        "predictions": [{"a": 2, "b": [2, 4]}, {"a": 3, "b": [6, 8]}]
    }
    assert server.rest("pair", inputs={"a": [1, 2, 3], "b": [[1, 2]]}) == {
        "outputs": {"a": [2, 3, 4], "b": [[2, 4]]}
    }


def test_rows_need_outputs_with_a_first_axis_of_any_size(server):
    assert server.rest("head", instances=[4, 5, 6]) == {"predictions": [4]}
    assert server.rest("total", inputs=3) == {"outputs": 3}
    assert '"inputs" in place of' in server.rest("total", 400, instances=[1, 2])
    assert server.rest("count", inputs={})["outputs"] >= 1


def test_shapes_are_left_for_the_ops_to_judge(server):
    assert server.rest("pair", inputs={"a": [[1]], "b": 3}) == {"outputs": {"a": [[2]], "b": 6}}
    message = server.rest(status=400, instances=[[1, 2, 3]])
    assert 'input "x" has shape [1, 3], but signature "serving_default" takes [?, 2]' in message


def test_numbers_are_read_and_written_as_tensorflow_serving_does(server):
    def echoed(dtype, text):
        body = f'{{"signature_name": "{dtype}", "inputs": [{text}]}} and then anything'
        return server.fetch(PREDICT, body).data.decode().split("[")[1].split("]")[0]

    assert echoed("float32", "NaN, Infinity, -Infinity") == "NaN, Infinity, -Infinity"
    assert echoed("float32", "1e39, 1e-60, 3, 9000000, -0.0") == "Infinity, 0.0, 3.0, 9e+06, -0.0"
    assert echoed("float32", "0.3333333333, 0.1, 1e-45") == "0.333333343, 0.1, 1.4013e-45"
    assert echoed("float64", "0.3333333333333333, 0.1") == "0.33333333333333331, 0.1"
    assert echoed("int64", str(-(2**63))) == str(-(2**63))
    assert echoed("uint64", str(2**64 - 1)) == str(2**64 - 1)
    assert echoed("bool", "true, false") == "true, false"
    for dtype in "float16", "bfloat16":
        assert echoed(dtype, "1.5") == "1.5"

    bits = np.random.default_rng(0).integers(0, 2**32, 2000, "uint32").view("float32")
    values = np.concatenate([bits[np.isfinite(bits)], np.float32(np.arange(1000) / 8)])
    short = lambda x: f"{x:g}" if np.float32(f"{x:g}") == x else f"{x:.9g}"
    texts = [text if set(text) & set(".e") else text + ".0" for text in map(short, values)]
    assert echoed("float32", json.dumps(values.tolist())[1:-1]) == ", ".join(texts)


def test_strings_and_bytes(server):
    rows = server.rest("text", instances=['é"\n\0', b64(b"\xff")])["predictions"]
    assert rows == [
        {"plain": 'é"\n\0', "raw_bytes": b64('é"\n\0'.encode())},
        {"plain": b64(b"\xff"), "raw_bytes": b64(b"\xff")},
    ]
    assert server.rest("string", inputs=[[b64(b"a"), "b"]]) == {"outputs": [["a", "b"]]}
    assert server.rest("string", inputs=b64(b"a")) == {"outputs": "a"}


@pytest.mark.parametrize(
    ("signature", "body", "words"),
    [
        ("float32", {}, "exactly one of"),
        ("float32", {"instances": [1], "inputs": [1]}, "exactly one of"),
        ("float32", {"instances": []}, "at least one row"),
        ("float32", {"instances": 1}, "at least one row"),
        ("float32", {"instances": [[1], [1, 2]]}, "differ in length"),
        ("float32", {"inputs": [1, [2]]}, "differ in length"),
        ("float32", {"inputs": ["1"]}, 'expected a number, got the string "1"'),
        ("float32", {"inputs": [None]}, "got null"),
        ("float32", {"inputs": [True]}, "expected a number"),
        ("int32", {"inputs": [1.0]}, "expected a whole number, got 1.0"),
        ("int32", {"inputs": [2**31]}, "does not fit int32"),
        ("int8", {"inputs": [128]}, "does not fit int8"),
        ("uint8", {"inputs": [-1]}, "does not fit uint8"),
        ("bool", {"inputs": [1]}, "true or false"),
        ("string", {"inputs": [1]}, "expected a string"),
        ("string", {"inputs": [{"b64": "*"}]}, "not base64"),
        ("pair", {"instances": [1]}, "without a name"),
        ("pair", {"instances": [{"a": 1}]}, 'instance 1 lacks "b"'),
        ("pair", {"instances": [{"a": 1, "b": [1, 2], "c": 3}]}, 'no input "c"'),
        ("pair", {"instances": [{"a": 1, "b": [1, 2]}, 2]}, "instance 2 differs"),
        ("pair", {"inputs": {"a": [1]}}, 'input "b" is missing'),
        ("pick", {"instances": [5]}, "5"),
        ("other", {"inputs": 1}, 'no signature "other"'),
        (3, {"inputs": 1}, "must be a string"),
    ],
)
def test_a_bad_request_is_told_why(server, signature, body, words):
    assert words in server.rest(signature, 400, **body)


def test_a_body_that_is_not_a_request(server):
    assert "line 2, column 3" in server.json(PREDICT, '{"instances":\n[1;2]}', 400)
    assert "empty" in server.json(PREDICT, "", 400)
    assert "must be an object" in server.json(PREDICT, "[1]", 400)
    assert "given twice" in server.json(PREDICT, '{"inputs": 1, "inputs": 2}', 400)
    assert "nests deeper" in server.json(PREDICT, '{"inputs": ' + "[" * 100_000, 400)


def test_what_cannot_be_done_is_unimplemented(server):
    assert "complex64" in server.rest("complex64", 501, inputs=[1])
    assert "MatchingFiles" in server.rest("unsupported", 501, inputs="*")
    assert 'cannot run signature "unsupported"' in server.log


def test_classify_and_regress(server):
    examples = [{"x": 1.5, "word": "a"}, {"x": [2.0], "n": [True, 3], "word": b64(b"b")}, {}]
    context = {"x": 10.0, "unused": []}
    assert server.rest("classify", verb="classify", examples=examples, context=context) == {
        "results": [
            [["a", 1.5], ["a!", -1.5]],
            [["b", 6], ["b!", -6]],
            [["none", 10], ["none!", -10]],
        ]
    }
    assert server.rest("scores", verb="classify", examples=examples[:1]) == {
        "results": [[["", 1.5]]]
    }
    assert server.rest("regress", verb="regress", examples=examples[:2]) == {"results": [1.5, 6]}
    for name, examples, words in [
        ("regress", [], '"examples"'),
        ("regress", [1], "must be an object"),
        ("regress", [{"x": 1}], '"x"'),
        ("regress", [{"x": [1, 2.5]}], "differ in type"),
        ("regress", [{"x": [[1.0]]}], "flat list"),
        ("wide", [{"x": 1.0}], "Regress needs float32[1]"),
        ("classify", [{"x": 1.0}], "Regress needs a signature"),
    ]:
        assert words in server.rest(name, 400, verb="regress", examples=examples)


def test_routes(server):
    for path in "/v1/models/zoo/versions/7", "/V1/Models/%7aoo/VERSIONS/007":
        assert server.json(path + ":predict?unused=1", ONE_ROW) == ITS_ANSWER
    assert "Servable not found for request: Latest(a/b)" in server.json(
        "/v1/models/a%2Fb:predict", ONE_ROW, 404
    )
    assert "Specific(zoo, 8)" in server.json("/v1/models/zoo/versions/8:predict", ONE_ROW, 404)
    assert "no version label" in server.json("/v1/models/zoo/labels/new:predict", ONE_ROW, 400)
    assert "not a number" in server.json("/v1/models/zoo/versions/new:predict", ONE_ROW, 400)
    for method, path in [
        ("GET", "/v1/models"),
        ("GET", PREDICT),
        ("PUT", PREDICT),
        ("POST", "/v1/models/zoo"),
        ("POST", "/v1/models/zoo:Predict"),
        ("GET", "/v1/models/zoo/Metadata"),
    ]:
        assert "Malformed request" in server.json(path, status=400, method=method)
    elsewhere = server.fetch("/elsewhere")
    assert (elsewhere.status, elsewhere.headers["Content-Type"]) == (404, "text/plain")


def test_status(server):
    status = {"error_code": "OK", "error_message": ""}
    expected = {"model_version_status": [{"version": "7", "state": "AVAILABLE", "status": status}]}
    for rest in "", "/versions/7", "/labels/ignored":
        assert server.json("/v1/models/zoo" + rest) == expected
    server.json("/v1/models/zoo/versions/8", status=404)
    server.json("/v1/models/other", status=404)


def test_metadata_is_what_protocol_buffers_would_print(server):
    signatures = loader_impl.parse_saved_model(str(zoo() / "007")).meta_graphs[0].signature_def
    options = {"always_print_fields_with_no_presence": True, "preserving_proto_field_name": True}
    expected = {key: json_format.MessageToDict(each, **options) for key, each in signatures.items()}
    assert "__saved_model_init_op" in expected
    assert server.json("/v1/models/zoo/metadata") == {
        "model_spec": {"name": "zoo", "signature_name": "", "version": "7"},
        "metadata": {"signature_def": {"signature_def": expected}},
    }


def test_compressed_bodies(server):
    text = json.dumps(ONE_ROW).encode()
    for encoding, body in ("gzip", gzip.compress(text)), ("deflate", zlib.compress(text)):
        headers = {"Content-Encoding": encoding, "Accept-Encoding": "gzip"}
        assert server.json(PREDICT, body, headers=headers) == ITS_ANSWER
        assert "not gzip" in server.json(PREDICT, body[:-5], 400, headers=headers)
    server.json(PREDICT, text, 415, headers={"Content-Encoding": "br"})


def test_cross_origin_headers_come_only_with_the_flag(server):
    origin = {"Origin": "https://example.test"}
    assert server.fetch(PREDICT, method="OPTIONS").status == 400
    preflight = server.fetch(PREDICT, method="OPTIONS", headers=origin)
    assert preflight.status == 200 and "Access-Control-Allow-Origin" not in preflight.headers
    with Server(zoo(), "--rest_api_enable_cors_support", "--enable_model_warmup=0") as shared:
        headers = shared.fetch(PREDICT, ONE_ROW, headers=origin).headers
    assert headers["Access-Control-Allow-Origin"] == "*"
    assert headers["Access-Control-Allow-Methods"] == "POST, GET"
    assert headers["Access-Control-Allow-Headers"] == "Content-Type"


def test_curl_with_a_large_body_in_one_piece_and_in_chunks(server, tmp_path):
    values = list(range(300_000))
    (tmp_path / "body").write_text(json.dumps({"signature_name": "int32", "inputs": values}))
    for more in [], ["-H", "Transfer-Encoding: chunked"], ["--http1.0"]:
        command = ["curl", "-sv", "--noproxy", "*", "-d", f"@{tmp_path}/body", *more]
        done = subprocess.run([*command, server.url + PREDICT], capture_output=True, check=True)
        assert json.loads(done.stdout) == {"outputs": values}
        assert (b"100 Continue" in done.stderr) == ("--http1.0" not in more)


def test_requests_sent_ahead_are_answered_in_order(server):
    def request(x):
        body = json.dumps({"signature_name": "int32", "inputs": x})
        return f"POST {PREDICT} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}\r\n"

    last = "HEAD /v2/health/live HTTP/1.1\r\nConnection: close\r\n\r\n"
    with server.connect() as connection:
        connection.sendall(("".join(map(request, range(2000))) + last).encode())
        lines = connection.makefile().read().splitlines()
    assert [json.loads(line)["outputs"] for line in lines if "{" in line] == list(range(2000))
    assert lines[-2:] == ["Connection: close", ""]


@pytest.mark.parametrize("width", [2, 5000])
def test_the_printed_command_works(tmp_path, width):
    add = signature(lambda x, n: {"it's": x[:, 0] + n}, x=[None, width], n=[])
    with Server(save(tmp_path / "it's mine", {"add": add})) as started:
        command = started.output.split("Try it:\n")[1]
        done = subprocess.run(command, shell=True, capture_output=True, check=True)
        assert started.states("it's%20mine") == {1: "AVAILABLE"}
    assert json.loads(done.stdout) == {"outputs": [2]}
    assert len(command) < 500


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.rest_port}") as connected:
        yield connected


def triton_input(name, array, binary=True):
    tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array, binary_data=binary)


def test_tritonclient_reads_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("zoo") and client.is_model_ready("zoo", "7")
    assert not client.is_model_ready("zoo", "8") and not client.is_model_ready("other")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.get_model_metadata("zoo") == {
        "name": "zoo",
        "versions": ["7"],
        "platform": "tensorflow_savedmodel",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 3]}],
    }


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_sends_every_type(client, binary):
    for name in set(ECHOED) - {"bfloat16", "complex64", "qint8"}:
        x = (
            np.arange(6)
            .reshape(2, 3)
            .astype(name if name != "string" else "S")
            .astype(object if name == "string" else name)
        )
        output = triton.InferRequestedOutput("y", binary_data=binary)
        options = {"outputs": [output], "parameters": {"signature_name": name}}
        y = client.infer("zoo", [triton_input("x", x, binary)], **options).as_numpy("y")
        assert y.dtype == x.dtype and np.array_equal(y.astype("S"), x.astype("S")), name


def test_tritonclient_with_its_defaults_and_with_compression(client):
    x = triton_input("x", np.float32([[1, 0]]))
    for options in {}, {"request_compression_algorithm": "gzip"}:
        result = client.infer("zoo", [x], request_id="r1", **options)
        assert result.as_numpy("y").tolist() == ITS_ANSWER["predictions"]
        assert result.get_response().items() >= {"model_name": "zoo", "id": "r1"}.items()
    with pytest.raises(InferenceServerException, match="the model takes FP32"):
        client.infer("zoo", [triton_input("x", np.int32([[1, 0]]))])


def test_open_inference_data_is_flat_or_nested_and_must_fit(server):
    def infer(status=200, **changes):
        x = {"name": "x", "datatype": "FP32", "shape": [2, 2], "data": [1, 0, 0, 1]} | changes
        return server.json("/v2/models/zoo/versions/7/infer", {"inputs": [x]}, status)

    y = {"name": "y", "datatype": "FP32", "shape": [2, 3], "data": [1, 2, 0.5, 3, -1, 0.25]}
    assert infer()["outputs"] == infer(data=[[1, 0], [0, 1]])["outputs"] == [y]
    assert "its data have shape [3]" in infer(400, data=[1, 2, 3])
    assert "its data have shape [1, 4]" in infer(400, data=[[1, 2, 3, 4]])
    assert "negative" in infer(400, shape=[-1, 2])
    assert "limit" in infer(400, shape=[2**40, 0], data=[])
    assert 'no input "z"' in infer(400, name="z")
    assert "truncated" in infer(400, parameters={"binary_data_size": 16})
    assert "not supported" in infer(400, parameters={"shared_memory_region": "a"})
    assert "is missing" in server.json("/v2/models/zoo/infer", {"inputs": []}, 400)
    headers = {"Inference-Header-Content-Length": "99"}
    assert "has 2 bytes" in server.json("/v2/models/zoo/infer", "{}", 400, headers=headers)
    server.json("/v2/repository/index", "{}", 404)
