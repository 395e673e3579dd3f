"""Larger programs, of the kinds and sizes at which particular passes fire.

A motif asks the draft for its inputs, and gives the function of them that is to be traced.
"""

import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

from generator.draft import Open


def weights(draft, *shape, zeros=0.5):
    """A constant, or a variable that the program only reads and that may change between calls."""
    value = tf.constant(draft.numbers(shape, 1, zeros), tf.float32)
    if draft.chance(0.6):
        return value
    draft.weights.append(tf.Variable(value))
    return draft.weights[-1]


def clip(x):
    return tf.clip_by_value(x, -3.0, 3.0)


def simulation(draft):
    """Many independent positions, and scalars that follow from totals over them."""
    positions = draft.pick([1024, 1031, 2048, 5000])
    draft.add_input((positions, *draft.pick([(), (), (3,)])), tf.float32)
    draft.add_input((), tf.int32, 0, draft.pick([40, 40, 600]))
    fixed_trips = draft.pick([None, 7, 40])
    rate = draft.pick([1.0, 3.0, -2.0])
    second = draft.pick([tf.reduce_sum, tf.reduce_max, tf.reduce_min])
    feeds_back = draft.chance(0.15)
    is_linear = draft.chance(0.5)

    def run(start, fed_trips):
        target = tf.reduce_sum(tf.abs(start))

        def step(i, x, y, debt, level):
            # The sizes of x never change, so each step adds exactly zero to the debt.
            x = tf.where(y > 0, -x, x)
            y = clip(y + x - tf.cast(i % 3, tf.float32) + (level if feeds_back else 1.0))
            debt = debt * rate + (tf.reduce_sum(tf.abs(x)) - target)
            level = tf.reduce_sum(y) - level if is_linear else (level + second(y)) % 7
            return i + 1, x, y, debt, level

        trips = fed_trips if fixed_trips is None else fixed_trips
        state = (0, start, tf.zeros_like(start), 0.0, 0.0)
        return tf.while_loop(lambda i, *_: i < trips, step, state)[2:]

    return run


def complex_numbers(draft):
    """Whole complex numbers, through views, products, sums and a loop."""
    rows, width = draft.pick([1, 5, 16, Open()]), draft.pick([1, 2, 7, 8, 33])
    dtype = draft.pick([tf.float32, tf.float64])
    for _ in range(2):
        draft.add_input((rows, width), dtype)
    mix = [tf.cast(weights(draft, width, width), dtype) for _ in range(2)]
    changes = [
        lambda z: z * z[:1],
        lambda z: z @ tf.complex(*mix),
        lambda z: tf.matmul(z, z, adjoint_b=True) @ z,
        lambda z: tf.math.conj(z[::-1]) - tf.reduce_sum(z, 0),
        lambda z: tf.roll(z, 1, 1) + tf.reduce_sum(z, 1, keepdims=True),
        lambda z: tf.pad(z[:, 1:], [[0, 0], [1, 0]]),
        lambda z: tf.where(tf.equal(z, 0), z + 1j, z),
        lambda z: tf.transpose(tf.gather(tf.transpose(z), tf.range(width)[::-1])),
    ]
    first, second, third = (draft.pick(changes) for _ in range(3))

    def small(z):
        return tf.complex(*(tf.clip_by_value(f(z), -3, 3) for f in (tf.math.real, tf.math.imag)))

    def run(x, y):
        start = small(first(tf.complex(x, y)))
        step = lambda i, z: (i + 1, tf.ensure_shape(small(second(z)), [None, width]))
        shapes = (tf.TensorShape([]), tf.TensorShape([None, width]))
        z = third(tf.while_loop(lambda i, _: i < 3, step, (0, start), shapes)[1])
        return tf.math.real(z), tf.math.imag(z)

    return run


def drawn_paths(draft):
    """Paths that read a table of draws, in either layout, which may be mirrored."""
    paths, days = draft.pick([4096, 3302]), 20
    draft.add_input((2,), tf.int32, 0, 99)
    is_mirrored, by_path, mixes = draft.chance(0.5), draft.chance(0.4), draft.chance(0.2)
    row = draft.pick([lambda i: i, lambda i: i, lambda i: days - 1 - i, lambda i: i // 2])

    def run(seed):
        shape = [days, paths // 2 if is_mirrored else paths]
        table = tf.floor(4 * tf.random.stateless_uniform(shape[::-1] if by_path else shape, seed))
        if is_mirrored:
            table = tf.concat([table + 1, 2 - table], 0 if by_path else 1)
        table = tf.transpose(table) if by_path else table

        def step(i, x):
            x = clip(table[row(i)] - x)
            return i + 1, x - tf.reduce_max(x) if mixes else x

        return tf.while_loop(lambda i, _: i < days, step, (0, tf.zeros(paths)))[1]

    return run


def stopping_paths(draft):
    """Paths that walk through a table, perhaps under a branch, until none or one has arrived."""
    size = draft.pick([7, 60])
    draft.add_input((draft.pick([600, 1031, 2048, Open(3000)]),), tf.int32, 0, size - 1)
    draft.add_input((size,), tf.int32, 0, 2)
    limit, period = draft.pick([5, 70]), draft.between(1, 3)
    goes_on = draft.pick(
        [
            lambda at: tf.reduce_any(at < size - 1),
            lambda at: ~tf.reduce_all(at > 3),
            lambda at: tf.reduce_any(at == 2) | tf.reduce_any(at == 5),
            lambda at: tf.reduce_any(at == 2) & tf.reduce_any(at == 5),
            lambda at: tf.reduce_all(at != size // 2),
            lambda at: True,
        ]
    )

    def run(start, strides):
        def step(i, at, total):
            move = lambda: tf.minimum(at + tf.gather(strides, at), size - 1)
            return i + 1, tf.cond(i % period == 0, move, lambda: at), total + at * i

        state = (0, start, tf.zeros_like(start))
        return tf.while_loop(lambda i, at, _: (i < limit) & goes_on(at), step, state)

    return run


def barrier(draft):
    """Too many paths for the cache, which all stop once a total over them passes a limit."""
    draft.add_input((draft.pick([300_000, 262_147]),), tf.int32, 0, 9)
    draft.add_input((), tf.int32, 0, 90)
    limit, is_counted_first = draft.pick([34, 75]), draft.chance(0.5)
    is_past = draft.pick(
        [
            lambda at, end: tf.reduce_any(at > end),
            lambda at, end: tf.reduce_all(at > end),
            lambda at, end: tf.reduce_max(at) - tf.reduce_min(at) // 8 > end,
        ]
    )

    def run(start, end):
        def step(i, _, at, total):
            stops = is_past(at + 1, end)
            added = total + at if is_counted_first else tf.where(stops, total, total + at)
            return i + 1, stops, at + 1, added

        state = (0, False, start, tf.zeros_like(start))
        return tf.while_loop(lambda i, stops, *_: (i < limit) & ~stops, step, state)

    return run


def guarded_updates(draft):
    """Updates of one buffer under branches, between reads of its old and new values."""
    size = draft.pick([8, 300])
    draft.add_input((size,), tf.float32)
    moves = [
        (draft.between(0, 3), draft.between(0, 3), draft.chance(0.4), draft.chance(0.3))
        for _ in range(draft.between(1, 3))
    ]

    def move(i, buffer, seen, source, target, is_large, reads_old):
        value = lambda: clip(tf.sort(buffer)[i] if is_large else buffer[i + source] + seen)
        update = lambda: tf.tensor_scatter_nd_update(buffer, [[i + target]], [value()])
        new = tf.cond(buffer[i] > seen, update, lambda: buffer)
        return new, clip((buffer if reads_old else new)[i + target] - seen)

    def step(i, buffer, seen):
        for one in moves:
            buffer, seen = move(i, buffer, seen, *one)
        return i + 1, buffer, seen

    return lambda buffer: tf.while_loop(lambda i, *_: i < 5, step, (0, buffer, 0.0))[1:]


def floor_in_loop(y):
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tf.floor(y)), (0, y))[1]


CLIFFS = [
    tf.floor,
    floor_in_loop,
    lambda y: tf.cast(y, tf.int32),
    lambda y: tf.cast(y, tf.bool),
    lambda y: tf.math.is_nan(tf.sqrt(y)),
    lambda y: tf.round(tf.math.log(tf.abs(y) + 1e-9)),
    lambda y: tf.where(y > 2, y, 0.0),
    lambda y: tf.where(y >= 0, y, 5.0),
    lambda y: tf.math.top_k(y, 2).indices,
    lambda y: tf.argmax(y, -1),
    lambda y: tf.where(tf.equal(y, 0)),
    lambda y: tf.cond(tf.reduce_max(y) > -100, lambda: tf.math.ceil(y), lambda: y),
]


def filtered_image(draft):
    """A 3x3 convolution that is large enough for Winograd's method, and then a cliff or none."""
    draft.add_input((1, 12, 12, 32), tf.float32, 0, 1, zeros=0.9)
    taps = weights(draft, 3, 3, 32, 32)
    mixer = weights(draft, 32, 32, zeros=0.9)
    between = draft.pick([tf.identity, tf.nn.relu, tf.negative, lambda y: y @ mixer])
    cliff = draft.pick(CLIFFS) if draft.chance(0.8) else None
    if cliff is None:
        draft.tolerance = 1e-3  # Winograd's noise may reach a result, where it stays this small.

    def run(image):
        y = between(tf.nn.conv2d(image, taps, 1, "SAME"))
        return cliff(y) if cliff else y

    return run


def image_layers(draft):
    """Cheap layers around a large image, which may end in a stride."""
    draft.add_input((1, draft.pick([72, 75]), 79, 4), tf.float32)
    wide, depthwise = weights(draft, 1, 1, 4, 48), weights(draft, 3, 3, 48, 1)
    narrow, stride = weights(draft, 1, 1, 48, 4), draft.between(1, 2)
    padding = draft.pick(["SAME", "VALID"])

    def run(image):
        x = tf.nn.relu(tf.nn.conv2d(image, wide, 1, "SAME"))
        x = tf.nn.relu(tf.nn.depthwise_conv2d(x, depthwise, [1, 1, 1, 1], padding))
        return tf.nn.conv2d(x, narrow, stride, "VALID")

    return run


def recurrent_layers(draft):
    """Two small recurrent layers, of which the second reads the first's outputs."""
    length = draft.pick([16, 19])
    batch = draft.pick([1, 1, 9])
    draft.add_input((length, batch, 96), tf.float32)
    matrices = [weights(draft, 96, 96, zeros=0.9) for _ in range(2)]
    link = draft.pick([tf.identity, tf.negative, lambda rows: rows[::-1]])

    def layer(rows, matrix):
        return tf.scan(lambda h, row: clip(h @ matrix + row), rows, tf.zeros([batch, 96]))

    return lambda rows: layer(link(layer(rows, matrices[0])), matrices[1])


def aligned_slices(draft):
    """Slices that differ only in what is known of their offsets."""
    count = draft.pick([16, 32])
    for _ in range(2):
        draft.add_input((4 * count,), tf.float32)
        draft.add_input((), tf.int64, 0, 2)
    offsets = [lambda i: i * count, lambda i: i * 8, lambda i: i + 1, lambda i: i * 3]
    first, second = draft.pick(offsets), draft.pick(offsets)
    return lambda a, i, b, j: (tf.slice(a, [first(i)], [count]), tf.slice(b, [second(j)], [count]))


def long_sums(draft):
    """Sums that are split into parts, and a product of which one row is read."""
    rows = Open(20_000) if draft.chance(0.5) else draft.pick([9000, 16_411])
    draft.add_input((rows, 3), tf.float32)
    matrix, row = weights(draft, 3, 5), draft.between(0, 3)
    return lambda x: (
        tf.reduce_sum(x),
        tf.matmul(x, x, transpose_a=True),
        tf.nn.relu(x @ matrix)[row : row + 1],
    )


def attention(draft):
    """Scores that are too many for the cache, with a mask, a total of each row and a gradient."""
    heads, length = draft.pick([((2, 4), 131), ((9,), 128), ((), 401), ((2,), 300), ((8,), 290)])
    queries = Open(length + 60) if draft.chance(0.4) else length
    keys = draft.pick([queries, queries, length + 7])
    for rows in queries, keys, keys:
        draft.add_input((*heads, rows, 3), tf.float32, -1, 1)
    is_causal, keys_first, has_gradient = (draft.chance(0.5) for _ in range(3))

    def run(q, k, v):
        first, second = (k, q) if keys_first else (q, k)
        scores = tf.matmul(first, second, transpose_b=True)
        scores = tf.linalg.matrix_transpose(scores) if keys_first else scores
        if is_causal:
            rows, columns = tf.range(tf.shape(q)[-2]), tf.range(tf.shape(k)[-2])
            scores = tf.where(rows[:, None] >= columns, scores, -1.0)
        totals = tf.reduce_sum(scores, -1, keepdims=True)
        y = (scores * tf.stop_gradient(totals % 3) - clip(totals)) @ v
        return y, totals, tf.gradients(y, [q, k, v], clip(y)) if has_gradient else []

    return run


def sharp_attention(draft):
    """A softmax whose logits lie so far apart that each row picks one value exactly."""
    heads, queries, keys = draft.pick([((2,), 9, 30), ((), 130, 1100), ((3,), 50, Open(1500))])
    for rows in queries, keys, keys:
        draft.add_input((*heads, rows, 3), tf.float32, -1, 1)
    is_masked, is_thinned = draft.chance(0.5), draft.chance(0.3)

    def run(q, k, v):
        rows, columns = tf.range(queries)[:, None], tf.range(tf.shape(k)[-2])
        scores = 2048 * tf.matmul(q, k, transpose_b=True) + tf.cast(columns, tf.float32)
        scores = tf.where(7 * rows >= columns, scores, -float("inf")) if is_masked else scores
        picks = tf.nn.softmax(200 * scores)
        picks = tf.where((rows + columns) % 3 > 0, 2 * picks, 0) if is_thinned else picks
        return tf.round(picks @ v)  # TensorFlow's reciprocal of 1 is not exact.

    return run


def pooled_halves(draft):
    """A pool of 16-bit floats. Unlike a sum or a product, its op's rule leaves them narrow."""
    shape = (
        draft.pick([1, 3, Open(9)]),
        draft.between(3, 9),
        draft.between(3, 9),
        draft.pick([1, 19]),
    )
    draft.add_input(shape, draft.pick([tf.float16, tf.bfloat16]))
    window, stride = draft.between(2, 3), draft.between(1, 2)
    padding = draft.pick(["SAME", "VALID"])
    return lambda x: tf.nn.max_pool2d(x, window, stride, padding)


def resized_state(draft):
    """A loop whose state grows or shrinks, by a steady amount or by what a mask keeps."""
    width = draft.pick([1, 3, 16])
    draft.add_input((draft.pick([1, 5, Open(40)]), width), tf.float32)
    draft.add_input((), tf.int32, 0, draft.pick([4, 40]))
    bar = draft.between(-3, 3)
    change = draft.pick(
        [
            lambda cache, row: tf.concat([cache, row], 0),
            lambda cache, row: tf.concat([cache, row, -row], 0),
            lambda cache, row: tf.concat([row, cache], 0),
            lambda cache, row: tf.concat([cache, tf.boolean_mask(row, row[:, 0] > bar)], 0),
            lambda cache, row: tf.boolean_mask(clip(cache + row), cache[:, 0] != bar),
            lambda cache, row: cache[1:] - row,
        ]
    )
    starts_empty, reads_longer = draft.chance(0.3), draft.chance(0.5)

    def step(i, cache, row):
        following = change(cache, row)
        read = following if reads_longer else cache
        row = clip(clip(tf.matmul(row, read, transpose_b=True)) @ clip(read) + 1) - row % 2
        return i + 1, following, row

    def run(x, steps):
        state = [0, x[:0] if starts_empty else x, x[:1]]
        shapes = [tf.TensorShape(shape) for shape in ([], [None, width], [None, width])]
        return tf.while_loop(lambda i, *_: i < steps, step, state, shapes)[1:]

    return run


def filling_cache(draft):
    """A padded cache that gains a row in each trip, beside rows that are equal for every beam."""
    beams, length, width = draft.pick([1, 3]), draft.pick([12, 33]), draft.pick([8, 19])
    draft.add_input((beams, draft.pick([1, 4, Open(9)]), width), tf.float32, -1, 1)
    draft.add_input((), tf.int32, 0, 40)
    fill, stride, lead = draft.pick([0.0, 0.0, 1.0]), draft.pick([1, 1, 2]), draft.between(-1, 2)
    reorders, writes_first = draft.chance(0.5), draft.chance(0.3)

    def step(i, cache, context, row):
        order = (tf.range(beams) + i) // 2 % beams
        moved = tf.gather(cache, order) if reorders else cache
        following = dynamic_update_slice(moved, row, tf.stack([0, stride * i + lead, 0]))
        keys = following if writes_first else tf.concat([cache, row], 1)
        row = clip(clip(tf.matmul(row, keys, transpose_b=True)) @ keys + context) - row % 2
        return i + 1, following, tf.gather(context, order), row

    def run(x, steps):
        row = tf.reshape(tf.reduce_sum(x, 1), [beams, 1, width])
        cache = tf.pad(x, [[0, 0], [0, length - tf.shape(x)[1]], [0, 0]], constant_values=fill)
        cache = tf.ensure_shape(cache, [beams, length, width])
        state = tf.shape(x)[1], cache, tf.broadcast_to(row[:1], row.shape), row
        return tf.while_loop(lambda *_: True, step, state, maximum_iterations=steps)[1:]

    return run


def joined_keys(draft):
    """Products that read a concatenation, which may also be needed whole."""
    for rows in 1, draft.pick([1, 20, Open(40)]), draft.pick([2, 17]):
        draft.add_input((2, rows, 9), tf.float32, -1, 1)
    is_needed = draft.chance(0.2)

    def run(query, old, new):
        keys = tf.concat([old, new], 1)
        return clip(tf.matmul(query, keys, transpose_b=True)) @ keys, keys if is_needed else []

    return run


def narrow_layer(draft):
    """A layer whose weights come narrow, or can be made so without changing any of them."""
    kind = draft.pick(["int8", "int8", "float16", "bfloat16", "float32", "asked"])
    is_dense = kind == "float32" or draft.chance(0.6)
    depth, columns = draft.pick([(66, 70), (128, 160), (259, 97)])
    rows = draft.pick([1, 7, 50, Open(30)])
    if kind == "float32":
        depth, columns, rows = 520, draft.pick([512, 531]), draft.pick([1, 2])
    draft.add_input((rows, depth) if is_dense else (draft.pick([1, 2]), 5, 6, depth), tf.float32)
    shape = (depth, columns) if is_dense else (*draft.pick([(1, 1), (3, 2)]), depth, columns)
    draft.precision = "bfloat16" if kind == "asked" else None
    stored = tf.constant(draft.numbers(shape, 3), "float32" if kind == "asked" else kind)
    steps = 2.0 ** draft.numbers((columns,), 2) if kind == "int8" else 1.0
    is_on_grid, stride = draft.chance(0.5), draft.between(1, 2)

    def run(x):
        x = tf.round(clip(x) * 2) / 2 if is_on_grid else x
        matrix = tf.cast(stored, tf.float32) * steps
        return x @ matrix if is_dense else tf.nn.conv2d(x, matrix, stride, "SAME")

    return run


ALL = [simulation, simulation, filtered_image, filtered_image, image_layers, recurrent_layers]
ALL += [aligned_slices, aligned_slices, long_sums, pooled_halves, resized_state, resized_state]
ALL += [attention, complex_numbers, filling_cache, joined_keys, narrow_layer, narrow_layer]
ALL += [drawn_paths, stopping_paths, guarded_updates, sharp_attention, barrier]
