"""An op that runs in TensorFlow may be given one of headrace's lookup tables."""

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from headrace import _core
from headrace._tensorflow.fallback import OpRunner

raw = tf.raw_ops
TYPES = {"key_dtype": tf.string, "value_dtype": tf.int64}
TABLES = {
    "scalars": (lambda: raw.MutableHashTableV2(**TYPES), ()),
    "vectors": (lambda: raw.MutableHashTableOfTensorsV2(**TYPES, value_shape=[2]), (2,)),
    "dense": (
        lambda: raw.MutableDenseHashTableV2(
            empty_key="", deleted_key="-", value_dtype=tf.int64, initial_num_buckets=8
        ),
        (),
    ),
}


def model_of(graph, forced):
    """A model from "keys" and "values" to "found", whose ops `forced` run in TensorFlow."""
    return _core.from_graph_def(
        graph.as_graph_def().SerializeToString(),
        inputs=["keys", "values"],
        outputs=["found"],
        runner=OpRunner(confined=False),
        forced_ops=forced,
        **{name: [] for name in ("targets", "input_keys", "output_keys", "initializers", "keep")},
        constants={},
        variables={},
        precision="original",
    )


def store_and_find(create, store, shape):
    with tf.Graph().as_default() as graph:
        keys = tf.compat.v1.placeholder(tf.string, [None], "keys")
        values = tf.compat.v1.placeholder(tf.int64, [None, *shape], "values")
        table = create()
        with tf.control_dependencies([store(table_handle=table, keys=keys, values=values)]):
            absent = np.full(shape, -1)
            raw.LookupTableFindV2(
                table_handle=table, keys=["a", "b", "c"], default_value=absent, name="found"
            )
    return graph


@pytest.mark.parametrize("forced", ["LookupTableInsertV2", "LookupTableFindV2"])
@pytest.mark.parametrize("kind", TABLES)
def test_each_side_sees_the_others_writes(kind, forced):
    create, shape = TABLES[kind]
    graph = store_and_find(create, raw.LookupTableInsertV2, shape)
    model = model_of(graph, [forced])
    with tf.compat.v1.Session(graph=graph) as session:
        for number, key in enumerate("abaz"):
            feeds = {"keys": [key], "values": np.full((1, *shape), number)}
            want = session.run("found:0", {f"{name}:0": x for name, x in feeds.items()})
            np.testing.assert_array_equal(model.run(feeds)["found"], want)


@pytest.mark.parametrize("forced", ["LookupTableImportV2", "LookupTableFindV2"])
def test_either_side_may_fill_a_fixed_table(forced):
    graph = store_and_find(lambda: raw.HashTableV2(**TYPES), raw.LookupTableImportV2, ())
    model = model_of(graph, [forced])
    for _ in range(2):
        assert model(keys=["c", "a"], values=[7, 8])["found"].tolist() == [8, -1, 7]


def test_a_dataset_reads_a_fixed_table_under_hr_function(monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")
    entries = tf.lookup.KeyValueTensorInitializer(["a", "b"], [3, 4])
    table = tf.lookup.StaticHashTable(entries, 0)

    @hr.function(autograph=False)
    def total(words):
        numbers = tf.data.Dataset.from_tensors(words).map(table.lookup).get_single_element()
        return numbers + table.lookup(words)

    with pytest.warns(hr.FallbackWarning, match="MapDataset"):
        assert total(tf.constant(["b", "x", "a"])).numpy().tolist() == [8, 0, 6]


def test_a_dataset_may_not_keep_a_mutable_table():
    with tf.Graph().as_default() as graph:
        keys = tf.compat.v1.placeholder(tf.string, [None], "keys")
        tf.compat.v1.placeholder(tf.int64, [None], "values")
        table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
        tf.identity(tf.data.Dataset.from_tensors(keys).map(table.lookup).cardinality(), "found")
    with pytest.raises(hr.Error, match="keep a table that may still change"):
        model_of(graph, [])(keys=["a"], values=[1])
