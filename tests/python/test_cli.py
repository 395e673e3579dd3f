"""show, run, bench and freeze, and what all commands share."""

import json
import os
import re
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import sample_files
from program import at_terminal, headrace, headrace_json
from sample_files import affine, graph_of, v1

X = np.array([[1, 2, 3], [-4, 5.5, 0]], np.float32)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return sample_files.write_affine(tmp_path_factory.mktemp("mon modèle") / "1")


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    return sample_files.write_lookup(tmp_path_factory.mktemp("lookup") / "model")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    (tmp_path / "graph.pb").write_bytes(sample_files.affine_graph().SerializeToString())


def write_graph(build):
    tf.io.write_graph(graph_of(build), ".", "other.pb", as_text=False)
    return "other.pb"


def values(*words, **options):
    outputs = headrace_json("run", *words, **options)["outputs"]
    return {name: output["values"] for name, output in outputs.items()}


def test_every_command_has_examples_that_use_its_own_options():
    commands = re.findall(r"^  ([a-z]+)  ", headrace("--help"), re.MULTILINE)
    assert {"show", "run", "bench", "freeze"} <= set(commands)
    for command in commands:
        options, examples = headrace(command, "--help").split("Examples:\n")
        assert f"headrace {command}" in examples
        if " [--] " not in options:
            assert all(option in options for option in re.findall(r" --[\w-]+", examples))
    assert headrace("help", "run") == headrace("run", "-h")
    assert re.fullmatch(r"headrace \d+\.\d+\.\d+\n", headrace("--version"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "Commands:"),
        ("bnech graph.pb", 'did you mean "bench"'),
        ("graph.pb", "headrace show graph.pb"),
        ("run", "MODEL is missing"),
        ("run graph.pb --inptu x=x.npy", 'did you mean "--input"'),
        ("run graph.pb --input", "needs a value"),
        ("run graph.pb --input x=", "NAME=VALUE"),
        ("run graph.pb x.npy", 'too many arguments: "x.npy"'),
        ("run graph.pb -i x=x.npy -i x=x.npy", "twice"),
        ("run graph.pb -o y", "--fetch"),
        ("run graph.pb --threads 0", "--threads: expected a whole number"),
        ("bench graph.pb --seconds nan", "above zero"),
        ("bench graph.pb --runs 1 --runs 2", "more than once"),
        ("freeze graph.pb", "--output is missing"),
        ("freeze graph.pb -o ./graph.pb", "own file"),
    ],
)
def test_bad_usage_exits_with_2(line, words):
    assert words in headrace(*shlex.split(line), status=2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("show grahp.pb", 'did you mean "graph.pb"'),
        ("show x.npy", "NumPy array"),
        ("show MODEL --signature ecko", 'did you mean "echo"'),
        ("show MODEL --tags train", '"serve"'),
        ("run MODEL", '"x"'),
        ("run MODEL -i z=x.npy", '"x"'),
        ("run MODEL -i x=missing.npy", "missing.npy"),
        ("run MODEL -i x=[1,2]", "[?, 3]"),
        ("run MODEL -i x=graph.pb", "not a .npy"),
        ("run MODEL -i x=x.npy -o no/out.npz", "cannot write"),
        ("run MODEL --signature echo -i x.npy", '"age", "text"'),
        ("run MODEL --signature echo -i age=[1] -i text=hello", "keep it in quotes"),
        ("run MODEL --input_exprs x=np.eye(3)", "needs Python"),
    ],
)
def test_a_bad_model_or_input_exits_with_1(model, line, words):
    message = headrace(*[model if word == "MODEL" else word for word in line.split()], status=1)
    assert message.startswith("headrace: ") and words in message


def test_show_lists_signatures(model, lookup):
    (graph,) = headrace_json("show", model)["graphs"]
    signatures = {signature["name"]: signature for signature in graph["signatures"]}
    assert set(signatures) == {"serving_default", "echo", "count"}
    text = signatures["echo"]["inputs"]["text"]
    assert (text["dtype"], text["shape"]) == ("string", [None, 1])
    assert re.search(r"input +x +float32 +\[\?, 3\]", headrace("show", "--dir", model, "--all"))
    picked = headrace("show", lookup, "--tag_set", "gpu,train")
    assert "step" in picked and "serving_default" not in picked


def test_show_names_every_missing_op_and_keeps_names_harmless(tmp_path):
    (tmp_path / "odd.pbtxt").write_text(
        r"""node { name: "a\033[2J" op: "Placeholder"
                   attr { key: "dtype" value { type: DT_FLOAT } } }
            node { name: "b" op: "Frobnicate" input: "a\033[2J" }
            node { name: "c" op: "Twiddle" input: "b" }"""
    )
    shown = headrace("show", "odd.pbtxt")
    assert "Frobnicate, Twiddle" in shown and "\033" not in shown
    signature = headrace_json("show", "odd.pbtxt")["graphs"][0]["signatures"][0]
    assert signature["unsupported_ops"] == ["Frobnicate", "Twiddle"]


def test_run_takes_every_path_to_a_model(model):
    for path in (model, model / "saved_model.pb", model.parent, "graph.pb"):
        (result,) = values(path, "--input", "x=x.npy").values()
        np.testing.assert_allclose(result, affine(X))


def test_run_takes_every_kind_of_input(model, tmp_path):
    np.savez("named.npz", x=X, label=np.zeros(2))
    np.savez_compressed("two.npz", a=X * 0, b=X)
    np.savetxt("plain.txt", X)
    (tmp_path / "excel.csv").write_text("a;b;c\r\n1;2;3\r\n-4;5,5;0\r\n", encoding="utf-8-sig")
    (tmp_path / "request.json").write_text(json.dumps({"instances": X.tolist()}))
    names = ["x.npy", "named.npz", "x=two.npz[b]", "plain.txt", "x=excel.csv", "request.json"]
    for given in [*names, f"x={X.tolist()}"]:
        np.testing.assert_allclose(values(model, "-i", given)["y"], affine(X), err_msg=given)
    np.testing.assert_allclose(values(model, "-i", "x=-", input="1,2,3\n")["y"], affine(X[:1]))


def test_run_writes_every_kind_of_output(model, tmp_path):
    for name in ("out.npz", "out.npy", "out.json", "out.csv"):
        assert f"saved in {name}" in headrace("run", model, "-i", "x.npy", "-o", name)
    as_json = json.loads((tmp_path / "out.json").read_text())["outputs"]["y"]["values"]
    as_csv = np.loadtxt("out.csv", delimiter=",", skiprows=1)
    for result in (np.load("out.npz")["y"], np.load("out.npy"), as_json, as_csv):
        np.testing.assert_allclose(result, affine(X))
    assert headrace("run", model, "-i", "x=[[0,0,0]]") == "y  float32  [1, 2]\n[[0.25 -1.0]]\n"
    assert len(headrace("run", model, "--input_exprs", "x=np.ones((5000, 3))").splitlines()) == 8


def test_run_matches_columns_to_inputs(model, tmp_path):
    (tmp_path / "people.csv").write_text('id,text,age\nq,"a, b",31\nr,é,7\n', encoding="utf-8")
    assert values(model, "--signature", "echo", "-i", "people.csv") == {
        "next_age": [32, 8],
        "same_text": [["a, b"], ["é"]],
    }


def test_run_cuts_a_graph_at_any_tensor():
    assert values("graph.pb", "-i", "layer/product=[[1,1]]", "--fetch", "y:0") == {
        "y:0": [[1.25, 0]]
    }


def test_two_keys_for_one_tensor_are_not_a_repeat():
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.int32, [])
        v1.saved_model.simple_save(session, "twins", {"a": x, "b": x}, {"y": x + 1})
    assert values("twins", "-i", "a=2", "-i", "b=2") == {"y": 3}


def test_run_takes_saved_model_clis_flags(model):
    np.savez("people.npz", ages=[31], other=[0])
    words = ["run", "--dir", model, "--tag_set", "serve", "--signature_def", "echo"]
    words += ["--inputs", "age=people.npz[ages];text=[['replaced']]"]
    words += ["--input_exprs", "text=[['a;b']]", "--outdir", "new/out"]
    headrace(*words)
    assert np.load("new/out/next_age.npy").tolist() == [32]
    assert np.load("new/out/same_text.npy").tolist() == [[b"a;b"]]
    assert "--overwrite" in headrace(*words, status=1)
    headrace(*words, "--overwrite")


def test_examples_are_tensorflows():
    graph = write_graph(lambda: tf.identity(v1.placeholder(tf.string, [None], "x"), "y"))
    examples = "x=[{'age': [22, -1], 'city': [b'Oslo'], 'rate': [0.5]}]"
    headrace("run", graph, "--input_examples", examples, "-o", "y.json")
    with open("y.json") as file:
        (output,) = json.load(file)["outputs"].values()
    serialised = tf.io.decode_base64(output["values"][0]["b64"].replace("+", "-").replace("/", "_"))
    features = tf.train.Example.FromString(serialised.numpy()).features.feature
    assert features["age"].int64_list.value == [22, -1]
    assert features["city"].bytes_list.value == [b"Oslo"]
    assert features["rate"].float_list.value == [0.5]


def test_an_outputs_name_cannot_leave_the_folder():
    graph = write_graph(lambda: tf.constant(1, name="a/../../escaped"))
    headrace("run", graph, "--outdir", "deep/out")
    assert os.listdir("deep") == ["out"] and len(os.listdir("deep/out")) == 1


def test_dump_fills_a_folder(model):
    headrace("run", model, "-i", "x.npy", "--dump", "dumped")
    assert os.listdir("dumped")


def test_a_full_disk_is_an_error(model):
    with open("/dev/full", "w") as full:
        done = subprocess.run(["headrace", "show", model], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"No space" in done.stderr


def test_bench_reports_consistent_numbers(model):
    report = headrace_json("bench", model, "--runs", 50, "--batch", 4, "--threads", 1)
    assert report["inputs"] == {"x": {"dtype": "float32", "shape": [4, 3], "made_up": True}}
    assert (report["calls"], report["threads"]) == (50, 1)
    latency = report["latency_ms"]
    ordered = [latency[key] for key in ("min", "p50", "p90", "p99", "max")]
    assert 0 < ordered[0] <= latency["mean"] <= ordered[-1] and ordered == sorted(ordered)
    assert "calls/s (3 calls" in headrace("bench", model, "--runs", 3, "-i", "x.npy")


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("", [1, 128]),
        ("--length 7", [1, 7]),
        ("--shape ids=2x5", [2, 5]),
        ("-i ids=[[3,4]]", [1, 2]),
    ],
)
def test_made_up_inputs_agree_with_the_others(model, options, shape):
    report = headrace_json("bench", model, "--signature", "count", "--runs", 1, *options.split())
    assert [fed["shape"] for fed in report["inputs"].values()] == [shape, shape]


@pytest.mark.parametrize("name", ["frozen.pb", "frozen.pbtxt"])
def test_tensorflow_runs_what_freeze_writes(model, name):
    assert headrace_json("freeze", model, "-o", name)["bytes"] == os.path.getsize(name)
    graph = sample_files.read_graph(name)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph, name="")
        np.testing.assert_allclose(session.run("y:0", {"x:0": X}), affine(X))


def test_a_refused_freeze_leaves_no_file(lookup):
    before = os.listdir()
    assert "table" in headrace("freeze", lookup, "-o", "frozen.pb", status=1)
    assert os.listdir() == before


def test_colour_is_for_terminals_unless_refused():
    assert "\033[" in at_terminal("--help")
    assert "\033[" not in at_terminal("--help", NO_COLOR="1") + headrace("--help")


def test_a_long_wait_shows_progress_at_a_terminal_only():
    def feed_late(path):
        with open(path, "w") as pipe:  # Opens once the program is reading.
            time.sleep(3)
            pipe.write("1,2,3")

    with ThreadPoolExecutor(4) as pool:
        for path in ("a", "b"):
            os.mkfifo(path)
        shown = pool.submit(at_terminal, "run", "graph.pb", "-i", "a")
        piped = pool.submit(headrace, "run", "graph.pb", "-i", "b")
        list(pool.map(feed_late, ("a", "b")))
    assert "Reading the inputs... 2 s" in shown.result()
    assert "Reading" not in piped.result()
