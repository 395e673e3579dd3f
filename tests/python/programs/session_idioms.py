"""More TensorFlow 1 programs, written as its tutorials and their readers wrote them."""

import collections
import functools
import glob
import random
import threading

import numpy as np
import tensorflow.compat.v1 as tf
from session_cases import X, Y, failure


def started():
    session = tf.Session()
    session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
    return session


def in_tensorflow_1(case):
    """Builds a case with the loops and branches of TensorFlow 1."""

    @functools.wraps(case)
    def run(folder):
        random.seed(1)  # The initialisers of layers take their seeds from it.
        tf.disable_control_flow_v2()
        try:
            yield from case(folder)
        finally:
            tf.enable_control_flow_v2()

    return run


@in_tensorflow_1
def layers_with_updates(folder):
    x, training = tf.placeholder(tf.float32, [None, 6]), tf.placeholder(tf.bool)
    with tf.variable_scope("net", use_resource=False):
        image = tf.layers.conv2d(tf.reshape(x, [-1, 3, 2, 1]), 2, 2, use_bias=False)
        image = tf.layers.batch_normalization(image, training=training, momentum=0.5)
        flat = tf.layers.dropout(tf.layers.flatten(image), training=training)
        logits = tf.layers.dense(tf.layers.batch_normalization(flat, training=training), 3)
    loss = tf.losses.sparse_softmax_cross_entropy(Y[:8], logits)
    averages = tf.train.ExponentialMovingAverage(0.5)
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        train = tf.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
    with tf.control_dependencies([train]):
        train = averages.apply(tf.trainable_variables())
    session = tf.InteractiveSession()
    tf.global_variables_initializer().run()
    for _ in range(3):
        train.run({x: X[:8], training: True})
        yield loss.eval({x: X[8:16], training: False})
    yield [variable.eval() for variable in tf.global_variables()]
    session.close()


def streaming_metrics(folder):
    truth, score = tf.placeholder(tf.int64, [None]), tf.placeholder(tf.float32, [None])
    guess = tf.cast(score > 0.5, tf.int64)
    with tf.variable_scope("metrics", use_resource=False):
        values, updates = zip(
            tf.metrics.accuracy(truth, guess),
            tf.metrics.auc(truth, score),
            tf.metrics.precision(truth, guess),
            tf.metrics.mean_iou(truth, guess, 2),
            tf.metrics.mean_per_class_accuracy(truth, guess, 2),
            tf.metrics.root_mean_squared_error(tf.to_float(truth), score),
        )
    session = started()
    for i in range(4):
        yield session.run(updates, {truth: Y[i:] % 2, score: abs(X[i:, i]) % 1})
        yield session.run(values)
        if i == 1:
            session.run(tf.local_variables_initializer())


def sparse_updates(folder):
    ids, bag = tf.placeholder(tf.int32, [None]), tf.sparse_placeholder(tf.int64, [None, None])
    train, steps = tf.train, []
    optimizers = train.GradientDescentOptimizer, train.AdagradOptimizer, train.AdamOptimizer
    optimizers += train.RMSPropOptimizer, train.FtrlOptimizer, train.AdadeltaOptimizer
    for n, optimizer in enumerate(optimizers):
        table = tf.Variable(X[:5], use_resource=n % 3 == 1)
        loss = tf.reduce_sum(tf.nn.embedding_lookup(table, ids) ** 2)
        loss += tf.reduce_sum(tf.nn.embedding_lookup_sparse(table, bag, None, combiner="mean"))
        steps.append(optimizer(0.1).minimize(loss))
    session = started()
    for chosen in [0, 0, 3], [1], []:
        session.run(steps, {ids: chosen, bag: ([[0, 0], [0, 1], [1, 0]], [4, 0, 4], [2, 2])})
    yield session.run(tf.global_variables())
    yield session.run(tf.gradients(tf.gather(table, ids), table)[0], {ids: [1, 1]})
    yield failure(session.run, loss, {ids: [5], bag: ([[0, 0]], [0], [1, 1])})


@in_tensorflow_1
def recurrent(folder):
    x, cells = tf.placeholder(tf.float32, [None, None, 6]), tf.nn.rnn_cell
    with tf.variable_scope("net", use_resource=False):
        dropping = cells.DropoutWrapper(cells.GRUCell(3), output_keep_prob=0.8)
        cell = cells.MultiRNNCell([cells.LSTMCell(4), dropping])
        first = cell.zero_state(2, tf.float32)
        outputs, last = tf.nn.dynamic_rnn(cell, x, [3, 2], first, parallel_iterations=1)
    loss, weights = tf.reduce_sum(outputs**2), tf.trainable_variables()
    clipped, _ = tf.clip_by_global_norm(tf.gradients(loss, weights), 1.0)
    train = tf.train.GradientDescentOptimizer(0.1).apply_gradients(zip(clipped, weights))
    session = started()
    state = session.run(first)
    for steps in 3, 4, 3:
        feeds = {x: X[: 2 * steps].reshape(2, -1, 6), first: state}
        value, state, _ = session.run([loss, last, train], feeds)
        yield value, state


@in_tensorflow_1
def variables_beside_updates(folder):
    for resource in False, True:
        weight = tf.Variable([1.0, 2.0], use_resource=resource)
        twice = tf.Variable([0.0] * 2 if resource else weight * 2, use_resource=resource)
        loose = tf.Variable([1], validate_shape=False, use_resource=False)
        step = tf.Variable(0, trainable=False, use_resource=resource)
        loss = tf.reduce_sum(weight**2)
        train = tf.train.GradientDescentOptimizer(0.1).minimize(loss, step, [weight])
        with tf.control_dependencies([train]):
            after = weight.read_value() + 0
        session = started()
        for _ in range(3):
            yield (
                session.run([after, loss]),
                session.run(twice),
                tf.train.global_step(session, step),
            )
            if not resource:  # A reference variable is fetched once the run is over.
                yield session.run([train, weight, step])
            yield session.run(loss, {weight: [3, 4]}) if not resource else None
            session.run(weight).fill(0)
        weight.load([5, 6], session)
        yield session.run(tf.scatter_add(weight, [0, 0], [1.0, 2.0]))
        yield session.run(weight[1:].assign([9.0]))
        yield session.run(tf.assign(loose, [1, 2, 3], validate_shape=False)), session.run(loose)
        yield failure(session.run, weight.initializer, {weight.initial_value: [1, 2, 3]})


@in_tensorflow_1
def reads_after_updates(folder):
    """A read of a reference variable shares its buffer, and so shows the updates before its use."""
    weight, count = (tf.Variable(x, use_resource=False) for x in ([1.0, -2.0], 0))
    flag = tf.placeholder(tf.bool, [])
    loss = tf.reduce_sum(weight**2)
    train = tf.train.GradientDescentOptimizer(0.1).minimize(loss, count)
    with tf.control_dependencies([train]):
        clip = weight.assign(tf.clip_by_value(weight, -1.5, 1.5))
        following, copy = count + 1, tf.identity(count)
        chosen = tf.cond(flag, lambda: weight * 2, lambda: weight * 3)
    doubled = tf.cond(flag, lambda: weight.assign(weight * 2), lambda: weight + 0) + weight
    looped = tf.while_loop(lambda i: i < 3, lambda i: i + 1 + 0 * count.assign_add(1), [0]) + count
    session = started()
    for n in range(3):
        yield session.run([loss, clip]), session.run([following, copy])
        yield session.run(chosen, {flag: n == 1}), session.run(doubled, {flag: n == 1})
        yield session.run([count.value(), train]), session.run(looped)
        yield session.run(following, {count.value(): 7})


def odd_feeds_and_fetches(folder):
    x, words = tf.placeholder(tf.float32, [None, 6]), tf.placeholder(tf.string)
    ragged = tf.ragged.placeholder(tf.int32, 1, [])
    hidden = tf.nn.relu(x)
    left, right = tf.split(hidden, 2, 1)
    constant = tf.constant(2.0)
    out = left * right * constant
    rows, pieces, sums = tf.shape(x)[0], tf.string_split([words]), tf.reduce_sum(ragged, 1)
    ranks = tf.rank(words)
    pair = collections.namedtuple("pair", "a b")
    session = tf.Session(config=tf.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True))
    buffer = X[:2].copy()
    for n in range(3):
        yield tuple(session.run(pair(out, collections.OrderedDict(z=[x], a=rows)), {x: X[::-7]}))
        yield session.run(out, {x: np.asfortranarray(X[:2]), right: X[2:4, :3], constant: n})
        yield session.run(out, {hidden: X[:n].astype(">f4")})
        yield session.run(rows + 0 if n == 0 else rows, {rows: n})
        yield session.run(pieces, {words: "a b " * n})
        yield session.run(ranks, {words: np.full([1] * n, "é")})
        yield session.run(sums, {ragged: tf.ragged.constant_value([[1, n], []], np.int32)})
        yield session.run(hidden, {x: buffer})
        buffer += 1
        yield session.run([]), failure(session.run, None), failure(session.run, "absent:0")
    options, metadata = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), tf.RunMetadata()
    yield session.run(out, {x: X[:1]}, options, metadata)
    yield session.make_callable([out, out.op], [x], accept_options=True)(X[:1], options=options)
    yield session.make_callable(constant)(), session.make_callable(constant.op)()
    yield session.make_callable({"a": constant})()


def warm_start(folder):
    with tf.variable_scope("old", use_resource=False):
        old = tf.get_variable("w", [5, 2], partitioner=tf.fixed_size_partitioner(2))
        other = tf.get_variable("b", [2], tf.float64)
    saver = tf.train.Saver(max_to_keep=1, sharded=True)
    with started() as session:
        for step in range(2):
            saver.save(session, f"{folder}/model", step)
        yield session.run([tf.convert_to_tensor(old), other]), len(glob.glob(f"{folder}/*"))
    with tf.Graph().as_default():
        new = tf.get_variable("w", [5, 2], partitioner=tf.fixed_size_partitioner(3))
        wrong, absent = tf.Variable([0.0] * 3, dtype=tf.float64), tf.Variable(0.0)
        tf.train.init_from_checkpoint(folder, {"old/w": "w"})
        with started() as session:
            yield session.run(tf.convert_to_tensor(new))
            path = tf.train.latest_checkpoint(folder)
            yield failure(tf.train.Saver({"absent": absent}).restore, session, path)
            yield failure(tf.train.Saver({"old/b": absent}).restore, session, path)
            yield session.run(wrong)


def object_checkpoints(folder):
    weight = tf.Variable(2.0)
    checkpoint = tf.train.Checkpoint(weight=weight)
    with started() as session:
        path = checkpoint.save(f"{folder}/model")
        session.run(weight.assign(5.0))
        checkpoint.restore(path).run_restore_ops()
        yield weight.eval()


def word_vectors(folder):
    table, weights = (tf.Variable(tf.random_uniform([20, 4]), use_resource=False) for _ in "ab")
    labels, vectors = Y[:6, None], tf.nn.embedding_lookup(table, Y[6:12])
    loss = tf.reduce_mean(tf.nn.nce_loss(weights, tf.zeros(20), labels, vectors, 3, 20))
    train = tf.train.GradientDescentOptimizer(1.0).minimize(loss)
    session = started()
    for _ in range(3):
        yield session.run([loss, train])


def summaries(folder):
    weight = tf.Variable([1.0, 2.0], use_resource=False)
    train = tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(weight**2))
    tf.summary.scalar("size", tf.norm(weight)), tf.summary.histogram("weight", weight)
    tf.summary.image("image", tf.reshape(weight, [1, 1, 2, 1]))
    tf.summary.text("note", tf.constant("text"))
    merged, session = tf.summary.merge_all(), started()
    with tf.summary.FileWriter(folder, session.graph) as writer:
        for step in range(2):
            session.run(train)
            writer.add_summary(session.run(merged), step)
    for event in tf.train.summary_iterator(glob.glob(f"{folder}/*")[0]):
        yield [(v.tag, v.simple_value, v.histo.sum, v.image.width) for v in event.summary.value]


def switched_iterators(folder):
    data = tf.data.Dataset.from_tensor_slices(X).batch(4)
    handle = tf.placeholder(tf.string, [])
    batch = tf.data.Iterator.from_string_handle(handle, tf.float32, [None, 6]).get_next()
    total = tf.Variable(0.0)
    add, session = total.assign_add(tf.reduce_sum(batch)), started()
    sources = (tf.data.make_one_shot_iterator(d) for d in (data, data.map(tf.abs)))
    for name in session.run([source.string_handle() for source in sources]) * 2:
        yield session.run(add, {handle: name})
        yield session.run(add, {batch: X[:1]})


def looked_up_in_a_pipeline(folder):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
    data = tf.data.Dataset.from_tensor_slices(["a", "b", "a"]).map(table.lookup)
    batches, total = tf.data.make_initializable_iterator(data), tf.Variable(0)
    add, session = total.assign_add(batches.get_next()), started()
    session.run(tf.tables_initializer())
    session.run(batches.initializer)
    yield [session.run(add) for _ in range(3)]
    yield session.run([total, table.lookup(tf.constant("a")) + total])
    session.run(batches.initializer)
    yield session.run(add)
    return session, table, total


def looked_up_by_a_variable(folder):
    session, table, total = yield from looked_up_in_a_pipeline(folder)
    yield session.run([table.lookup(tf.as_string(total)), total])


def counted_epochs(folder):
    (x,) = tf.train.slice_input_producer([X[:4]], num_epochs=2, shuffle=False)
    total = tf.Variable(0.0)
    add = total.assign_add(tf.reduce_sum(tf.train.batch([x], 2)))
    with tf.train.MonitoredSession() as session:
        while not session.should_stop():
            yield session.run(add)


def taken_over_meanwhile(folder):
    """One thread waits for a queue, while another makes TensorFlow take over."""
    total, line = tf.Variable(1), tf.FIFOQueue(2, tf.int32, [])
    add, put = total.assign_add(line.dequeue()), line.enqueue(total + 10)
    session = started()
    session.run(line.enqueue(1))
    yield session.run(add)
    feeder = threading.Timer(0.2, session.run, [put])
    feeder.start()
    yield session.run(add), session.run(total)
    feeder.join()


def failing_python(folder):
    calls = []

    def note(x):
        calls.append(x)
        return 1 / int(x)

    x, total = tf.placeholder(tf.float32, []), tf.Variable(np.float64(0))
    add, session = total.assign_add(tf.py_func(note, [x], tf.float64)), started()
    for value in 0, 1, 0, 2:
        yield failure(session.run, add, {x: value}), session.run(total), len(calls)


def runs_that_fail(folder):
    x = tf.placeholder(tf.float32, [None])
    total = tf.Variable(0.0)
    checked = tf.check_numerics(tf.reduce_sum(x), "bad")
    add, session = total.assign_add(checked), started()
    for value in np.nan, 1, np.nan, 2:
        yield failure(session.run, add, {x: [value]}), session.run(total)
