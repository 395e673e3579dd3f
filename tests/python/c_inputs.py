"""Writes the graphs and the model that the program in tests/c reads."""

import numpy as np
import tensorflow as tf
from google.protobuf import text_format

tf1 = tf.compat.v1

FLOAT = "attr { key: 'T' value { type: DT_FLOAT } }"
X = "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"
REFUSED = {
    "unknown_op": X + "node { name: 'y' op: 'NoSuchOp' }",
    "unknown_input": X + f"node {{ name: 'y' op: 'Neg' input: 'z' {FLOAT} }}",
    "no_such_output": X + f"node {{ name: 'y' op: 'Neg' input: 'x:1' {FLOAT} }}",
    "cycle": X + f"node {{ name: 'y' op: 'Neg' input: 'y' {FLOAT} }}",
    "two_names": X + X,
    "wrong_type": X + "node { name: 'y' op: 'LogicalNot' input: 'x' }",
    "missing_attr": X + "node { name: 'y' op: 'Neg' input: 'x' }",
    "too_few_inputs": X + f"node {{ name: 'y' op: 'Mul' input: 'x' {FLOAT} }}",
    "bad_name": "node { name: 'a b' op: 'NoOp' }",
    "empty": "",
}


def small_graph():
    x = tf1.placeholder(tf.float32, [None], "x")
    one = tf.constant(1.0, name="one")
    with tf.control_dependencies([tf.no_op("first")]), tf1.colocate_with(one):
        tf.add(x, one, "y")


def training_graph(folder):
    x = tf1.placeholder(tf.float32, [None, 2], "x")
    weights = tf1.Variable([[1.0], [2.0]], name="weights", use_resource=False)
    bias = tf1.Variable([0.5], name="bias", use_resource=True)
    y = tf.add(x @ weights, bias, "y")
    tf1.train.MomentumOptimizer(0.125, 0.5).minimize(tf.reduce_sum(y * y), name="train")
    counter = tf1.Variable(0, name="counter", use_resource=False)
    tf1.assign_add(counter, 1, use_locking=True, name="count")

    tf.add(noise := tf.identity(tf.random.uniform([3], seed=5), "noise"), noise, "twice_noise")
    words = tf1.placeholder(tf.string, [None], "words")
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)
    tf.identity(table.lookup(words), "ids")
    tf.identity(tf.strings.upper(words), "shouted")
    tf.gather([1.0, 2.0], tf1.placeholder(tf.int32, [], "index"), name="picked")
    tf.identity(
        tf.cond(tf1.placeholder(tf.bool, [], "flag"), lambda: bias, lambda: -bias), "chosen"
    )
    tf.identity(tf.bitcast(tf.cast(x, tf.int8), tf.qint8), "quantised")
    for name, trips in ("cubed", 2), ("endless", 1 << 50):
        start = tf.constant(0, tf.int64), x
        loop = tf.while_loop(lambda i, _, n=trips: i < n, lambda i, z: (i + 1, z * x), start)
        tf.identity(loop[1], name)

    init = tf1.global_variables_initializer()
    tf1.tables_initializer()
    saver = tf1.train.Saver(sharded=True)
    with tf1.Session() as session:
        session.run(init)
        session.run("train", {x: [[3, -1]]})
        saver.save(session, str(folder / "pretrained"), write_meta_graph=False)


def shapes_graph():
    """Ops whose static shapes clients ask for, on inputs of known, open and unknown shapes."""
    ones = lambda *shape: tf.constant(np.ones(shape, np.float32))
    for shape in [2, 8, 8, 4], [None, 8, None, 4], None:
        x = tf1.placeholder(tf.float32, shape)
        for padding in "SAME", "VALID":
            image = tf.nn.conv2d(x, ones(3, 3, 4, 8), 2, padding)
            tf.nn.depthwise_conv2d(x, ones(3, 3, 4, 2), [1, 1, 1, 1], padding)
            tf.nn.max_pool2d(x, 3, 2, padding)
        tf1.nn.fused_batch_norm(tf.nn.bias_add(image, ones(8)), ones(8), ones(8))
        tf.nn.conv2d_transpose(x, ones(2, 2, 3, 4), [2, 16, 16, 3], 2)
        tf.nn.depth_to_space(tf.nn.space_to_depth(image, 3), 3)
        tf.batch_to_space(tf.space_to_batch(image, [2, 2], [[0, 1], [0, 1]]), [2, 2], [[0, 1]] * 2)
        tf1.image.resize_bilinear(x, [5, 7])
        tf.pad(x, [[0, 0], [1, 2], [0, 3], [0, 0]]), tf.tile(x, [1, 2, 2, 1])
        tf.transpose(x, [0, 3, 1, 2]), tf.squeeze(tf.expand_dims(x, -2), [-2])
        tf.concat([x, x], 1), tf.stack([x, x], -1), tf.unstack(x, 4, 3)
        tf.split(x, 2, 3), tf.split(x, [1, -1], 1), tf.slice(x, [0, 1, 0, 0], [-1, -1, 2, 3])
        x[..., 1], x[:, None, 7:0:-3], x[0, -3:], tf.gather(x, [[0, 1]], axis=3)
        tf.gather_nd(x, [[0, 1]]), tf.where(x > 0), tf.where(x > 0, x, 0.0)
        tf.reduce_max(x, [1, -1]), tf.reduce_sum(x, 1, keepdims=True), tf.math.top_k(x, 2)
        tf.one_hot(tf.argmax(x, 2), 5), tf.zeros_like(x), tf.random.normal(tf.shape(x))
        rows = tf.reshape(x, [tf.shape(x)[0], 256])
        tf.nn.softmax(tf.matmul(rows, ones(3, 256), transpose_b=True))
        tf.raw_ops.BatchMatMulV2(x=x, y=ones(4, 5)), tf.einsum("...c,cd->...d", x, ones(4, 5))
        tf.reshape(x, [-1, 16]), tf.range(tf.shape(x)[1]), tf.signal.rfft(rows, [256])


def saved_model(folder):
    module = tf.Module()
    module.total = tf.Variable([[0.5, 0.25]])
    spec = tf.TensorSpec([None, 2])
    add = tf.function(lambda x: {"total": module.total.assign_add(x)}).get_concrete_function(spec)
    read = tf.function(lambda x: {"y": x * module.total}).get_concrete_function(spec)
    tf.saved_model.save(module, str(folder), signatures={"add": add, "read": read})


def write_inputs(folder):
    graphs = {name: text_format.Parse(text, tf1.GraphDef()) for name, text in REFUSED.items()}
    builders = {"small": small_graph, "shapes": shapes_graph}
    tf1.disable_control_flow_v2()
    try:
        for name, build in (builders | {"training": lambda: training_graph(folder)}).items():
            with tf.Graph().as_default() as graph:
                build()
            graphs[name] = graph.as_graph_def()
    finally:
        tf1.enable_control_flow_v2()
    for name, graph_def in graphs.items():
        (folder / f"{name}.pb").write_bytes(graph_def.SerializeToString())
    (folder / "truncated.pb").write_bytes(graphs["small"].SerializeToString()[:20])

    double = tf.function(lambda x: x + x).get_concrete_function(tf.TensorSpec(None))
    (folder / "function.pb").write_bytes(double.function_def.SerializeToString())
    saved_model(folder / "model")
    (folder / "damaged").mkdir()
    (folder / "damaged/saved_model.pb").write_bytes(b"\x08\x01\x12\x7f" + bytes(64))
