"""Elementwise ops, casts, reductions and products."""

import inspect

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

from oracle import (
    bfloat16,
    check,
    check_error,
    check_op,
    check_op_error,
    gradients,
    integers,
    normal,
    strings,
    uniform,
)

raw = tf.raw_ops

UNARY = """
Abs Acos Acosh Asin Asinh Atan Atanh Ceil Conj Cos Cosh Erf Erfc Exp Expm1 Floor Inv Invert
IsFinite IsInf IsNan Lgamma Log Log1p Neg OnesLike PopulationCount Reciprocal Rint Round Rsqrt
Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh ZerosLike Elu LeakyRelu Relu Relu6 Selu Softplus
Softsign
""".split()
BINARY = """
Add AddV2 ApproximateEqual Atan2 BitwiseAnd BitwiseOr BitwiseXor Div DivNoNan Equal FloorDiv
FloorMod Greater GreaterEqual InvGrad LeftShift Less LessEqual Maximum Minimum Mod Mul MulNoNan
NextAfter NotEqual RealDiv ReciprocalGrad RightShift RsqrtGrad SigmoidGrad SqrtGrad
SquaredDifference Sub TanhGrad TruncateDiv TruncateMod Xdivy Xlog1py Xlogy EluGrad LeakyReluGrad
Relu6Grad ReluGrad SeluGrad SoftplusGrad SoftsignGrad
""".split()
REDUCTIONS = ["EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum"]

COMMON = [np.float32, np.int32]
RARE = [np.float64, np.float16, bfloat16, np.complex64, np.complex128, np.int8, np.int16, np.int64]
RARE += [np.uint8, np.uint16, np.uint32, np.uint64]
DTYPES = COMMON + [pytest.param(dtype, marks=pytest.mark.slow) for dtype in RARE]


def supports(name, dtype):
    """Whether TensorFlow both allows the op on `dtype` and has a CPU kernel for it."""
    code = tf.as_dtype(dtype).as_datatype_enum
    (attr,) = (a for a in op_def_registry.get(name).attr if a.name == "T")
    return code in (attr.allowed_values.list.type or [code]) and any(
        kernel.device_type == "CPU" and c.name == "T" and code in c.allowed_values.list.type
        for kernel in kernels.get_registered_kernels_for_op(name).kernel
        for c in kernel.constraint
    )


def apply_all(names, dtype, **attrs):
    """A function that gives its operands to each of the ops that takes `dtype`."""

    def apply(name, operands):
        op = getattr(raw, name)
        return op(**dict(zip(inspect.signature(op).parameters, operands, strict=False)), **attrs)

    return lambda *operands: [apply(name, operands) for name in names if supports(name, dtype)]


def sample(dtype, *shape, seed=0):
    kind = np.dtype(dtype).kind
    if kind in "iu":
        values = integers(*shape, low=-40 if kind == "i" else 0, high=41, dtype=dtype, seed=seed)
        return np.where(values == 0, 1, values).astype(dtype)
    return normal(*shape, dtype=dtype, seed=seed)


@pytest.mark.parametrize("dtype", DTYPES)
def test_unary(dtype):
    names = UNARY if np.dtype(dtype).kind not in "iu" else set(UNARY) - {"Round"}
    check(apply_all(sorted(names), dtype), sample(dtype, 37, 131))


@pytest.mark.parametrize("dtype", DTYPES)
def test_binary(dtype):
    check(apply_all(BINARY, dtype), sample(dtype, 37, 131), sample(dtype, 37, 131, seed=1))


def test_special_values():
    x = np.float32([0, -0.0, 0.5, 1, -1, 1.5, 2.5, -4, 7, 100, -100, np.inf, -np.inf, np.nan])
    check(apply_all(UNARY, np.float32), x)
    names = "DivNoNan FloorDiv FloorMod Maximum Minimum MulNoNan Pow ReluGrad Xdivy Xlogy Xlog1py"
    check(apply_all(names.split(), np.float32), *np.meshgrid(x, x))


def test_integer_edges():
    low = np.iinfo(np.int32).min
    x, y = np.meshgrid(np.int32([low, -7, 0, 7, -(low + 1)]), np.int32([-33, -2, 1, 2, 31, 32]))
    check(
        apply_all(["Div", "FloorDiv", "FloorMod", "LeftShift", "Mod", "RightShift"], np.int32), x, y
    )
    check(tf.pow, integers(50, low=-5), integers(50, seed=1))
    check(tf.round, integers(5), like=tf.identity)
    for name in ("Div", "FloorDiv", "FloorMod", "Mod"):
        check_op_error(name, x=np.int32([1, 2]), y=np.int32([1, 0]), match="division by zero")
    check_op_error("Pow", x=np.int32(2), y=np.int32(-1), match="negative powers")
    check_op("Div", x=integers(0), y=np.int32(0))


def test_broadcasting():
    shapes = [(), (1,), (5,), (4, 1), (3, 1, 5), (0, 1, 1)]
    operands = [normal(*shape) for shape in shapes]
    check(
        lambda xs: [x - y for i, x in enumerate(xs[:5]) for y in xs[i:] if i < 4 or y is x],
        operands,
    )
    check_error(tf.add, normal(2, 3), normal(4), match=r"\[2, 3\] and \[4\]")
    for name in ("Equal", "NotEqual"):
        check_op(name, x=normal(2), y=normal(3), incompatible_shape_error=False)


def test_logic_and_selection():
    flags, other = integers(6, 6, high=2, dtype=bool), integers(6, high=2, dtype=bool)
    check(lambda a, b: [a & b, a | b, ~a, tf.equal(a, b)], flags, other)
    for x, y in [(normal(6, 6), normal(6, 6, seed=1)), (strings(6, 6), strings(6, 6, seed=1))]:
        check(
            lambda conditions, x, y: [
                [raw.Select(condition=c, x=x, y=y), tf.where(c, x, y), tf.equal(x, y), x + y]
                for c in conditions
            ],
            [flags, other, np.bool_(True)],
            x,
            y,
        )
    check_op_error("Select", condition=other[:2], x=normal(3, 2), y=normal(3, 2), match="condition")


def test_other_elementwise():
    x, y = normal(70, 3), normal(70, 3, seed=1)
    check(lambda x, y: [tf.linalg.cross(x, y), tf.add_n([x, y, x]), tf.nn.l2_loss(x)], x, y)
    check_op("AccumulateNV2", inputs=[x, y], shape=x.shape)
    check_op("ClipByValue", t=x, clip_value_min=np.float32(-0.5), clip_value_max=np.abs(y))
    check(tf.pow, uniform(300, high=9), normal(300))
    check_op_error("AddN", inputs=[x, y[:1]], match="shape")


def test_complex():
    def parts(x, y):
        z = tf.complex(x, y)
        return z, tf.abs(z), tf.math.angle(z), tf.math.real(z), tf.math.imag(z), tf.exp(z) * z

    check(parts, normal(40), normal(40, seed=1))


@pytest.mark.parametrize("source", [*DTYPES, bool])
def test_cast(source):
    targets = [*COMMON, *RARE, bool]
    check(lambda x: [raw.Cast(x=x, DstT=t) for t in targets], uniform(67, high=99, dtype=source))


NARROW = [tf.int8, tf.uint8, tf.int16, tf.uint16]


@pytest.mark.parametrize("source", [np.float16, bfloat16, np.float32, np.float64, np.complex64])
def test_casts_to_narrow_integers_saturate_as_in_vector_code(source):
    # TensorFlow wraps in the elements that do not fill a vector, so there are none.
    x = np.tile([-32000, -300, -128.5, -1, -0.5, 127.5, 255.5, 300], 8).astype(source)

    def casts(x):
        return [raw.Cast(x=x, DstT=t) for t in NARROW]

    check(lambda fed: casts(fed) + casts(tf.constant(x)), x)


def test_casts_to_narrow_integers_saturate_as_in_xla():
    x = np.float32([300, -1, 32768, 7e4, -7e4, 3e9, -3e9, np.inf, -np.inf, np.nan, 5.9])

    def casts(x):
        return [tf.cast(x, t) for t in NARROW]

    compiled = tf.function(casts, jit_compile=True, autograph=False)
    check(lambda fed: casts(fed) + casts(tf.constant(x)), x, like=lambda fed: 2 * compiled(fed))


def test_clip_of_complex_numbers():
    t, low, high = (normal(9, dtype=np.complex64, seed=seed) for seed in range(3))
    check_op("ClipByValue", t=t, clip_value_min=low, clip_value_max=high)
    check_op("ClipByValue", t=t, clip_value_min=low[0], clip_value_max=high[0])


def test_approximate_equality_includes_its_tolerance():
    def near(x):
        return [raw.ApproximateEqual(x=x, y=tf.ones_like(x), tolerance=t) for t in (0.0, 0.5)]

    check(near, np.float32([0.25, 0.5, 1, 1.5, 1.75, np.nan, np.inf]))


def test_cast_that_truncates():
    def casts(x):
        return [raw.Cast(x=x, DstT=t, Truncate=True) for t in (tf.float32, tf.half, tf.bfloat16)]

    check(lambda x, y: casts(x) + casts(y), normal(99), normal(99, dtype=float), tolerance=0)


def test_bitcast():
    targets = (tf.int8, tf.uint16, tf.int32, tf.int64, tf.complex64)
    check(lambda x: [tf.bitcast(x, t) for t in targets], normal(5, 2), tolerance=0)
    check_op_error("Bitcast", input=normal(3), type=tf.int64, match="last axis of 2")


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions(dtype):
    names = set(REDUCTIONS) - ({"EuclideanNorm"} if np.dtype(dtype).itemsize < 4 else set())

    def reductions(x):
        kept = apply_all(sorted(names), dtype, keep_dims=True)
        return [apply_all(sorted(names), dtype)(x, axes) for axes in (-1, [0, 2])], kept(x, 1)

    check(reductions, sample(dtype, 2, 5, 3))


def test_large_reductions():
    axes = [None, 0, 1, 2, [0, 2], [0, 1]]
    x = uniform(37, 130, 67)
    check(lambda x: [[tf.reduce_mean(x, a), tf.reduce_max(x, a)] for a in axes], x)
    check(lambda x: [[tf.reduce_all(x > 0.01, a), tf.reduce_any(x > 0.99, a)] for a in (0, 2)], x)


def test_reduction_edges():
    for dtype in COMMON:
        check(lambda x: apply_all(REDUCTIONS, x.dtype)(x, 1), np.zeros((2, 0), dtype))
    check(lambda x: apply_all(["Max", "Min", "Sum"], x.dtype)(x, 0), np.float32([1, np.nan, 3]))
    check(tf.reduce_mean, np.int32([2**31 - 1, 2**31 - 2]))
    check(tf.reduce_sum, normal(2, 3), integers(0))
    check(tf.reduce_sum, normal(2, 3), np.int64(-1))
    check_error(tf.reduce_sum, normal(2, 3), np.int32([1, -1]), match="twice")
    check_error(tf.reduce_sum, normal(2, 3), np.int32(2), match="out of range")


def test_arg_reductions():
    def both(x):
        return [[tf.argmax(x, a), tf.argmin(x, a, tf.int32)] for a in range(x.shape.rank)]

    nan, inf = np.nan, np.inf
    check(both, integers(33, 270, high=50, dtype=np.float32))
    check(both, np.float32([[nan, 1, 2], [nan, nan, nan], [3, nan, -inf], [nan, -inf, -inf]]))
    check(
        lambda x, y: both(x) + both(y), integers(9, dtype=np.int64), integers(9, high=2, dtype=bool)
    )
    check_error(tf.argmax, normal(0, 2), match="empty")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8, np.complex64])
def test_running_totals(dtype):
    scans = [tf.cumsum, tf.math.cumprod]
    scans += [tf.math.cumulative_logsumexp] if np.dtype(dtype).kind == "f" else []
    options = [(0, False, False), (1, True, False), (-1, False, True), (1, True, True)]
    check(lambda x: [f(x, *o) for f in scans for o in options], sample(dtype, 3, 9, 70))
    check(tf.cumsum, np.zeros((0, 2), dtype))


@pytest.mark.parametrize(
    ("m", "k", "n"), [(67, 130, 49), (1, 70, 33), (35, 20, 1), (4, 1, 5), (3, 0, 2)]
)
def test_matmul(m, k, n):
    weights, left_weights = normal(k, n, seed=2), normal(m, k, seed=2)

    def products(a, b, at, bt):
        transposed = [
            tf.matmul(at, b, True),
            tf.matmul(a, bt, False, True),
            tf.matmul(at, bt, True, True),
        ]
        return a @ b, a @ weights, left_weights @ b, transposed

    check(products, normal(m, k), normal(k, n, seed=1), normal(k, m), normal(n, k, seed=1))


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.int32, np.int64, np.complex64])
def test_matmul_dtypes(dtype):
    a, b = sample(dtype, 2, 5, 7), sample(dtype, 2, 5, 7, seed=1)
    check(lambda a, b: [tf.matmul(a, b, adjoint_a=True), tf.matmul(a, b, adjoint_b=True)], a, b)


def test_batch_matmul():
    pairs = [
        ((3, 2), (3, 2)),
        ((4,), ()),
        ((), (4,)),
        ((3, 1), (1, 2)),
        ((2, 3), (3,)),
        ((0,), (1,)),
    ]
    operands = [[normal(*a, 9, 17), normal(*b, 17, 18)] for a, b in pairs]
    check(lambda operands: [raw.BatchMatMulV2(x=a, y=b) for a, b in operands], operands)
    check_op("BatchMatMul", x=normal(2, 4, 3), y=normal(2, 4, 5), adj_x=True)
    small = integers(2, 3, 3, high=127, dtype=np.int8)
    check_op("BatchMatMulV3", x=small, y=small, Tout=tf.int32)
    check_op("SparseMatMul", a=normal(3, 4), b=normal(3, 5), transpose_a=True)
    check_error(tf.matmul, normal(2, 3), normal(4, 5), match=r"\[2, 3\] and \[4, 5\]")
    check_op_error("MatMul", a=normal(2, 1), b=normal(4, 5), match="do not fit")
    check_op_error("BatchMatMulV2", x=normal(2, 1, 1), y=normal(3, 1, 1), match="do not fit")


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("abc,cde->abde", [(2, 33, 40), (40, 4, 10)]),
        ("aecd,abcd->acbe", [(2, 33, 4, 10), (2, 35, 4, 10)]),
        ("acbe,aecd->abcd", [(2, 4, 35, 33), (2, 33, 4, 10)]),
        ("abcd,cde->abe", [(2, 33, 4, 10), (4, 10, 40)]),
        ("...ij,...jk->...ki", [(3, 1, 4, 5), (2, 5, 6)]),
        ("i...,i->...", [(3, 4, 5), (3,)]),
        ("ij,ij->", [(3, 4), (3, 4)]),
        ("i,j->ji", [(3,), (4,)]),
        ("ijx,jky->ik", [(3, 4, 2), (4, 5, 6)]),
        ("iij,jk->ik", [(3, 3, 4), (4, 1)]),
        ("iji->j", [(3, 4, 3)]),
        ("ij->jii", [(3, 4)]),
        ("ij,jk->ik", [(3, 0), (0, 2)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    check_op("Einsum", inputs=operands, equation=equation)


def test_einsum_gradient_and_errors():
    def attention(q, k):
        return gradients(tf.einsum("aecd,abcd->acbe", q, k), q, k)

    check(attention, normal(2, 9, 3, 8), normal(2, 7, 3, 8))
    check_op_error("Einsum", inputs=[normal(2, 3), normal(4)], equation="ij,j->i", match="not fit")
    check_op_error("Einsum", inputs=[normal(2, 3)], equation="...i->i", match="too few axes")
