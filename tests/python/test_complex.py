"""Complex numbers, which run as pairs of reals in generated code."""

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import Program, assert_same, check, integers, normal, updated

raw = tf.raw_ops
DTYPES = [np.complex64, np.complex128]
FUNCTIONS = """
ComplexAbs Angle Sqrt Exp Expm1 Log Log1p Sin Cos Tan Sinh Cosh Tanh
Asin Acos Atan Asinh Acosh Atanh
""".split()


def z(*shape, dtype=np.complex64, seed=0):
    return normal(*shape, dtype=dtype, seed=seed)


def apply(name, x):
    return {"ComplexAbs": tf.abs, "Angle": tf.math.angle}.get(
        name, lambda x: getattr(raw, name)(x=x)
    )(x)


def grid(parts, dtype):
    """Every number whose two parts are among `parts` and their negatives."""
    signed = np.concatenate([parts, [-part for part in parts if not np.isnan(part)]])
    numbers = np.empty((len(signed), len(signed)), dtype)
    numbers.real, numbers.imag = signed[:, None], signed
    return numbers.ravel()


def agree(got, want, share, least=0):
    """For each number: NaN and infinities stand in the same parts, and the rest is close."""
    got, want = (np.stack([x.real, x.imag]).astype(np.longdouble) for x in (got, want))
    size = np.where(np.isfinite(want), np.abs(want), 0).max(axis=0, initial=least)
    with np.errstate(invalid="ignore"):
        close = np.abs(got - want) <= share * size + 1e-35
    return (close | (got == want) | (np.isnan(got) & np.isnan(want))).all(axis=0)


def both_ways(function, *operands):
    """TensorFlow's results from its vector code, and from its code for leftover elements."""
    results = []
    for copies in (8, 1):
        rows = [np.repeat(x[:, None], copies, 1) for x in operands]
        signature = [tf.TensorSpec([None, copies], x.dtype) for x in operands]

        @tf.function(input_signature=signature)
        def each_row(*rows):
            dtype = function(*rows).dtype
            return tf.map_fn(lambda row: function(*row), rows, fn_output_signature=dtype)

        results.append(each_row(*rows).numpy()[:, 0])
    return results


def differences(function, operands, share, least=0):
    program = Program(function, *operands)
    (got,) = program.model().run(program.feeds).values()
    vector, scalar = both_ways(function, *operands)
    wrong = ~(agree(got, vector, share, least) | agree(got, scalar, share, least))
    return [
        (*(x[i] for x in operands), got[i], vector[i], scalar[i]) for i in np.flatnonzero(wrong)
    ]


def edges(dtype):
    real = np.finfo(dtype)
    overflow = np.log(real.max)
    tiny, huge = real.tiny * 64, real.max / 64
    return [0, tiny, 1e-10, 0.5, 1, 2, 30, overflow + 0.2, 1e10, huge, np.inf, np.nan]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_at_the_edges_of_their_domains(name, dtype):
    share = 8 * np.finfo(dtype).eps
    least = int(name.startswith("Log"))  # TensorFlow's logarithms round |z| first.
    assert not differences(lambda x: apply(name, x), [grid(edges(dtype), dtype)], share, least)


@pytest.mark.parametrize("name", ["Sigmoid", "Rsqrt", "Reciprocal", "Sign"])
def test_quotients_whose_divisors_overflow_or_vanish(name):
    numbers = grid([0, 1, 30, 100, 800, np.inf], np.complex64)
    assert not differences(lambda x: apply(name, x), [numbers], 1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [tf.multiply, tf.truediv, tf.pow, tf.equal])
def test_arithmetic_at_the_edges(function, dtype):
    large = np.finfo(dtype).max ** 0.75
    parts = [0, 1, 2, np.inf] if function is tf.pow else [0, 1 / large, 3, large, np.inf]
    numbers = np.append(grid(parts, dtype), np.array([np.nan, complex(1, np.nan)], dtype))
    operands = [x.ravel() for x in np.meshgrid(numbers, numbers)]
    assert not differences(function, operands, 16 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_keep_their_error_bound(dtype):
    sizes = np.exp2(integers(20_000, low=-24, high=4)).astype(dtype)
    x = np.concatenate([z(20_000, dtype=dtype), z(20_000, dtype=dtype, seed=1) * sizes])
    names = [name for name in FUNCTIONS if name not in ("Expm1", "Log1p")]
    program = Program(lambda x: [apply(name, x) for name in names], x)
    results = program.model().run(program.feeds)
    for name, output in zip(names, program.outputs, strict=True):
        numpy_name = {"ComplexAbs": "abs", "Angle": "angle"}.get(name, name.replace("A", "arc"))
        exact = getattr(np, numpy_name.lower())
        assert agree(
            results[output], exact(x.astype(np.clongdouble)), 8 * np.finfo(dtype).eps
        ).all(), name


@pytest.mark.parametrize("dtype", DTYPES)
def test_movement(dtype):
    def moves(x, y, rows, start):
        return [
            [
                tf.transpose(v, [2, 0, 1]),
                tf.reshape(v, [-1])[3::2],
                v[1:, ::-1, 2:],
                v[:, start],
                tf.gather(v, rows, axis=1),
                tf.gather(v, rows, axis=2),
                tf.pad(v, [[0, 1], [2, 0], [1, 3]], constant_values=y[0, 0, 0]),
                tf.concat([v, y[..., :3]], -1),
                tf.stack([v, y], -1),
                tf.tile(v[..., :1], [2, 1, 9]),
                tf.signal.fftshift(v),
                tf.tensor_scatter_nd_update(v, [[2]], y[:1]),
                tf.tensor_scatter_nd_add(v, [[1], [1]], y[:2]),
                tf.where(tf.abs(v) > 1, v, y),
                v[:0],
            ]
            for v in (x, x + y)
        ]

    x, y = z(3, 5, 19, dtype=dtype), z(3, 5, 19, dtype=dtype, seed=1)
    check(moves, x, y, integers(7, high=5), np.int32(2), tolerance=0)


def test_casts_and_bitcasts():
    def changes(x, real):
        wide = tf.bitcast(x, tf.float64)
        return (
            [tf.cast(x, t) for t in (tf.complex128, tf.float32, tf.int32)],
            [tf.cast(real, tf.complex64), tf.bitcast(x, tf.int64), tf.bitcast(x, tf.float32)],
            tf.bitcast(wide, tf.complex64),
        )

    check(changes, 9 * z(37), normal(37), tolerance=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions(dtype):
    def totals(x, long):
        axes = (0, 1, [0, 2], 2, None)
        phases = tf.sign(x)
        return (
            [(tf.reduce_sum(x, a), tf.reduce_mean(x * x, a)) for a in axes],
            [tf.reduce_prod(phases, a) for a in (*axes[:4], [0, 1])],
            [tf.reduce_sum(long + 1), tf.reduce_prod(1 + long / 4096), tf.reduce_prod(x[:0], 0)],
        )

    check(totals, z(5, 33, 21, dtype=dtype), z(20_011, dtype=dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sizes", [(37, 50, 29), (1, 40, 33), (21, 70, 1), (9, 1, 11), (3, 0, 4)])
def test_products(sizes, dtype):
    rows, depth, columns = sizes
    weights = z(depth, columns, dtype=dtype, seed=2)

    def products(a, b):
        return [
            a @ b,
            a @ b[0],
            tf.abs(a[0] @ tf.constant(weights)),
            tf.matmul(b, a, adjoint_a=True, adjoint_b=True),
            tf.matmul(b[0], a[1], transpose_a=True, transpose_b=True),
            tf.einsum("bik,bkj->ji", a, b),
        ]

    check(products, z(2, rows, depth, dtype=dtype), z(2, depth, columns, dtype=dtype, seed=1))


def test_loops_and_branches():
    def program(start, turn, steps):
        def step(i, x, total, history, kept):
            x = tf.cond(tf.equal(i % 2, 0), lambda: x * turn, lambda: tf.math.conj(x) + 0.5j)
            history = tf.concat([history, x[None, :3]], 0)
            return i + 1, x, total + tf.reduce_sum(x), history, kept.write(i, x[:5])

        state = [
            tf.constant(0),
            start,
            start[0],
            start[None, :3],
            tf.TensorArray(tf.complex64, steps),
        ]
        shapes = [[], [None], [], [None, 3], None]
        invariants = [tf.TensorShape(shape) for shape in shapes]
        _, x, total, history, kept = tf.while_loop(lambda i, *_: i < steps, step, state, invariants)
        paths = tf.while_loop(lambda i, _: i < steps, lambda i, x: (i + 1, x * turn + 1), (0, x))
        large = tf.boolean_mask(x, tf.abs(x) > 1)
        either = tf.cond(steps > 2, lambda: large * large, lambda: x[:2])
        return x, total, history, kept.stack(), paths, tf.reduce_sum(large), either

    check(program, z(4099), np.complex64(0.6 + 0.8j), np.int32(5))


@pytest.mark.parametrize("name", ["ResourceScatterMul", "ResourceScatterDiv", "ResourceScatterSub"])
def test_updates_of_variables(name):
    def program(start, rows, updates):
        op = getattr(raw, name)
        return updated(lambda v: op(resource=v, indices=rows, updates=updates), start)

    check(program, z(6, 11), np.int32([4, 1, 4]), z(3, 11, seed=1))


def test_gradient_steps_on_a_variable():
    def train(wrap):
        weights = tf.Variable(z(12, 12))

        @wrap
        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.abs(tf.tanh(0.1 * (x @ weights)) - x) ** 2)
            weights.assign_sub(tape.gradient(loss, weights))

        for rows in (5, 9, 17):
            step(tf.constant(z(rows, 12)))
        return weights.numpy()

    assert_same(train(hr.function), train(tf.function))


def test_no_step_is_interpreted():
    def program(x):
        y = tf.gather(tf.pad(x @ tf.exp(x), [[1, 0], [0, 0]]), [3, 1, 7])
        y = tf.tensor_scatter_nd_add(y, [[0]], x[:1]) / tf.reduce_sum(x, 0)
        return tf.while_loop(lambda y: tf.abs(y[0, 0]) > 2, lambda y: [tf.sqrt(y)], [y * 1e3])

    program = Program(program, z(9, 9))
    model = program.model()
    with hr.profile() as report:
        model.run(program.feeds)
    kinds = {kernel["kind"] for kernel in report.to_dict()["kernels"]}
    assert "matmul" in kinds
    assert "extern" not in kinds


def test_a_real_weight_beside_complex_numbers():
    weights = tf.Variable(normal(33, 20))

    def features(x):
        return tf.abs(tf.signal.rfft(x)) @ weights

    ours, x = hr.function(features), tf.constant(normal(6, 64))
    for _ in range(2):
        assert_same(ours(x).numpy(), features(x).numpy())
        weights.assign_add(normal(33, 20, seed=1))
