"""SavedModels as `tf.saved_model.load` sees them: functions, traces, resources and assets."""

import pickle
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2

import headrace as hr
from oracle import assert_same, normal
from program import headrace, headrace_json

ROWS = tf.TensorSpec([None, 3], tf.float32)
IDS = tf.TensorSpec([None], tf.int32)
X = normal(2, 3)
NO_SAVER = tf.saved_model.SaveOptions(experimental_skip_saver=True)


def traced(fn, *calls):
    """A tf.function with a trace for each tuple of arguments."""
    function = tf.function(fn, autograph=False)
    for arguments in calls:
        function.get_concrete_function(*arguments)
    return function


def holding(**attributes):
    module = tf.Module()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def saved(folder, module, signatures=None, options=None):
    """Saves the module, and gives what TensorFlow loads."""
    tf.saved_model.save(module, str(folder), signatures or {}, options)
    return tf.saved_model.load(str(folder))


def only(results):
    (value,) = results.values()
    return np.asarray(value)


def with_copy(model):
    return model, pickle.loads(pickle.dumps(model))


def fixed_table(value, **options):
    entries = tf.lookup.KeyValueTensorInitializer([1], [value])
    return tf.lookup.StaticHashTable(entries, 0, **options)


def mutable_table(value, **options):
    table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, 0, **options)
    table.insert([1], [value])
    return table


def dense_table(value, **options):
    kind = tf.lookup.experimental.DenseHashTable
    table = kind(tf.int32, tf.int32, 0, -1, -2, initial_num_buckets=8, **options)
    table.insert([1], [value])
    return table


def test_a_keras_model_without_signatures_does_not_train(tmp_path):
    layers = [tf_keras.Input((3,)), tf_keras.layers.BatchNormalization()]
    tf_keras.Sequential(layers).save(tmp_path, signatures={})
    loaded = tf.saved_model.load(str(tmp_path))
    model = hr.load(tmp_path)
    assert_same(only(model.run(dict.fromkeys(model.inputs, X))), loaded(X).numpy())

    listed = headrace_json("show", tmp_path)["graphs"][0]["signatures"]
    names = {each["arguments"]: each["name"] for each in listed if each["name"][0] == "_"}
    model = hr.load(tmp_path, names["inputs=float32[?, 3], training=True, mask=None"])
    assert_same(only(model.run(dict.fromkeys(model.inputs, X))), loaded(X, True).numpy())
    assert "traced with inputs=float32[?, 3], training=True" in headrace("show", tmp_path)


@pytest.mark.parametrize(
    ("fn", "values"),
    [
        (lambda x, k=-2: x * k, [2, -2, 3]),
        (lambda x, k=2.0: x * k, [2.5, 2]),
        (lambda x, k="b": x * ord(k), ["a", "b"]),
        (lambda x, k=None: x * (k or 7), [3, None]),
        (lambda x, k=(1, 2): x * sum(k), [(1, 3), (1, 2, 3), (1, 2)]),
        (lambda x, k=tf.float64: tf.cast(x, k), [tf.int32, tf.float64]),
        (lambda x, k=None: x if k is None else x * k, [ROWS, None]),
        (lambda x, k=4: x * k, [5, tf.TensorSpec([], tf.float32)]),
        (lambda x, k=False: tf.where(k, x, -x), [True, tf.TensorSpec([], tf.bool)]),
    ],
)
def test_the_default_trace_is_tensorflows(tmp_path, fn, values):
    loaded = saved(tmp_path, holding(f=traced(fn, *[(ROWS, value) for value in values])))
    for model in with_copy(hr.load(tmp_path)):
        assert_same(only(model(x=X)), loaded.f(X).numpy())


def test_keywords_and_text_files_have_defaults_too(tmp_path):
    function = traced(lambda x, *, k=-2, **more: x * k * more.get("j", 1))
    for keywords in ({"k": 2}, {"j": 5}, {}):
        function.get_concrete_function(ROWS, **keywords)
    expected = saved(tmp_path, holding(f=function)).f(X).numpy()
    assert_same(only(hr.load(tmp_path)(x=X)), expected)
    binary = tmp_path / "saved_model.pb"
    text = text_format.MessageToString(saved_model_pb2.SavedModel.FromString(binary.read_bytes()))
    binary.rename(tmp_path / "saved_model.pbtxt").write_text(text)
    assert_same(only(hr.load(tmp_path)(x=X)), expected)


@pytest.mark.parametrize(
    ("fn", "values"), [(lambda x, k: x * k, [2, 3]), (lambda x, k=1: x * k, [2])]
)
def test_without_a_default_the_trace_must_be_named(tmp_path, fn, values):
    loaded = saved(tmp_path, holding(f=traced(fn, *[(ROWS, value) for value in values])))
    with pytest.raises((TypeError, ValueError)):
        loaded.f(X)
    with pytest.raises(hr.Error, match=r'default.*"f#0" \(x=float32\[\?, 3\], k=2\)'):
        hr.load(tmp_path)
    with pytest.raises(hr.Error, match="has no trace 9"):
        hr.load(tmp_path, "f#9")
    for number, value in enumerate(values):
        assert_same(only(hr.load(tmp_path, f"f#{number}")(x=X)), loaded.f(X, value).numpy())


def test_the_inputs_choose_among_traces(tmp_path):
    calls = tf.Variable(0)

    def fn(x):
        count = tf.cast(calls.assign_add(1), x.dtype)
        return count + (x // 2 if x.dtype.is_integer else x / 2) + (x.shape[0] or 100)

    specs = [tf.TensorSpec([2]), tf.TensorSpec([None]), IDS]
    loaded = saved(tmp_path, holding(calls=calls, f=traced(fn, *[(spec,) for spec in specs])))
    model = hr.load(tmp_path)
    assert model.inputs == {"x": (None, (None,))}
    for x in (np.int32([3, 5]), np.float32([3, 5]), np.float32([3, 5, 7])):
        assert_same(only(model(x=x)), loaded.f(x).numpy())
        model = pickle.loads(pickle.dumps(model))
    assert_same(only(model(x=[0.5])), loaded.f(np.float32([0.5])).numpy())
    for x in (np.int16([3]), X):
        with pytest.raises(hr.Error, match=r"traced for x=float32\[2\]; or"):
            model(x=x)
    assert "several traces" in headrace("freeze", tmp_path, "-o", tmp_path / "f.pb", status=1)


def test_concrete_functions_and_callable_attributes(tmp_path):
    concrete = traced(lambda x, k: x * k).get_concrete_function(ROWS, 3)
    inner = holding(__call__=traced(lambda x: -x, (ROWS,)))
    loaded = saved(tmp_path, holding(f=concrete, inner=inner, again=inner, never=traced(abs)))
    assert_same(only(hr.load(tmp_path, "f")(x=X)), loaded.f(tf.constant(X)).numpy())
    for name in ("inner", "again", "again.__call__"):
        assert_same(only(hr.load(tmp_path, name)(x=X)), loaded.inner(X).numpy())
    with pytest.raises(hr.Error, match="without a trace"):
        hr.load(tmp_path, "never")
    with pytest.raises(hr.Error, match=r'its signatures are .*"f"'):
        hr.load(tmp_path, "missing")


@pytest.mark.parametrize("make", [fixed_table, mutable_table, dense_table])
@pytest.mark.parametrize("anonymous", [False, True])
def test_each_table_is_its_own(tmp_path, make, anonymous):
    a, b, c = (make(k, experimental_is_anonymous=anonymous) for k in (2, 3, 4))
    module = holding(a=a, b=b, c=c, f=traced(lambda x: a[x] * 10 + b[x], (IDS,)))
    module.g = traced(lambda x: a[x] * 10 + c[x], (IDS,))
    ids = np.int32([1, 5])
    # The second folder holds the model as TensorFlow saves it after loading it.
    for folder in (tmp_path / "first", tmp_path / "again"):
        module = saved(folder, module, module.f.get_concrete_function(IDS))
        for name, function in (("serving_default", module.f), ("f", module.f), ("g", module.g)):
            for model in with_copy(hr.load(folder, name)):
                assert_same(only(model(x=ids)), function(ids).numpy())


def test_tables_that_functions_create_are_their_own(tmp_path):
    def finder(value):
        def find(x):
            table = tf.raw_ops.AnonymousHashTable(key_dtype=tf.int32, value_dtype=tf.int32)
            tf.raw_ops.LookupTableImportV2(table_handle=table, keys=[1], values=[value])
            return tf.raw_ops.LookupTableFindV2(table_handle=table, keys=x, default_value=0)

        return traced(find)

    a, b = finder(2), finder(3)
    loaded = saved(tmp_path, holding(f=traced(lambda x: a(x) * 10 + b(x), (IDS,))))
    assert_same(only(hr.load(tmp_path)(x=[1])), loaded.f([1]).numpy())


def test_a_checkpoint_from_other_objects_is_matched_by_name(tmp_path):
    a, b = tf.Variable(2.0), tf.Variable(5.0)
    saved(tmp_path, holding(a=a, b=b, f=traced(lambda x: x * a + b, (ROWS,))))
    others = holding(first=tf.Variable(0.0), b=tf.Variable(7.0), a=tf.Variable(3.0))
    tf.train.Checkpoint(others).write(str(tmp_path / "variables/variables"))
    assert_same(only(hr.load(tmp_path)(x=X)), X * 3 + 7)


def test_tables_from_one_file_are_read_each_in_its_own_way(tmp_path):
    (tmp_path / "words").write_text("a,x;y\nb,z;w\n")

    def table(delimiter):
        source = (str(tmp_path / "words"), tf.int64, -1, tf.string, 1)
        return tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(*source, delimiter=delimiter), ""
        )

    a, b = table(","), table(";")
    both = traced(lambda x: a[x] + b[x], (tf.TensorSpec([], tf.int64),))
    loaded = saved(tmp_path / "model", holding(a=a, b=b, f=both))
    assert only(hr.load(tmp_path / "model")(x=1)) == loaded.f(np.int64(1)).numpy()


def test_a_keras_3_model_saved_by_tensorflow(tmp_path):
    keras.utils.set_random_seed(0)
    layers = [keras.Input((3,)), keras.layers.Dense(2), keras.layers.BatchNormalization()]
    network = keras.Sequential(layers)
    tf.saved_model.save(network, str(tmp_path / "model"))
    for model in with_copy(hr.load(tmp_path / "model")):
        assert_same(only(model(inputs=X)), network(X).numpy())
    headrace("freeze", tmp_path / "model", "-o", tmp_path / "frozen.pb")
    assert_same(only(hr.load(tmp_path / "frozen.pb")(inputs=X)), network(X).numpy())

    train = traced(lambda x: network(x, training=True), (ROWS,))
    module = holding(network=network, train=train, predict=traced(lambda x: network(x), (ROWS,)))
    folder = tmp_path / "module"
    loaded = saved(folder, module, train.get_concrete_function(ROWS))
    assert_same(only(hr.load(folder, "predict")(x=X)), loaded.predict(X).numpy())
    model = hr.load(folder)
    assert_same(only(model(x=X)), loaded.train(X).numpy())
    model.save_checkpoint(folder / "variables/variables")
    restored = tf.saved_model.load(str(folder))
    assert_same(restored.predict(X).numpy(), loaded.predict(X).numpy())


class Packed(tf.saved_model.experimental.TrackableResource):
    """A resource that writes its own entry in a checkpoint."""

    def _create_resource(self):
        return tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.int32, value_dtype=tf.int32)

    def read(self):
        handle = self.resource_handle
        return tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=0, default_value=0)

    def write(self, value):
        handle = self.resource_handle
        return tf.raw_ops.LookupTableInsertV2(table_handle=handle, keys=0, values=value)

    def _serialize_to_tensors(self):
        return {"entry": self.read()}

    def _restore_from_tensors(self, tensors):
        return self.write(tensors["entry"])


@pytest.mark.parametrize("name", ["serving_default", "step"])
@pytest.mark.parametrize("options", [None, NO_SAVER], ids=["saver", "no saver"])
def test_all_kinds_of_state_are_restored_and_saved(tmp_path, name, options):
    count, table, fixed, packed = tf.Variable(1), mutable_table(3), fixed_table(7), Packed()
    packed.write(5)
    weight = tf.Variable(2.0)
    optimizer = tf_keras.optimizers.legacy.SGD(0.5, momentum=0.5)
    optimizer.apply_gradients([(1.0, weight)])

    def step(x):
        table.insert(x, table[x] + count.assign_add(1))
        optimizer.apply_gradients([(1.0, weight)])
        return table[x] + fixed[x] + packed.read() + tf.cast(weight * 64, tf.int32)

    state = {"a.b/c": count, "rest": [table, fixed, packed, weight, optimizer]}
    module = holding(state=state, spare=tf.Variable(9.0), step=traced(step, (IDS,)))
    loaded = saved(tmp_path, module, module.step.get_concrete_function(IDS), options)
    model, ids = hr.load(tmp_path, name), np.int32([1])
    for _ in range(2):
        assert_same(only(model(x=ids)), loaded.step(ids).numpy())
        model = pickle.loads(pickle.dumps(model))
    model.save_checkpoint(tmp_path / "variables/variables")
    restored = tf.saved_model.load(str(tmp_path))
    assert_same(restored.step(ids).numpy(), loaded.step(ids).numpy())
    assert restored.spare == 9


def float8_variable():
    return tf.Variable(tf.cast([1.0], tf.dtypes.experimental.float8_e4m3fn))


def list_variable():
    return tf.Variable(tf.raw_ops.TensorListFromTensor(tensor=[1.0], element_shape=-1))


def dataset_table():
    class FromDataset(tf.lookup.KeyValueTensorInitializer):
        def initialize(self, table):
            pairs = tf.raw_ops.TensorSliceDataset(components=[[1], [2]], output_shapes=[[], []])
            handle = table.resource_handle
            return tf.raw_ops.InitializeTableFromDataset(table_handle=handle, dataset=pairs)

    return tf.lookup.StaticHashTable(FromDataset([1], [2]), 0)


@pytest.mark.parametrize("options", [None, NO_SAVER], ids=["saver", "no saver"])
@pytest.mark.parametrize(
    ("make", "use", "message"),
    [
        (float8_variable, lambda v: tf.cast(v, tf.float32), "DT_FLOAT8_E4M3FN"),
        (list_variable, lambda v: tf.raw_ops.TensorListLength(input_handle=v), "DT_VARIANT"),
        (dataset_table, lambda table: table.size(), "InitializeTableFromDataset"),
    ],
)
def test_state_that_cannot_be_loaded_stops_only_its_users(tmp_path, make, use, message, options):
    odd, scale, table = make(), tf.Variable(2), mutable_table(3)
    module = holding(odd=odd, scale=scale, table=table, use=traced(lambda: use(odd), ()))
    function = traced(lambda x: table[x] * scale).get_concrete_function(IDS)
    tf.saved_model.save(module, str(tmp_path), function, options)
    for model in with_copy(hr.load(tmp_path)):
        assert_same(only(model(x=[1, 2])), function(tf.constant([1, 2])).numpy())
    assert "cannot run" not in headrace("show", tmp_path)
    assert message in headrace("show", tmp_path, "--signature", "use")
    with pytest.raises(hr.Error, match=message):
        hr.load(tmp_path, "use")
    if isinstance(odd, tf.Variable):
        with pytest.raises(hr.Error, match='would lack "odd/'):
            model.save_checkpoint(tmp_path / "after")


@pytest.fixture
def vocabulary(tmp_path):
    """A model with a table that is filled from an asset, and a function that reads that asset."""
    (tmp_path / "words.txt").write_text("a\nb\n")
    asset = tf.saved_model.Asset(str(tmp_path / "words.txt"))
    source = tf.lookup.TextFileInitializer(asset, tf.string, -2, tf.int64, -1)
    table = tf.lookup.StaticHashTable(source, -1)
    find = traced(lambda x: table[x]).get_concrete_function(tf.TensorSpec([], tf.string))
    read = traced(lambda: tf.io.read_file(asset)).get_concrete_function()
    folder = tmp_path / "snapshots/main"
    signatures = {"serving_default": find, "read": read}
    tf.saved_model.save(holding(table=table, asset=asset, f=read), str(folder), signatures)
    (tmp_path / "words.txt").unlink()
    return folder


def link_to(folder, file):
    folder.mkdir(exist_ok=True)
    file.symlink_to(file.rename(folder / file.name))


@pytest.mark.parametrize("name", ["read", "f"])
def test_a_pickle_carries_its_assets(vocabulary, name):
    stored = pickle.dumps(hr.load(vocabulary, name))
    shutil.rmtree(vocabulary)
    for model in with_copy(pickle.loads(stored)):
        assert only(model()) == b"a\nb\n"


def test_assets_may_be_links_to_where_the_model_lies(vocabulary, tmp_path):
    for file in [each for each in vocabulary.rglob("*") if each.is_file()]:
        link_to(tmp_path / "blobs", file)
    for model in with_copy(hr.load(vocabulary)):
        assert only(model(x="b")) == 1


def test_read_file_follows_the_same_links(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    asset = tf.saved_model.Asset(str(tmp_path / "words.txt"))
    read = traced(lambda: tf.io.read_file(asset)).get_concrete_function()
    folder = tmp_path / "snapshots/main"
    expected = only(saved(folder, holding(asset=asset), read).signatures["serving_default"]())
    for file in [each for each in folder.rglob("*") if each.is_file()]:
        link_to(tmp_path / "blobs", file)
    assert only(hr.load(folder)()) == expected

    (folder / "assets/words.txt").unlink()
    (folder / "assets/words.txt").symlink_to(tmp_path / "words.txt")
    with pytest.raises(hr.Error, match=r'link ".*/assets/words.txt" to .*follow_links=True'):
        hr.load(folder)()
    assert only(hr.load(folder, follow_links=True)()) == expected


@pytest.mark.parametrize("link", ["assets", "assets/words.txt"])
def test_other_links_need_permission(vocabulary, tmp_path, link):
    link_to(tmp_path / "blobs", vocabulary / "saved_model.pb")
    link_to(tmp_path / "blobs-elsewhere", vocabulary / link)
    with pytest.raises(hr.Error, match=f'link ".*/main/{link}" to .*follow_links=True'):
        hr.load(vocabulary)
    for model in with_copy(hr.load(vocabulary, follow_links=True)):
        assert only(model(x="b")) == 1
    command = ("run", vocabulary, "-i", 'x="b"')
    assert "--follow-links" in headrace(*command, status=1)
    assert headrace_json(*command, "--follow-links")["outputs"]["output_0"]["values"] == 1


@pytest.mark.parametrize("name", ["serving_default", "f"])
def test_sparse_and_ragged_keys(tmp_path, name):
    def parts(s, r):
        return {
            **{f"s/{part}": getattr(s, part) for part in ("indices", "values", "dense_shape")},
            **{f"r/{i}": part for i, part in enumerate([r.flat_values, *r.nested_row_splits])},
        }

    specs = [tf.SparseTensorSpec([None, 3]), tf.RaggedTensorSpec([None, None, None], tf.int32)]
    function = tf.function(lambda s, r: {"s": s * 2.0, "r": r + 1}, specs, autograph=False)
    loaded = saved(tmp_path, holding(f=function), function)
    arguments = (
        tf.sparse.from_dense(np.eye(3, dtype="f")),
        tf.ragged.constant([[[1], []], [[2, 3]]]),
    )
    inputs = {key: value.numpy() for key, value in parts(*arguments).items()}
    flat = dict(zip(["s", "s_1", "s_2", "r", "r_1", "r_2"], inputs.values(), strict=True))
    expected = parts(**loaded.f(*arguments))
    for model, given in zip(
        with_copy(hr.load(tmp_path, name)) * 2, [inputs, inputs, flat, flat], strict=True
    ):
        assert model.inputs.keys() == (inputs if name == "f" else flat).keys()
        results = model.run(given)
        assert results.keys() == expected.keys()
        for key, value in expected.items():
            assert_same(results[key], value.numpy(), label=key)
    np.savez(tmp_path / "inputs.npz", **inputs)
    printed = headrace_json("run", tmp_path, "--signature", name, "-i", tmp_path / "inputs.npz")
    assert printed["outputs"]["r/0"]["values"] == [2, 3, 4]
