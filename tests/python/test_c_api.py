"""libtensorflow.so.2, beside the C API that TensorFlow's wheel exports."""

import difflib
import json
import os
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework import function_pb2, op_def_pb2, tensor_shape_pb2, versions_pb2
from tensorflow.core.protobuf import saved_model_pb2

import c_clients
from c_clients import ROOT, TENSORFLOW, our_flags, our_folder, run
from c_inputs import write_inputs

MESSAGES = {
    name: getattr(module, name)
    for module, names in {
        tf.compat.v1: "AttrValue ConfigProto GraphDef MetaGraphDef NodeDef RunOptions",
        function_pb2: "FunctionDef",
        op_def_pb2: "OpDef OpList",
        tensor_shape_pb2: "TensorShapeProto",
        versions_pb2: "VersionDef",
    }.items()
    for name in names.split()
}
SANITISE = "-fsanitize=address,undefined", "-fno-sanitize=function", "-fno-sanitize-recover=all"


def normalise(message):
    """Drops what headrace does not keep: hints to optimisers, and how a tensor is stored."""
    if message.DESCRIPTOR.name == "TensorProto":
        message.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(message), message.dtype))
    for field, value in message.ListFields():
        if field.name.startswith(("experimental_", "allows_", "deprecation", "is_")):
            if field.name not in ("is_ref", "is_stateful"):
                message.ClearField(field.name)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            for item in value.values():
                if hasattr(item, "ListFields"):
                    normalise(item)
        elif field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                normalise(item)


def readable(transcript):
    """The lines of a transcript, with its messages parsed."""
    lines = []
    for line in transcript.splitlines():
        if not line.startswith("message "):
            lines.append(line)
            continue
        _, kind, digits = line.split(" ")
        message = MESSAGES[kind].FromString(bytes.fromhex(digits))
        normalise(message)
        if kind == "OpList":
            ops = (op for op in message.op if hasattr(tf.raw_ops, op.name))
            lines += sorted(" ".join(str(op).split()) for op in ops)
        else:
            lines += str(message).splitlines()
    return lines


def assert_same_transcript(ours, theirs):
    ours, theirs = readable(ours), readable(theirs)
    if ours != theirs:
        lines = difflib.unified_diff(theirs, ours, "TensorFlow", "headrace", lineterm="", n=1)
        pytest.fail("\n".join(lines), pytrace=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c_api")
    write_inputs(folder)
    return folder


@pytest.fixture(scope="module")
def theirs(folder):
    """The program, with TensorFlow's headers and libraries."""
    flags = f"-I{TENSORFLOW}/include", *c_clients.tensorflow_flags()
    return c_clients.build_transcript(folder / "theirs", *flags)


@pytest.fixture(scope="module")
def ours(folder):
    flags = "-Wall", "-Wextra", "-Werror", *SANITISE, *our_flags("--cflags", "--libs")
    return c_clients.build_transcript(folder / "ours", *flags)


def transcript_of(program, *arguments, **variables):
    shutil.rmtree(program.parent / "out", ignore_errors=True)
    (program.parent / "out").mkdir()
    environment = c_clients.sanitised_environment() | variables
    return run(program, *arguments, cwd=program.parent, env=environment)


@pytest.fixture(scope="module")
def expected(theirs):
    return transcript_of(theirs)


def test_the_transcripts_are_the_same(ours, expected):
    assert_same_transcript(transcript_of(ours), expected)
    # TensorFlow reads the checkpoints that headrace's session has saved.
    assert tf.train.load_variable(str(ours.parent / "out/model"), "weights").shape == (2, 1)
    key = "total/.ATTRIBUTES/VARIABLE_VALUE"
    assert tf.train.load_variable(str(ours.parent / "out/objects"), key).tolist() == [[10.5, 20.25]]


def test_a_program_that_was_linked_against_tensorflow_runs_unchanged(theirs, expected, tmp_path):
    (tmp_path / "libtensorflow_cc.so.2").symlink_to(our_folder() / "libtensorflow.so.2")
    search = f"{tmp_path}:{our_folder()}"
    assert str(TENSORFLOW) not in run("ldd", theirs, env=os.environ | {"LD_LIBRARY_PATH": search})
    assert_same_transcript(transcript_of(theirs, LD_LIBRARY_PATH=search), expected)


@pytest.mark.slow
def test_the_library_is_clean_under_the_sanitisers(folder, expected):
    run("cmake", "--build", ROOT / "build/make", "--target", "tensorflow_sanitized")
    built = ROOT / "build/make/c"
    flags = *SANITISE, "-fsanitize-link-c++-runtime", "-lstdc++", *our_flags("--cflags")
    flags += (built / "libtensorflow_sanitized.so",)
    program = c_clients.build_transcript(folder / "sanitised", *flags, f"-Wl,-rpath,{built}")
    assert_same_transcript(transcript_of(program), expected)


def exported(library):
    lines = run("nm", "--dynamic", "--defined-only", library).splitlines()
    return {line.split()[-1] for line in lines if line.split()[-2] != "A"}


def test_every_function_is_exported_under_both_versions_and_nothing_else():
    symbols = set().union(*map(exported, c_clients.TENSORFLOW_LIBRARIES))
    names = {symbol.partition("@")[0] for symbol in symbols if re.match("TFE?_", symbol)}
    wanted = {name + version for name in names for version in ("@@VERS_1.0", "@tensorflow")}
    assert exported(our_folder() / "libtensorflow.so.2") == wanted


def test_the_program_calls_every_function_that_is_offered():
    text = lambda folder, pattern: "".join(f.read_text() for f in (ROOT / folder).rglob(pattern))
    offered = {symbol.partition("@")[0] for symbol in exported(our_folder() / "libtensorflow.so.2")}
    offered -= set(re.findall(r"TFE?_\w+", text("c", "unimplemented.*"))) - {"TF_SetStatus"}
    assert len(offered) > 200
    assert offered - set(re.findall(r"(TFE?_\w+)\(", text("tests/c", "*.c"))) == set()


def test_the_other_functions_give_their_names(tmp_path):
    """Calls each one that takes a status, with zeros, as TensorFlow's own headers declare it."""
    headers = "c_api.h", "c_api_experimental.h", "eager/c_api.h"
    includes = "".join(f'#include "tensorflow/c/{header}"\n' for header in headers)
    declared = run("clang-19", "-E", "-P", f"-I{TENSORFLOW}/include", "-", input=includes)
    lacking = set(re.findall(r"TFE?_\w+", (ROOT / "c/unimplemented.inc").read_text()))
    calls = {}
    for name, parameters in re.findall(r"(TFE?_\w+)\(([^()]*TF_Status ?\*[^()]*)\);", declared):
        if name in lacking | {"TF_NewWhile"}:
            words = [re.findall(r"\w+|\*", parameter) for parameter in parameters.split(",")]
            zero = lambda w: "0" if "*" in w or w[0][:3] != "TF_" else f"({w[0]}){{0}}"
            arguments = ["status" if w[0] == "TF_Status" else zero(w) for w in words]
            calls[name] = f"{name}({', '.join(arguments)});"
    report = 'printf("%d %s\\n", TF_GetCode(status), TF_Message(status));'
    body = "".join(call + report for call in calls.values())
    source = (
        f"#include <stdio.h>\n{includes}int main() {{TF_Status* status = TF_NewStatus();{body}}}"
    )
    flags = f"-I{TENSORFLOW}/include", *our_flags("--libs")
    run("clang-19", "-xc", "-", "-o", tmp_path / "calls", *flags, input=source)
    assert len(calls) > 50
    assert [line.split()[:2] for line in run(tmp_path / "calls").splitlines()] == [
        ["12", name] for name in calls
    ]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_session_keeps_to_its_threads(ours, tmp_path, threads):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, name="x")
        tf.matmul(x, x, name="y")
    (tmp_path / "graph").write_bytes(graph.as_graph_def().SerializeToString())
    feed = c_clients.feed_line("x", np.ones([512, 512], np.float32), tmp_path / "x")
    job = f"threads {threads} graph {tmp_path}/graph {feed} fetch y 0 {tmp_path}/y run tasks close"
    (tmp_path / "list").write_text(job)
    transcript = transcript_of(ours, tmp_path / "list", HEADRACE_FORCE_THREADS="4")
    assert (c_clients.fetched_tensors(transcript)[f"{tmp_path}/y"] == 512).all()
    # The pool starts its workers when a run first has use for any.
    assert (int(transcript.split()[-1]) > 1) == (threads > 1)


def corpus_job(case, source, folder):
    """The lines that run a model of the corpus, and the outputs that it must give, by file."""
    values = np.load(source / "values.npz")
    path = source / case["model"]
    tensors = {key: key.partition(":")[2] for key in values}
    if "signature" in case:
        lines = [f"saved {path} {len(case['tags'])} {' '.join(case['tags'])}"]
        model = saved_model_pb2.SavedModel()
        if (path / "saved_model.pb").exists():
            model.ParseFromString((path / "saved_model.pb").read_bytes())
        else:
            text_format.Parse((path / "saved_model.pbtxt").read_text(), model)
        (meta,) = (m for m in model.meta_graphs if set(m.meta_info_def.tags) == set(case["tags"]))
        signature = meta.signature_def[case["signature"]]
        infos = {"in": signature.inputs, "out": signature.outputs}
        tensors = {key: infos[key.partition(":")[0]][name].name for key, name in tensors.items()}
    else:
        if path.suffix == ".pbtxt":
            graph = text_format.Parse(path.read_text(), tf.compat.v1.GraphDef())
            path = folder / "graph.pb"
            path.write_bytes(graph.SerializeToString())
        lines = [f"graph {path}"]
    outputs, feeds = {}, {}
    for i, (key, tensor) in enumerate(tensors.items()):
        if key.startswith("out:"):
            lines.append(f"fetch {c_clients.port(tensor)} {folder}/{i}")
            outputs[f"{folder}/{i}"] = values[key]
        else:  # Of two keys for one tensor, the later counts.
            feeds[tensor] = c_clients.feed_line(tensor, values[key], folder / str(i))
    return [*lines, *feeds.values(), "run", "close"], outputs


@pytest.mark.slow
def test_the_models_of_the_corpus(shared, ours, theirs, tmp_path):
    cases = map(json.loads, (shared / "corpus/cases.jsonl").read_text().splitlines())
    lines, outputs = [], {}
    for n, case in enumerate(case for case in cases if case["name"].startswith("models/")):
        (tmp_path / str(n)).mkdir()
        more_lines, more_outputs = corpus_job(
            case, shared / "corpus" / case["name"], tmp_path / str(n)
        )
        lines += more_lines
        outputs |= more_outputs
    (tmp_path / "list").write_text("\n".join(lines))

    expected = transcript_of(theirs, tmp_path / "list")
    for path in outputs:
        os.remove(path)
    transcript = transcript_of(ours, tmp_path / "list")
    assert_same_transcript(transcript, expected)
    assert transcript.count("run: code 0") == lines.count("run") >= 65
    fetched = c_clients.fetched_tensors(transcript)
    for path, want in outputs.items():
        if want.dtype.kind == "f":  # The corpus's own tolerance for a model.
            allowed = 1e-3 * max(np.abs(want[np.isfinite(want)]).max(initial=0), 1e-2)
            np.testing.assert_allclose(fetched[path], want, rtol=0, atol=allowed, strict=True)
        else:
            np.testing.assert_array_equal(fetched[path], want)
