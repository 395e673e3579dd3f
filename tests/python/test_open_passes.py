"""The passes that tile and overlap keep extents open, so a few plans serve every size."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import assert_same, normal


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Compares a program with TensorFlow on inputs of some shapes.

    Gives, for each plan that was built, the graph after each pass that changed it.
    """

    def compare(program, signature, shapes, tolerance=1e-3):
        specs = [tf.TensorSpec(signature)]
        ours, theirs = (
            wrap(program, specs, autograph=False) for wrap in (hr.function, tf.function)
        )
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        monkeypatch.setenv("HEADRACE_DUMP", str(folder))
        for shape in shapes:
            x = normal(*shape)
            for got, want in zip(*(tf.nest.flatten(f(x)) for f in (ours, theirs)), strict=True):
                assert_same(got.numpy(), want.numpy(), tolerance, str(shape))
        plans = {}
        for path in sorted(folder.glob("stage*.txt")):
            stage, _, name, *_ = path.name.split(".")
            plans.setdefault(stage, {}).setdefault(name, path.read_text())
        return [passes for passes in plans.values() if "plan" in passes]

    return compare


@pytest.fixture
def two_threads():
    hr.set_threads(2)
    if hr.threads() < 2:
        pytest.skip("there is only one core")
    yield
    hr.set_threads(None)


def weights(*shape):
    return normal(*shape, seed=1) / np.float32(np.sqrt(np.prod(shape[:-1])))


def uses_winograd(plan):
    return any(f"float32[{points}, " in plan["expand_convolutions"] for points in (16, 36))


def two_layers(x, padding="SAME"):
    y = tf.nn.relu(tf.nn.conv2d(x, weights(3, 3, 32, 48), 1, padding))
    return tf.nn.conv2d(y, weights(3, 3, 48, 32), 1, padding)


@pytest.mark.parametrize("side, batches", [(7, [2, 5, 40, 401, 350]), (28, [2, 3, 21, 30, 47])])
def test_winograd_takes_an_open_batch(run, side, batches):
    plans = run(two_layers, [None, side, side, 32], [(n, side, side, 32) for n in batches])
    assert len(plans) == 2
    assert all(map(uses_winograd, plans))
    assert "= tiled" in plans[-1]["expand_convolutions"]


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_winograd_takes_open_images(run, padding):
    sizes = [(2, 17, 30), (3, 8, 12), (5, 21, 6), (2, 131, 90), (3, 64, 129), (2, 1500, 7)]
    plans = run(lambda x: two_layers(x, padding), [None, None, None, 32], [(*s, 32) for s in sizes])
    assert len(plans) == 2
    assert all(map(uses_winograd, plans))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("side", [13, None])
def test_winograd_takes_the_gradients_of_an_open_batch(run, padding, side):
    def step(x):
        taps = tf.constant(weights(3, 3, 32, 64))
        return tf.gradients(tf.square(tf.nn.conv2d(x, taps, 1, padding)), [x, taps])

    shapes = [(n, side or 12 + n % 3, side or 15 + n % 4, 32) for n in (3, 7, 150, 181, 203)]
    plans = run(step, [None, side, side, 32], shapes)
    assert len(plans) <= 3
    assert all("float32[1, 9, 36]" in plan["expand_convolutions"] for plan in plans)


@pytest.mark.usefixtures("two_threads")
def test_layers_are_tiled_through_an_open_batch(run):
    def block(x):
        y = tf.nn.relu6(tf.nn.conv2d(x, weights(1, 1, 8, 96), 1, "SAME"))
        y = tf.nn.relu6(tf.nn.depthwise_conv2d(y, weights(3, 3, 96, 1), [1] * 4, "SAME"))
        return x + tf.nn.conv2d(y, weights(1, 1, 96, 8), 1, "SAME")

    plans = run(block, [None, 56, 56, 8], [(n, 56, 56, 8) for n in (6, 7, 11, 16, 9)])
    assert len(plans) == 1
    assert "tile_layers" in plans[0]


@pytest.mark.parametrize("steps", [5, 300])
def test_loops_are_tiled_over_any_number_of_paths(run, steps):
    def simulate(x):
        def step(i, level, total):
            noise = tf.random.stateless_normal(tf.shape(level), tf.stack([7, i]))
            level = level * 0.9 + noise
            return i + 1, level, total * 0.5 + tf.reduce_mean(level * level)

        return tf.while_loop(lambda i, *_: i < steps, step, (0, x, 0.0))[1:]

    paths = [1025, 5000, 1537, 3071, 20_001, 1024, 4096]
    plans = run(simulate, [None], [(n,) for n in paths])
    assert len(plans) == 2
    assert all("tile_loops" in plan for plan in plans)
    # No tile draws the numbers of all the paths.
    assert f"eltwise [{paths[0]}]" not in plans[0]["plan"]


def test_a_loop_over_a_found_number_of_paths_stays_in_its_stage(run):
    def simulate(x):
        step = lambda i, level: (i + 1, tf.tanh(level + 0.1))
        return tf.while_loop(lambda i, _: i < 4, step, (0, tf.boolean_mask(x, x > 0)))[1]

    assert len(run(simulate, [None], [(5000,), (300,), (7001,)])) == 1


@pytest.mark.usefixtures("two_threads")
def test_loops_overlap_while_an_open_batch_is_small(run):
    def layer(x):
        def step(i, state, rows):
            state = tf.tanh(x[i] @ weights(160, 160) + state @ weights(160, 160).T)
            return i + 1, state, rows.write(i, state)

        start = (0, tf.zeros_like(x[0]), tf.TensorArray(tf.float32, 40))
        return tf.while_loop(lambda i, *_: i < 40, step, start)[2].stack()

    shapes = [(40, n, 160) for n in (2, 3, 4, 100, 90)]
    plans = run(lambda x: layer(layer(x)), [40, None, 160], shapes)
    assert ["overlap_loops" in plan for plan in plans] == [True, False]
