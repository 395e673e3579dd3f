"""Loading, variables, checkpoints, freezing, pickling, bad input and concurrent calls."""

import gc
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import headrace as hr
from oracle import Program, assert_same, normal
from program import headrace
from staging import tf1_control_flow

tf1 = tf.compat.v1
ROWS = tf.TensorSpec([None, 3], tf.float32)
IDS = tf.TensorSpec([None], tf.int32)


class Learner(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(normal(3, 3))
        self.twin = tf.Variable(normal(3, 3))
        self.steps = tf.Variable(0, dtype=tf.int64)
        self.log = tf.Variable(tf.zeros([0]), shape=[None])

    @tf.function(input_signature=[ROWS, IDS])
    def predict(self, x, ids):
        def step(i, y):
            y = tf.cond(i > 0, lambda: tf.tanh(y @ self.weights), lambda: y + self.twin[0])
            return i + 1, y + tf.reduce_sum(tf.gather(self.twin, ids), 0)

        return {"y": tf.while_loop(lambda i, _: i < 3, step, (0, x))[1], "steps": self.steps + 0}

    @tf.function(input_signature=[ROWS, IDS])
    def train(self, x, ids):
        self.steps.assign_add(1)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(x @ self.weights - 1))
        self.weights.assign_sub(0.1 * tape.gradient(loss, self.weights))
        self.log.assign(tf.concat([self.log, [loss]], 0))
        # The stage ends here, between the writes above and the check below.
        picked = tf.gather(self.twin, tf.boolean_mask(ids, ids >= 0))
        self.twin.assign(self.twin * 0.5 + tf.reduce_sum(picked))
        return {"loss": loss, "steps": self.steps + 0, "twin": self.twin}


@pytest.fixture(scope="module")
def learner(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("learner"), Learner()
    signatures = {"serving_default": module.predict, "train": module.train}
    tf.saved_model.save(module, str(folder), signatures)
    return folder


BATCH = {"x": normal(4, 3), "ids": np.int32([2, -1, 0])}
QUERY = {"x": normal(4, 3), "ids": np.int32([2, 0])}


def predicted():
    module = Learner()
    return module.predict(**QUERY)


def assert_results(got, want):
    assert got.keys() == want.keys()
    for key, value in want.items():
        assert_same(got[key], np.asarray(value), label=key)


def run_graph_def(path, feeds, outputs):
    with tf.Graph().as_default(), tf1.Session() as session:
        tf.import_graph_def(tf1.GraphDef.FromString(path.read_bytes()), name="")
        named = {f"{key}:0": value for key, value in feeds.items()}
        return session.run({key: f"{key}:0" for key in outputs}, named)


def test_training_agrees_and_tensorflow_restores_the_checkpoint(learner, tmp_path):
    model, module = hr.load(learner, "train"), Learner()
    results = [model.run(BATCH) for _ in range(3)]
    for result in results:
        assert_results(result, module.train(**BATCH))
    model.save_checkpoint(tmp_path / "after")
    restored = Learner()
    tf.train.Checkpoint(restored).read(str(tmp_path / "after")).assert_existing_objects_matched()
    for got, want in zip(restored.variables, module.variables, strict=True):
        assert_same(got.numpy(), want.numpy())


def test_an_error_leaves_the_variables_as_they_were(learner):
    model, module = hr.load(learner, "train"), Learner()
    for _ in range(2):
        with pytest.raises(hr.Error, match=r"= 7 is not in \[0, 3\)"):
            model.run(BATCH | {"ids": np.int32([7, -1, 0])})
        assert_results(model.run(BATCH), module.train(**BATCH))


def test_results_are_the_callers_own(learner):
    model = hr.load(learner)
    for value in model.run(QUERY).values():
        value[...] = 9
    assert_results(model.run(QUERY), predicted())


def test_concurrent_writers_take_turns(learner):
    model = hr.load(learner, outputs=["steps"], signature="train")
    with ThreadPoolExecutor(4) as pool:
        steps = list(pool.map(lambda _: int(model.run(BATCH)["steps"]), range(12)))
    assert sorted(steps) == list(range(1, 13))


def test_concurrent_readers_with_changing_shapes(learner):
    model, module = hr.load(learner), Learner()
    queries = [QUERY | {"x": normal(rows, 3)} for rows in range(1, 4)]
    expected = [module.predict(**query) for query in queries]
    with ThreadPoolExecutor(8) as pool:
        for i, result in enumerate(pool.map(model.run, queries * 100)):
            assert_results(result, expected[i % len(queries)])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_call_its_parents_model(learner):
    model = hr.load(learner, "train")
    model.run(BATCH)
    if (child := os.fork()) == 0:
        steps = 0
        try:
            steps = int(model.run(BATCH | {"x": normal(2, 3)})["steps"])
        finally:
            os._exit(steps)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert model.run(BATCH)["steps"] == 2


def test_a_loaded_model_does_not_need_its_files(learner, tmp_path):
    folder = shutil.copytree(learner, tmp_path / "copy")
    model = hr.load(folder)
    for file in folder.rglob("*.*"):
        file.write_bytes(b"\xff" * file.stat().st_size)
    assert_results(model.run(QUERY), predicted())
    model.save_checkpoint(tmp_path / "kept")
    key = "weights/.ATTRIBUTES/VARIABLE_VALUE"
    assert_same(tf.train.load_variable(str(tmp_path / "kept"), key), normal(3, 3))


def test_pickling_keeps_the_variables(learner):
    model = hr.load(learner, "train")
    model.run(BATCH)
    copy = pickle.loads(pickle.dumps(model))
    assert_results(copy.run(BATCH), model.run(BATCH))


def test_tensorflow_runs_a_frozen_graph(learner, tmp_path):
    headrace("freeze", learner, "-o", tmp_path / "frozen.pb")
    expected = predicted()
    assert_results(run_graph_def(tmp_path / "frozen.pb", QUERY, expected), expected)
    assert_results(hr.load(tmp_path / "frozen.pb").run(QUERY), expected)


def test_a_signature_that_writes_cannot_be_frozen(learner, tmp_path):
    message = headrace("freeze", learner, "--signature", "train", "-o", tmp_path / "f.pb", status=1)
    assert "writes the variables" in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"z": 1}, 'no input "z"; its inputs are "ids", "x"'),
        ({"ids": None}, 'input "ids" is missing'),
        ({"x": normal(4, 2)}, r'has shape \[4, 2\], but signature ".*" takes \[\?, 3\]'),
        ({"x": normal(3)}, r"has shape \[3\]"),
        ({"ids": np.int64([2**40])}, "holds 1099511627776, which does not fit the int32"),
        ({"ids": [0.5]}, "holds 0.5"),
        ({"ids": [np.nan]}, "holds nan"),
        ({"x": np.full((1, 3), 1e300)}, "does not fit the float32"),
        ({"ids": ["one"]}, "has dtype string"),
    ],
)
def test_bad_inputs(learner, change, message):
    inputs = {key: value for key, value in (QUERY | change).items() if value is not None}
    with pytest.raises(hr.Error, match=message):
        hr.load(learner).run(inputs)


def test_inputs_whose_values_fit_are_converted(learner):
    model = hr.load(learner)
    loose = {"x": np.asfortranarray(QUERY["x"], np.float64), "ids": [2.0, 0.0]}
    assert_results(model.run(loose), model.run(QUERY))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, np.float32, np.complex64])
def test_long_inputs_are_converted_to_any_dtype(dtype):
    program = Program(lambda x: tf.reverse(x, [0]), np.zeros(3000, dtype))
    model, [name], [output] = program.model(), program.feeds, program.outputs
    for given in bool, np.uint8, np.int64, np.float16, np.float64:
        x = (np.arange(3000) % 3 == 0).astype(given)
        assert_same(model.run({name: x})[output], x[::-1].astype(dtype), 0)
    if dtype != np.complex64:
        x[2500] = 1e300
        with pytest.raises(hr.Error, match=r"holds 1e\+300"):
            model.run({name: x})


def test_bad_choices_list_the_good_ones(learner, tmp_path):
    with pytest.raises(hr.Error, match=r'no signature "nope".*"serving_default", "train"'):
        hr.load(learner, "nope")
    with pytest.raises(hr.Error, match=r'"z" is neither.*"steps", "y"'):
        hr.load(learner, outputs=["z"])
    shutil.copy(learner / "saved_model.pb", tmp_path)
    with pytest.raises(hr.Error, match=r"variables\.index. is missing"):
        hr.load(tmp_path)


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def test_memory_is_flat_and_equal_weights_are_held_once(tmp_path):
    module = tf.Module()
    module.tables = [tf.Variable(normal(2048, 1024)) for _ in range(3)]
    look_up = tf.function(lambda ids: sum(tf.gather(t, ids) for t in module.tables))
    tf.saved_model.save(module, str(tmp_path), look_up.get_concrete_function(IDS))
    hr.load(tmp_path).run({"ids": [1]})
    before = resident_megabytes()
    for _ in range(10):
        model = hr.load(tmp_path)
        model.run({"ids": [1]})
    assert resident_megabytes() - before < 14, "one table takes 8 MB"
    del model
    assert resident_megabytes() - before < 6


def test_tf1_model_with_references_partitions_assets_and_tag_sets(tmp_path):
    (tmp_path / "words.txt").write_text("ant\nbee\ncat\n")
    values = normal(4, 2)
    with tf.Graph().as_default(), tf1_control_flow(), tf1.Session() as session:
        words = tf1.placeholder(tf.string, [None])
        scale = tf1.placeholder_with_default(2.0, [])
        path = tf.constant(str(tmp_path / "words.txt"))
        source = tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1)
        ids = tf.lookup.StaticHashTable(source, 3).lookup(words)
        parts = tf1.fixed_size_partitioner(2)

        def piece(shape, dtype, partition_info):
            return values[partition_info.var_offset[0] :][: shape[0]]

        table = tf1.get_variable(
            "table", values.shape, initializer=piece, partitioner=parts, use_resource=False
        )
        calls = tf1.Variable(0, name="calls", use_resource=False)
        rows = tf.map_fn(lambda row: row * scale, tf.gather(tf.convert_to_tensor(table), ids))
        session.run(tf1.global_variables_initializer())
        describe = tf1.saved_model.predict_signature_def
        serve = describe({"words": words, "scale": scale}, {"rows": rows})
        count = describe({"words": words}, {"calls": tf1.assign_add(calls, 1)})
        options = {"assets_collection": [path], "main_op": tf1.tables_initializer()}
        builder = tf1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(session, ["serve"], {"embed": serve}, **options)
        builder.add_meta_graph(["train"], {"count": count})
        builder.save()
    (tmp_path / "words.txt").unlink()
    assert "lookup table" in headrace("freeze", tmp_path / "model", "-o", tmp_path / "f", status=1)
    model, counter = hr.load(tmp_path / "model"), hr.load(tmp_path / "model", tags="train")
    shutil.rmtree(tmp_path / "model")

    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_same(each.run({"words": ["cat", "dog"]})["rows"], values[[2, 3]] * 2)
    assert_same(model.run({"words": ["ant"], "scale": 3})["rows"], values[:1] * 3)
    assert [counter.run({})["calls"] for _ in range(2)] == [1, 2]
    counter.save_checkpoint(tmp_path / "after")
    assert tf.train.load_variable(str(tmp_path / "after"), "calls") == 2
    assert_same(tf.train.load_variable(str(tmp_path / "after"), "table"), values)


@pytest.mark.parametrize("use_resource", [False, True])
def test_freezing_tf1_loops(tmp_path, use_resource):
    with tf.Graph().as_default(), tf1_control_flow(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [None, 3], name="y")
        w = tf1.Variable(normal(3, 3), use_resource=use_resource, name="x")
        y = tf.scan(lambda h, row: tf.tanh(h * tf.gather(w, 1) + row + w[0]), x)
        session.run(w.initializer)
        expected = {"y": session.run(y, {x: QUERY["x"]})}
        tf1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
    headrace("freeze", tmp_path / "model", "-o", tmp_path / "frozen.pb")
    feeds = {"x": QUERY["x"]}
    assert_results(run_graph_def(tmp_path / "frozen.pb", feeds, expected), expected)
    assert_results(hr.load(tmp_path / "frozen.pb").run(feeds), expected)


def test_functions_saved_without_a_signature(tmp_path):
    class Inner(tf.Module):
        def __init__(self):
            self.table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.float32, -1.0)
            self.table.insert([1, 2], [10.0, 20.0])

        @tf.function(input_signature=[IDS])
        def find(self, ids):
            return {"found": self.table.lookup(ids)}

    class Outer(tf.Module):
        def __init__(self):
            self.scale, self.shift = tf.Variable(2.0, name="v"), tf.Variable(3.0, name="v")
            self.offset = tf.constant(normal(200, 3))
            self.inner = Inner()

        @tf.function
        def __call__(self, x):
            return x * self.scale + self.shift + self.offset[0]

    module = Outer()
    expected = module(tf.constant(normal(2, 3)))
    tf.saved_model.save(module, str(tmp_path))
    assert_same(hr.load(tmp_path)(x=normal(2, 3))["output_0"], expected.numpy())
    finder = hr.load(tmp_path, "inner.find")
    for each in (finder, pickle.loads(pickle.dumps(finder))):
        assert list(each(ids=[2, 5])["found"]) == [20, -1]


def load_text(tmp_path, text, **options):
    text_format.Parse(text, tf1.GraphDef())
    (tmp_path / "graph.pbtxt").write_text(text)
    return hr.load(tmp_path / "graph.pbtxt", **options)


def node(name, op, *inputs, attrs=""):
    listed = " ".join(f'input: "{each}"' for each in inputs)
    return f'node {{ name: "{name}" op: "{op}" {listed} {attrs} }}'


X = node("x", "Placeholder", attrs='attr { key: "dtype" value { type: DT_FLOAT } }')


def test_a_graph_defs_keys_are_tensor_names(tmp_path):
    graph = X + node("square", "Mul", "x", "x") + node("end", "Neg", "square")
    assert load_text(tmp_path, graph).run({"x:0": 3}) == {"end": -9}
    inner = load_text(tmp_path, graph, inputs=["square:0"], outputs=["end:0", "square"])
    assert inner.run({"square": np.float32(4)}) == {"end:0": -4, "square": 4}


def library(calls):
    """Function i calls each of the functions that calls[i] lists."""
    text = ""
    for i, callees in enumerate(calls):
        body, last = "", "a"
        for n, callee in enumerate(callees):
            body += node(f"n{n}", f"f{callee}", last).replace("node", "node_def", 1)
            last = f"n{n}:b:0"
        text += f"""function {{ signature {{ name: "f{i}" input_arg {{ name: "a" type: DT_FLOAT }}
            output_arg {{ name: "b" type: DT_FLOAT }} }} {body}
            ret {{ key: "b" value: "{last}" }} }}"""
    return X + node("end", "f0", "x") + f"library {{ {text} }}"


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (X + node("a", "Odd", "x") + node("end", "Even", "a"), "ops .* not support: Even, Odd"),
        (X + node("end", "WriteFile", "x", "x"), "not support: WriteFile"),
        (X + node("a", "Add", "x", "end") + node("end", "Neg", "a"), "cycle"),
        (X + node("end", "Neg", "gone"), 'no node named "gone"'),
        (X + node("end", "Neg", "x") + node("end", "Abs", "x"), 'two nodes are named "end"'),
        (X + node("end", "Exit", "x"), "well-formed loop"),
        (X + node("end", "Neg", "x:2000000000"), "an output that no op has"),
        (X + node("a", "Neg", "x") + node("end", "Neg", "a:1"), "no output 1"),
        (X + node("end", "Add", "x"), "expected at least 2 inputs"),
        (X + node("v", "VariableV2") + node("end", "Add", "x", "v"), 'variable "v" has no value'),
        (X + X.replace('"x"', '"y"') + node("end", "Add", "x", "y"), "not among the inputs: y"),
        (library([[1], [0]]), "calls itself"),
        (library([[i + 1] for i in range(200)] + [[]]), "nested more than 100"),
        pytest.param(
            library([[i + 1, i + 1] for i in range(60)] + [[]]),
            "more than 2000000 nodes",
            marks=pytest.mark.slow,
        ),
    ],
    ids=lambda value: value if len(value) < 40 else "graph",
)
def test_malformed_graphs(tmp_path, graph, message):
    with pytest.raises(hr.Error, match=message):
        load_text(tmp_path, graph, inputs=["x"], outputs=["end"]).run({"x": 1.0})


def test_a_graph_reads_only_inside_its_folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "inside").write_text("yes")
    (tmp_path / "outside").write_text("no")
    (folder / "link").symlink_to(tmp_path / "outside")
    model = load_text(folder, X.replace("FLOAT", "STRING") + node("end", "ReadFile", "x"))
    assert model.run({"x": "inside"})["end"] == b"yes"
    for path in ("../outside", str(tmp_path / "outside"), "link"):
        with pytest.raises(hr.Error, match="outside its folder"):
            model.run({"x": path})


def test_of_two_keys_for_one_tensor_the_later_counts(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [])
        tf1.saved_model.simple_save(session, str(tmp_path / "m"), {"a": x, "b": x}, {"y": -x})
    model = hr.load(tmp_path / "m")
    assert [model(**inputs)["y"] for inputs in ({"a": 1}, {"b": 2, "a": 3})] == [-1, -3]
