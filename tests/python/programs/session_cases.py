"""TensorFlow 1 programs, each of which yields what it computes. They know nothing of headrace."""

import concurrent.futures

import numpy as np
import tensorflow.compat.v1 as tf

X = np.random.default_rng(0).normal(size=(40, 6)).astype("float32")
Y = np.arange(40) % 3


def classifier(resource, x=None, y=None):
    x = tf.placeholder(tf.float32, [None, 6], "x") if x is None else x
    y = tf.placeholder(tf.int64, [None], "y") if y is None else y
    rate = tf.placeholder_with_default(0.0, [])
    with tf.variable_scope("net", use_resource=resource):
        first = tf.get_variable("first", [6, 8])
        pieces = tf.fixed_size_partitioner(2)
        second = tf.get_variable("second", [8, 3], partitioner=pieces)
        step = tf.train.get_or_create_global_step()
    logits = tf.nn.dropout(tf.tanh(x @ first), rate=rate) @ second
    loss = tf.losses.sparse_softmax_cross_entropy(y, logits)
    decayed = tf.train.exponential_decay(0.05, step, 2, 0.5)
    train = tf.train.AdamOptimizer(0.01).minimize(loss)
    with tf.control_dependencies([train, decayed]):
        train = step.assign_add(1)
    return x, y, rate, loss, train, decayed


def failure(call, *args):
    try:
        call(*args)
    except (tf.errors.OpError, TypeError, ValueError, RuntimeError) as error:
        return type(error).__name__
    return "no error"


def training(folder, resource=False):
    x, y, rate, loss, train, decayed = classifier(resource)
    saver = tf.train.Saver()
    with tf.Session() as session:
        yield failure(session.run, loss, {x: X, y: Y})
        yield len(session.run(tf.report_uninitialized_variables()))
        tf.global_variables_initializer().run()
        for i in range(5):
            feeds = {x: X[: 8 + i], y: Y[: 8 + i], rate: 0.25}
            # The two kinds of run draw their masks from one stream.
            yield session.run([loss, train], feeds)[0] if i % 2 else session.run(train, feeds)
            yield session.run({"loss": "sparse_softmax_cross_entropy_loss/value:0"}, feeds)
        path = saver.save(session, f"{folder}/model")
        yield session.run((decayed, tf.global_variables()))
    yield {key: tf.train.load_variable(path, key) for key, _ in tf.train.list_variables(path)}
    with tf.Graph().as_default(), tf.Session() as session:
        saver = tf.train.import_meta_graph(f"{path}.meta")
        yield failure(saver.restore, session, f"{folder}/absent")
        saver.restore(session, path)
        yield session.run(loss.name, {"x:0": X, "y:0": Y})


def training_resource_variables(folder):
    return training(folder, resource=True)


def monitored_training(folder):
    x, y, _, loss, train, _ = classifier(False)
    for last in 3, 6:
        hooks = [tf.train.StopAtStepHook(last_step=last)]
        options = {"save_summaries_steps": None, "save_summaries_secs": None}
        with tf.train.MonitoredTrainingSession(
            checkpoint_dir=folder, hooks=hooks, **options
        ) as run:
            while not run.should_stop():
                yield run.run([loss, train], {x: X, y: Y})


def feeds_and_fetches(folder):
    number, words = tf.placeholder(tf.int32, []), tf.placeholder(tf.string, [None])
    sparse = tf.sparse_placeholder(tf.float32)
    doubled, joined = number * 2, tf.strings.reduce_join(words)
    following = doubled + 1
    session = tf.Session()
    for _ in range(3):  # A repeated kind of run takes a shorter way.
        yield session.run([doubled, number, (doubled, doubled.op)], {number: 3})
        yield session.run({"a": [following], "b": joined}, {doubled: 10, words: ["é", b"\0x"]})
        yield session.run(joined, {words: []})
        yield session.run(following, {number: np.float64(2.5)})
        yield session.run(sparse * 2.0, {sparse: ([[0, 1]], [3.0], [2, 2])})
        for bad in 2**40, [1, 2], "text", number:
            yield failure(session.run, following, {number: bad})
        yield failure(session.run, following)
    yield session.make_callable(following, [number])(4), session.make_callable(tf.range(3))()
    session.close()
    yield failure(session.run, following, {number: 1})


def stores(folder):
    count = tf.Variable(0, use_resource=False)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
    one, other = tf.Session(), tf.Session()
    for session in one, other:
        session.run([count.initializer, tf.tables_initializer()])
    before = one.run(count)
    count.load(5, one)
    grown = count.assign_add(table.lookup(tf.constant("a")))
    checked = tf.group(count.assign(-1), tf.Assert(False, ["no"]))
    yield before, one.run(grown), one.run(grown), other.run(grown), failure(one.run, checked)


def control_flow(folder):
    x, flag = tf.placeholder(tf.float32, [None, 6]), tf.placeholder(tf.bool, [])
    for toggle in tf.disable_control_flow_v2, tf.enable_control_flow_v2:
        toggle()
        w = tf.Variable(tf.random.normal([6]))
        total = tf.reduce_sum(tf.scan(lambda state, row, w=w: tf.tanh(state * w + row), x))
        loss = tf.cond(flag, lambda total=total: total**2, lambda total=total: -total)
        train = tf.train.MomentumOptimizer(0.01, 0.9).minimize(loss, var_list=[w])
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            for rows in 3, 4, 5:
                yield session.run([loss, train], {x: X[:rows], flag: rows == 4})


def keras_in_a_graph(folder):
    import tf_keras

    tf_keras.utils.set_random_seed(1)
    layers = tf_keras.layers
    stack = [layers.Embedding(3, 4), layers.LSTM(4), layers.BatchNormalization(), layers.Dense(1)]
    model = tf_keras.Sequential(stack)
    model.compile(tf_keras.optimizers.legacy.SGD(0.1), "mse")
    tokens = Y.reshape(8, 5)
    yield model.fit(tokens, X[:8, 0], 4, 2, verbose=0, shuffle=False).history["loss"]
    yield model.predict(tokens)


def exported(folder):
    x, y, _, loss, train, _ = classifier(False)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run(train, {x: X, y: Y})
        tf.saved_model.simple_save(session, f"{folder}/model", {"x": x, "y": y}, {"loss": loss})
        frozen = tf.graph_util.convert_variables_to_constants(
            session, session.graph_def, [loss.op.name]
        )
    for fill in (
        lambda session: tf.saved_model.load(session, ["serve"], f"{folder}/model"),
        lambda session: tf.import_graph_def(frozen, name=""),
    ):
        with tf.Session(graph=tf.Graph()) as session:
            fill(session)
            yield session.run(loss.name, {"x:0": X, "y:0": Y})


def threads(folder):
    count = tf.Variable(0)
    add = count.assign_add(1, use_locking=True).op
    with tf.Session() as session, concurrent.futures.ThreadPoolExecutor(4) as pool:
        session.run(count.initializer)
        list(pool.map(session.run, [add] * 200))
        yield session.run(count)


def iterator(folder):
    data = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(40).batch(16)
    batches = tf.data.make_initializable_iterator(data)
    _, y, _, loss, train, _ = classifier(False, *batches.get_next())
    with tf.Session() as session:
        session.run(tf.group(batches.initializer, tf.global_variables_initializer()))
        for _ in range(3):
            yield session.run([loss, y, train])
        yield failure(session.run, train)


def queue(folder):
    x, y = tf.train.batch([X, Y], 8, enqueue_many=True)
    _, _, _, loss, train, _ = classifier(True, x, y)
    with tf.train.MonitoredSession() as session:
        for _ in range(3):
            yield session.run([loss, train])


def single_ops(folder):
    weight = tf.Variable(2.0)
    summary = tf.summary.merge([tf.summary.scalar("weight", weight * 2)])
    session = tf.Session()
    (inner,) = tf.py_func(lambda x: x + session.run(weight), [weight * 3], [tf.float32])
    session.run(weight.initializer)
    yield session.run([summary, inner])


def takeover(folder):
    """A queue is given a variable's value, so TensorFlow needs all the state."""
    variables = [tf.Variable(1, use_resource=resource) for resource in (False, True)]
    unset, name = tf.Variable(1.0), tf.Variable("name")
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
    line = tf.FIFOQueue(4, tf.int32)
    grow = [variable.assign_add(n + 1) for n, variable in enumerate(variables)]
    put, take = line.enqueue(sum(variables) + table.lookup(tf.constant("a"))), line.dequeue()
    start = [tf.variables_initializer([*variables, name]), tf.tables_initializer()]
    probe = tf.is_variable_initialized(unset)
    tf.get_default_graph().finalize()
    with tf.Session() as session:
        session.run([start, probe])
        for _ in range(3):
            yield session.run(grow), session.run(grow), session.run(put), session.run(take)
        yield session.run([name, probe])


def partial_run(folder):
    x, weight = tf.placeholder(tf.float32), tf.Variable(2.0)
    product = x * weight
    with tf.Session() as session:
        session.run(weight.assign(3.0))
        yield session.partial_run(session.partial_run_setup([product], [x]), product, {x: 2.0})


def saved_with_a_scheme(folder):
    weight = tf.Variable(2.0)
    saver = tf.train.Saver()
    with tf.Session() as session:
        session.run(weight.assign(3.0))
        path = saver.save(session, f"file://{folder}/model", write_meta_graph=False)
        yield tf.train.load_variable(path, "Variable")
