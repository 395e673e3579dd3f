"""Loops repeat no work, update in place and run in tiles, as their plans show."""

import re

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import assert_same, integers, normal

SEED = np.array([1, 2], np.int32)
ERRORS = (hr.Error, tf.errors.InvalidArgumentError)


@pytest.fixture
def plan_of(tmp_path, monkeypatch):
    """Compares a function with TensorFlow on each tuple of arguments, and gives its first plan."""

    def compare(function, *calls, tolerance=1e-5, make=None):
        monkeypatch.setenv("HEADRACE_DUMP", str(tmp_path))
        ours, theirs = (wrap(make() if make else function) for wrap in (hr.function, tf.function))
        for call in calls:
            arguments = [tf.constant(x) for x in call]
            results = (tf.nest.flatten(f(*arguments)) for f in (ours, theirs))
            for got, want in zip(*results, strict=True):
                assert_same(got.numpy(), want.numpy(), tolerance)
        return min(tmp_path.glob("*.plan.txt")).read_text()

    return compare


def repeated_steps(plan):
    """The steps that lie within a loop or a tile."""
    return [line.strip() for line in plan.splitlines() if line.startswith(" ")]


def elements(step):
    """How many elements a kernel or a copy writes. An update is not counted."""
    if match := re.match(r"copy (\d+)", step):
        return int(match[1])
    match = re.match(r"(?:eltwise|concat|extern|matmul) \[([\d, ]+)\]", step)
    return int(np.prod([int(n) for n in match[1].split(",")])) if match else 0


def largest_repeated(plan):
    return max(map(elements, repeated_steps(plan)))


def is_tiled(plan):
    return re.search(r"^ *loop .* tasks=", plan, re.MULTILINE) is not None


# Draws that are made before a loop.

PATHS, DAYS = 4096, 40


def draw(seed, *shape):
    return tf.random.stateless_normal(shape, seed, dtype=tf.float64)


def mirrored(half, axis):
    mean = tf.zeros(half.shape[-1:], tf.float64) + 0.5
    return tf.concat([mean + half, mean - half], axis)


TABLES = {
    "mirrored paths": lambda s: tf.transpose(mirrored(draw(s, PATHS // 2, DAYS), 0)),
    "mirrored rows": lambda s: mirrored(draw(s, DAYS, PATHS // 2), 1),
    "mirrored days": lambda s: mirrored(draw(s, DAYS // 2, PATHS), 0),
    "unequal parts": lambda s: tf.concat([draw(s, DAYS, 96) * 2, draw(s + 1, DAYS, 4000) + 1], 1),
    "many parts": lambda s: tf.concat([draw(s, DAYS, PATHS // 8) * k for k in range(1, 9)], 1),
    "transposed": lambda s: tf.transpose(tf.exp(draw(s, PATHS, DAYS))),
    "plain": lambda s: draw(s, DAYS, PATHS) * 0.1,
    "reversed": lambda s: (lambda z: z + z[::-1, ::-1])(draw(s, DAYS, PATHS)),
    "fixed seed": lambda s: tf.transpose(mirrored(draw([3, 4], PATHS // 2, DAYS), 0)),
    "summed": lambda s: tf.cumsum(draw([3, 4], DAYS, PATHS)),
    "scanned": lambda s: tf.scan(lambda a, b: a * 0.5 + b, draw([3, 4], DAYS, PATHS)),
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("mixes", [False, True])
def test_no_step_or_tile_makes_a_whole_table(plan_of, table, mixes):
    def simulate(seed):
        draws = TABLES[table](seed)
        level = tf.zeros([PATHS], tf.float64) + tf.cast(seed[0], tf.float64)
        for day in tf.range(DAYS):
            level = level * 0.9 + draws[day]
            if mixes:
                level -= tf.reduce_mean(level)
        return level

    plan = plan_of(simulate, [SEED], tolerance=1e-9)
    assert largest_repeated(plan) <= PATHS * DAYS // 8
    assert mixes or is_tiled(plan)


@pytest.mark.parametrize("table", ["mirrored paths", "mirrored rows", "transposed", "plain"])
def test_a_table_of_draws_is_never_stored(plan_of, table):
    def simulate(seed):
        draws, level = TABLES[table](seed), tf.zeros([PATHS], tf.float64)
        for day in tf.range(DAYS):
            level = level * 0.9 + draws[day]
        return level

    plan = plan_of(simulate, [SEED], tolerance=1e-9)
    assert max(elements(step.strip()) for step in plan.splitlines()) <= PATHS * DAYS // 8


def test_rows_that_are_read_again_are_drawn_once(plan_of):
    def simulate(seed):
        draws, level = draw(seed, DAYS, PATHS), tf.zeros([PATHS], tf.float64)
        for day in tf.range(10 * DAYS):
            level += draws[day % DAYS] - tf.reduce_mean(level)
        return level

    assert f"\neltwise [{DAYS}, {PATHS}]" in plan_of(simulate, [SEED], tolerance=1e-9)


@pytest.mark.parametrize("paths", [4096, 2062])
def test_antithetic_draws_within_a_step_are_tiled_with_their_twins(plan_of, paths):
    def simulate(seed):
        level, total = tf.zeros([paths], tf.float64), tf.constant(0, tf.float64)
        for day in tf.range(7):
            level += mirrored(draw(seed + day, paths // 2), 0)
            total += tf.reduce_sum(level * level)
        return level, total

    plan = plan_of(simulate, [SEED], tolerance=1e-9)
    assert is_tiled(plan)
    assert largest_repeated(plan) < paths // 2


def test_tiles_do_not_each_build_a_large_table(plan_of):
    def simulate(table, at):
        level = tf.zeros([PATHS])
        for day in tf.range(5):
            scaled = tf.concat([table[:7], tf.sin(table * tf.cast(day, tf.float32))], 0)
            level += tf.gather(scaled, at)
        return level

    assert not is_tiled(plan_of(simulate, [normal(3000), integers(PATHS, high=3000)]))


# Updates.

SIZE = 5000


def under_if(buffer, x, i):
    if x[i] > 0:
        buffer = tf.tensor_scatter_nd_add(buffer, [[i]], [1.0])
    return buffer


def in_both_arms(buffer, x, i):
    if x[i] > 0:
        buffer = tf.tensor_scatter_nd_add(buffer, [[i]], [buffer[i + 1] + 1])
    else:
        buffer = tf.tensor_scatter_nd_update(buffer, [[i + 1]], [x[i]])
    return buffer


def in_a_large_arm(buffer, x, i):
    if x[i] > 0:
        buffer = tf.tensor_scatter_nd_add(buffer, [[i]], [tf.sort(x)[i]])
    return buffer


def in_nested_arms(buffer, x, i):
    if x[i] > -1:
        buffer = in_a_large_arm(buffer, -x, i)
        buffer = under_if(buffer, x, i + 1)
    return buffer


def with_a_read_between(buffer, x, i):
    buffer = in_a_large_arm(buffer, x, i)
    return in_a_large_arm(buffer, x + buffer[i], i + 1)


def in_an_inner_loop(buffer, x, i):
    if x[i] > 0:
        for j in tf.range(i % 3):
            buffer = tf.tensor_scatter_nd_add(buffer, [[j]], [x[j]])
    return buffer


def swap(buffer, x, i):
    first, second = buffer[i], buffer[i + 1]
    if first > second:
        buffer = tf.tensor_scatter_nd_update(buffer, [[i]], [second])
        buffer = tf.tensor_scatter_nd_update(buffer, [[i + 1]], [first])
    return buffer


def by_case(buffer, x, i):
    add = lambda amount: lambda: tf.tensor_scatter_nd_add(buffer, [[i]], [amount])
    return tf.switch_case(i % 5 - 1, [add(1.0), lambda: buffer, add(x[i])])


UPDATES = [under_if, in_both_arms, in_a_large_arm, in_nested_arms, with_a_read_between]
UPDATES += [in_an_inner_loop, swap, by_case]


@pytest.mark.parametrize("update", UPDATES)
def test_an_update_under_a_branch_stays_in_place(plan_of, update):
    def run(buffer, x):
        for i in tf.range(30):
            buffer = update(buffer, x, i)
        return buffer

    assert largest_repeated(plan_of(run, [normal(SIZE), normal(40)])) < SIZE


def test_updates_around_a_break_stay_in_place(plan_of):
    def run(buffer, x):
        rows = tf.TensorArray(tf.float32, SIZE, element_shape=[2])
        for i in tf.range(40):
            buffer = tf.tensor_scatter_nd_add(buffer, [[i]], [1.0])
            if x[i] > 1.5:
                rows = rows.write(0, tf.sort(x)[:2])
                break
            if x[i] < 0:
                continue
            rows = rows.write(i, x[:2] + buffer[i])
            buffer = tf.tensor_scatter_nd_add(buffer, [[i + 2]], [tf.sort(x)[i]])
        return buffer, rows.stack()

    calls = [[normal(SIZE), normal(40) * scale] for scale in np.float32([0.1, 1, 9])]
    assert largest_repeated(plan_of(run, *calls)) < SIZE


def test_a_variable_is_updated_in_place_under_a_small_branch(plan_of):
    def make():
        counts = tf.Variable(tf.zeros(SIZE))

        def count(i):
            if i < SIZE:
                counts.scatter_nd_add([[i]], [1.0])
            return counts[3]

        return count

    plan = plan_of(None, *([np.int32(i)] for i in (3, SIZE + 5, 3, 4)), make=make)
    assert max(elements(step.strip()) for step in plan.splitlines()) < SIZE


def test_variables_are_not_copied_for_a_large_branch(plan_of):
    def make():
        table, weights, pending = (tf.Variable(normal(SIZE, 64, seed=n)) for n in range(3))

        def train(step, rows):
            pending.assign_add(weights * 0.5)
            if step % 2 == 0:
                weights.assign_sub(0.1 * pending)
                pending.assign(tf.zeros_like(pending))
            if step > 1:
                table.scatter_add(tf.IndexedSlices(rows, tf.range(40) * step))
            return table[:9], weights[0], pending[0]

        return train

    plan = plan_of(None, *([np.int32(step), normal(40, 64)] for step in range(4)), make=make)
    assert f"copy {SIZE * 64}" not in plan


def test_an_error_after_a_branch_leaves_its_variable_as_it_was():
    weights = tf.Variable(tf.ones(SIZE))

    @hr.function
    def step(i):
        if i > 0:
            weights.assign(tf.sin(weights))
        return weights[i]

    with pytest.raises(ERRORS):
        step(tf.constant(SIZE))
    assert np.all(weights.numpy() == 1)


def test_the_old_tensor_outlives_an_update_under_a_branch(plan_of):
    def run(buffer, x):
        total = tf.zeros_like(buffer)
        for i in tf.range(30):
            updated = in_a_large_arm(buffer, x, i)
            total += updated[::-1] - 2 * buffer
            buffer = updated
        return buffer, total

    plan_of(run, [normal(50), normal(40)])


def test_a_check_in_a_small_arm_fails_only_if_the_arm_is_taken():
    @hr.function
    def pick(x, i, wanted):
        return x[i] if wanted else -1.0

    x = tf.range(5.0)
    assert pick(x, tf.constant(9), tf.constant(False)) == -1
    assert pick(x, tf.constant(2), tf.constant(True)) == 2
    with pytest.raises(ERRORS, match="9"):
        pick(x, tf.constant(9), tf.constant(True))


# Constants.

W, A, B = (normal(200, 200, seed=seed) / np.float32(14) for seed in range(3))
CONSTANTS = {
    "product": lambda: W + tf.matmul(A, B),
    "low rank": lambda: W + 2 * tf.matmul(A[:, :4], B[:4]),
    "cholesky": lambda: tf.linalg.cholesky(tf.matmul(W, W, transpose_b=True) + tf.eye(200)),
    "inverse": lambda: tf.linalg.inv(tf.eye(200) * 9 + 0.01),
    "decomposition": lambda: tf.matmul(*tf.linalg.qr(tf.matmul(A, B))),
    "convolution": lambda: tf.reshape(
        tf.nn.conv2d(W.reshape(1, 20, 20, 100), B.reshape(2, 2, 100, 100), 1, "SAME"), [200, 200]
    ),
}


@pytest.mark.parametrize("constant", CONSTANTS)
def test_work_on_constants_is_done_once(plan_of, constant):
    plan = plan_of(lambda x: x @ CONSTANTS[constant](), [normal(3, 200)], tolerance=1e-4)
    assert [step.split()[0] for step in plan.splitlines()[1:]] == ["matmul"]


def test_a_constant_product_is_folded_in_a_loop_of_open_size():
    def run(x):
        for _ in tf.range(3):
            x = tf.tanh(x @ CONSTANTS["cholesky"]())
        return x[x[:, 0] > 0] @ CONSTANTS["product"]()

    ours, theirs = (wrap(run, [tf.TensorSpec([None, 200])]) for wrap in (hr.function, tf.function))
    for rows in 5, 9, 1:
        assert_same(ours(normal(rows, 200)).numpy(), theirs(normal(rows, 200)).numpy(), 1e-4)


# Transposed convolutions.


@pytest.mark.parametrize("stride, window", [(16, 32), (9, 13), (7, 3), (5, 16)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_a_transposed_convolution_has_few_products(plan_of, stride, window, padding):
    side = 3 * stride - 1 if padding == "SAME" else 2 * stride + window + 1
    transpose = lambda x, w: tf.nn.conv2d_transpose(x, w, [2, side, side, 3], stride, padding)
    x = normal(2, 3, 3, 4)
    x[0, 1, 1, 0] = np.inf  # A tap of zero that filled up a phase would turn this into NaN.
    plan = plan_of(transpose, [x, normal(window, window, 3, 4)])
    assert plan.count("matmul") <= 9


def test_a_strided_depthwise_gradient_has_few_kernels(plan_of):
    def gradient(dy, w):
        strides = [1, 6, 6, 1]
        return tf.nn.depthwise_conv2d_backprop_input([2, 23, 24, 3], w, dy, strides, "SAME")

    assert len(plan_of(gradient, [normal(2, 4, 4, 6), normal(8, 11, 3, 2)]).splitlines()) < 36


@pytest.mark.parametrize("stride, window", [(4, 6), (5, 2)])
def test_a_transposed_convolution_takes_open_sizes(stride, window):
    def gradient(x, w):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.square(tf.nn.conv2d(x, w, stride, "SAME")))
        return tape.gradient(loss, x)

    w = normal(window, window, 2, 3)
    specs = [tf.TensorSpec([None, None, None, 2]), tf.TensorSpec(w.shape)]
    ours, theirs = (wrap(gradient, specs) for wrap in (hr.function, tf.function))
    for x in normal(2, 13, 16, 2), normal(3, 18, 3, 2):
        assert_same(ours(x, w).numpy(), theirs(x, w).numpy(), 1e-5)


# Tiles.


def walk(table, at, steps):
    total = tf.zeros(at.shape)
    for _ in tf.range(steps):
        at = tf.gather(table, at)
        total += tf.cast(at, tf.float32)
    return at, total


@pytest.mark.parametrize("paths", [4096, 1031])
def test_table_lookups_are_tiled(plan_of, paths):
    calls = [[integers(50, high=50), integers(paths, high=50), np.int32(n)] for n in (0, 9)]
    assert is_tiled(plan_of(walk, *calls))


def test_a_tiled_loop_raises_the_first_error():
    table = np.arange(1, 51, dtype=np.int32)
    at = np.zeros(4096, np.int32)
    at[[5, 3000]] = 45, 48
    with pytest.raises(ERRORS, match=r"indices\[3000\] = 50 is not in \[0, 50\)"):
        hr.function(walk)(tf.constant(table), tf.constant(at), tf.constant(20))


@pytest.mark.parametrize("steps", [20, 600])
def test_assertions_are_tiled_beside_totals(plan_of, steps):
    def run(x, limit, steps):
        total = 0.0
        for _ in tf.range(steps):
            x += 1
            tf.debugging.assert_less(x, limit, "too far")
            total += tf.reduce_max(x)
        return x, total

    x = integers(2051, dtype=np.float32)
    assert is_tiled(plan_of(run, [x, np.float32(999), np.int32(steps)]))
    with pytest.raises(ERRORS, match="too far"):
        hr.function(run)(tf.constant(x), tf.constant(steps - 3.0), tf.constant(steps))


def while_any(x, limit):
    steps, y = 0, x
    while tf.reduce_any(x % 50 < 49) and steps < limit:
        # A position that has stopped asking for steps still changes, and may ask again.
        x = tf.where(x % 50 < 49, x + 1, x + tf.cast(steps == 20, tf.int32))
        y += steps
        steps += 1
    return steps, x, y


def until_all(x, limit):
    y = x
    for step in tf.range(limit):
        x = tf.minimum(x + 1, 49)
        y += step
        if tf.reduce_all(x == 49):
            break
    return x, y


def until_any(x, limit):
    for _ in tf.range(limit):
        x += 1
        if tf.reduce_any(x == 60):
            break
    return x


@pytest.mark.parametrize("loop", [while_any, until_all, until_any])
@pytest.mark.parametrize("paths", [4096, 1031])
def test_an_exit_is_taken_at_the_same_step(plan_of, loop, paths):
    sorted_starts = np.sort(integers(paths, high=50))
    starts = sorted_starts, sorted_starts[::-1], np.full(paths, 49, np.int32)
    calls = [[x, np.int32(limit)] for x in starts for limit in (0, 1, 30, 500)]
    assert is_tiled(plan_of(loop, *calls)) == (loop is not until_any)


def test_a_branch_that_all_positions_take_is_tiled(plan_of):
    def run(x, rates):
        y, taken = x, 0
        for i in tf.range(9):
            if rates[i] > 0:
                x, y, taken = tf.tanh(x + y * rates[i]), x, taken + 1
        return x, y, taken

    assert is_tiled(plan_of(run, [normal(2051), normal(9)]))


@pytest.mark.parametrize("paths", [256, 300, 501])
def test_a_few_hundred_paths_are_tiled(plan_of, paths):
    def simulate(seed):
        level = tf.ones([paths], tf.float64)
        for day in tf.range(200):
            level *= tf.exp(0.01 * draw(seed + day, paths))
        return level

    assert is_tiled(plan_of(simulate, [SEED], tolerance=1e-9))


# An exit on any total, from a loop whose state is too large for the cache.

MANY = 600_011


def at_barrier(x, barrier, limit):
    total, steps = tf.zeros_like(x), 0
    for _ in tf.range(limit):
        x += 1
        if tf.reduce_any(x > barrier):
            break
        total += x
        steps += 1
    return x, total, steps


def on_average(x, barrier, limit):
    total = x
    while tf.reduce_min(x) + tf.reduce_max(x) < 2 * barrier and limit > 0:
        x, total, limit = x + 1, total + x, limit - 1
    return x, total, limit


@pytest.mark.parametrize("loop", [at_barrier, on_average])
def test_a_loop_that_a_total_may_end_is_tiled(plan_of, loop):
    x = np.zeros(MANY, np.int32)
    x[-5] = 4
    ends = [(0, 9), (9, 0), *((barrier, 99) for barrier in range(34, 46)), (300, 999)]
    ends += [(999, limit) for limit in (32, 33, 36, 37, 70)]
    assert is_tiled(plan_of(loop, *([x, *np.int32(end)] for end in ends), tolerance=0))


def test_a_check_fails_only_if_the_loop_reaches_it(plan_of):
    def run(x, barrier, table):
        total = x
        for i in tf.range(999):
            x, total = x + table[i], total + x
            if tf.reduce_any(x > barrier):
                break
        return total

    x, table = np.zeros(MANY, np.int32), np.ones(42, np.int32)
    assert is_tiled(plan_of(run, *([x, np.int32(barrier), table] for barrier in (39, 40, 41))))
    with pytest.raises(ERRORS, match="42"):
        hr.function(run)(tf.constant(x), tf.constant(42), tf.constant(table))
