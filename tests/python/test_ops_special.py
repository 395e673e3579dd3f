"""Special functions, quantisation and the fused recurrent cells."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import TF_VERSION, check, check_op, check_op_error, integers, normal, uniform

raw = tf.raw_ops
FLOATS = [np.float32, np.float64]
EDGES = [0, 1, -1, -2, 0.5, 2, 1e-6, np.nan]


def spread(dtype, low, high):
    return np.concatenate([uniform(701, low=low, high=high), EDGES]).astype(dtype)


def loose(dtype):
    return 1e-4 if dtype == np.float32 else 1e-9


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("names", "low", "high"),
    [
        ("BesselI0 BesselI1 BesselI0e BesselI1e BesselJ0 BesselJ1 Dawsn", -40, 40),
        ("BesselK0 BesselK1 BesselK0e BesselK1e BesselY0 Spence Expint", 0, 60),
        ("FresnelCos FresnelSin Spence Expint", -6, 12),
        ("Ndtri Erfinv", -1.1, 1.1),
    ],
)
def test_functions_of_one_argument(names, low, high, dtype):
    check(
        lambda x: [getattr(raw, name)(x=x) for name in names.split()],
        spread(dtype, low, high),
        tolerance=loose(dtype),
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_normal_quantile_in_its_far_tail(dtype):
    check_op("Ndtri", x=np.logspace(-36, -1, 200).astype(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_digamma(dtype):
    x = spread(dtype, -6, 12)
    # At the pole, TensorFlow gives NaN up to 2.21 and then an infinity.
    check_op("Digamma", x=x if TF_VERSION < (2, 22) else x[x != 0], tolerance=loose(dtype))


def test_bessel_y1():
    # Outside its domain, TensorFlow's float32 version disagrees with its float64 one.
    check_op("BesselY1", x=spread(np.float64, 0, 60), tolerance=1e-9)
    check_op("BesselY1", x=uniform(100, low=0.1, high=60), tolerance=1e-4)


def test_half_precision_and_empty():
    x = uniform(9, low=0.5, high=4, dtype=np.float16)
    check(
        lambda x, e: [tf.math.digamma(x), tf.math.bessel_i0e(x), tf.math.zeta(e, e)],
        x,
        normal(0, 2),
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_incomplete_gamma(dtype):
    a = np.concatenate([uniform(30, low=0.05, high=30), [0, -1, 1, 2, 3, np.nan]]).astype(dtype)
    x = np.concatenate([uniform(40, high=40), [0, -1, 1, 1e-3, np.nan]]).astype(dtype)
    check(
        lambda a, x: [
            raw.Igamma(a=a, x=x),
            raw.Igammac(a=a, x=x),
            raw.IgammaGradA(a=a, x=x),
            raw.RandomGammaGrad(alpha=a, sample=x + a / 2),
        ],
        a[:, None],
        x,
        tolerance=max(loose(dtype), 1e-7),
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_zeta_polygamma_and_betainc(dtype):
    order = np.array([0, 1, 2, 3, 6, 2.5, -1], dtype)[:, None]
    x = np.array([0.1, 0.7, 1, 2.5, 11, 300, 0, -1, -2.3], dtype)
    check(
        lambda n, x: [tf.math.zeta(n, x), tf.math.polygamma(n, x)], order, x, tolerance=loose(dtype)
    )
    a, b = (uniform(309, low=-0.5, high=20, dtype=dtype, seed=seed) for seed in (1, 2))
    x = np.concatenate([uniform(301), EDGES]).astype(dtype)
    check(
        lambda a, b, x: [tf.math.betainc(a, b, x), tf.math.betainc(a[1], b, x[0])],
        a,
        b,
        x,
        tolerance=loose(dtype),
    )


@pytest.mark.parametrize(("bits", "narrow"), [(8, False), (4, True), (16, False)])
def test_fake_quantisation(bits, narrow):
    def all_forms(x, gradient, low, high):
        options = {"num_bits": bits, "narrow_range": narrow}
        results = [
            raw.FakeQuantWithMinMaxArgs(inputs=x, min=-1.3, max=2.0, **options),
            raw.FakeQuantWithMinMaxArgsGradient(gradients=gradient, inputs=x, max=1.0, **options),
        ]
        for name, part in [("Vars", 0), ("Vars", 2), ("VarsPerChannel", slice(None))]:
            given = {"inputs": x, "min": low[part], "max": high[part], **options}
            results.append(getattr(raw, f"FakeQuantWithMinMax{name}")(**given))
            results.append(
                getattr(raw, f"FakeQuantWithMinMax{name}Gradient")(gradients=gradient, **given)
            )
        return results

    low, high = np.float32([-1, 0.25, 0, -3, -0.1]), np.float32([0.7, 2, 0, -1, 5])
    check(
        all_forms,
        2 * normal(7, 61, 5),
        integers(7, 61, 5, dtype=np.float32),
        low,
        high,
        tolerance=0,
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_quantize_and_dequantize(dtype):
    def all_forms(x, low, high):
        whole = {"input": x, "input_min": low[0], "input_max": high[0]}
        each = {"input": x, "input_min": low, "input_max": high, "axis": 1}
        return [
            raw.QuantizeAndDequantizeV2(**whole),
            raw.QuantizeAndDequantizeV2(**each, signed_input=False, num_bits=5),
            raw.QuantizeAndDequantizeV3(**each, num_bits=3, narrow_range=True),
            raw.QuantizeAndDequantizeV4(**whole, range_given=True, round_mode="HALF_UP"),
            raw.QuantizeAndDequantizeV4Grad(gradients=x, **each),
        ]

    low, high = np.array([-1, -2, 0], dtype), np.array([0.5, 3, 1], dtype)
    check(all_forms, normal(4, 3, 37, dtype=dtype), low, high, tolerance=0)


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
def test_quantize(mode):
    def round_trips(x, low, high):
        results = []
        for quantized, plain in [(tf.quint8, tf.uint8), (tf.qint8, tf.int8), (tf.qint16, tf.int16)]:
            for axis, part in [(None, 0), (1, slice(None))][: 1 if mode == "MIN_FIRST" else 2]:
                options = {"mode": mode, "axis": axis, "narrow_range": axis is None}
                q, *bounds = tf.quantization.quantize(
                    x, low[part], high[part], quantized, **options
                )
                results += [tf.bitcast(q, plain), bounds]
                results.append(tf.quantization.dequantize(q, *bounds, **options))
        return results

    check(round_trips, normal(50, 3), np.float32([-1, 0.5, -4]), np.float32([2, 3, -1]))


def test_a_range_must_fit_its_axis():
    x = normal(2, 3)
    check_op_error(
        "FakeQuantWithMinMaxVarsPerChannel", inputs=x, min=x[0, :2], max=x[0], match="shape"
    )


ACTIVATIONS = ["i", "cs", "f", "o", "ci", "co", "h"]


def lstm_inputs(steps, batch, width, units):
    inputs = {"x": normal(*steps, batch, width), "w": normal(width + units, 4 * units) / 4}
    inputs |= {name: normal(batch, units, seed=name) for name in ("cs_prev", "h_prev")}
    inputs |= {name: normal(units, seed=name) for name in ("wci", "wcf", "wco")}
    return inputs | {"b": normal(4 * units)}


@pytest.mark.parametrize(("peephole", "clip"), [(False, -1.0), (True, 0.4)])
def test_lstm_cell(peephole, clip):
    def both_ways(inputs):
        out = raw.LSTMBlockCell(**inputs, use_peephole=peephole, cell_clip=clip, forget_bias=2.0)
        saved = dict(zip(ACTIVATIONS[:-1], out, strict=False))
        return out, raw.LSTMBlockCellGrad(
            **inputs, **saved, cs_grad=out.f, h_grad=out.ci, use_peephole=peephole
        )

    check(both_ways, lstm_inputs([], 5, 19, 33))


@pytest.mark.parametrize(
    ("version", "peephole", "limit"), [("", True, 6), ("V2", False, 4), ("", False, 0)]
)
def test_block_lstm(version, peephole, limit):
    def both_ways(inputs, limit_input):
        given = {**inputs, "seq_len_max": limit_input, "use_peephole": peephole}
        out = getattr(raw, f"BlockLSTM{version}")(**given)
        back = getattr(raw, f"BlockLSTMGrad{version}")(
            **given, **out._asdict(), cs_grad=out.h, h_grad=out.cs
        )
        # TensorFlow leaves the other activations unset past the limit.
        return out.cs, out.h, [x[:limit] for x in out], back

    check(both_ways, lstm_inputs([6], 3, 7, 18), np.int64(limit))


def test_gru_cell():
    def both_ways(inputs):
        r, u, c, h = raw.GRUBlockCell(**inputs)
        return r, u, c, h, raw.GRUBlockCellGrad(**inputs, r=r, u=u, c=c, d_h=h)

    shapes = {
        "x": (4, 9),
        "h_prev": (4, 21),
        "w_ru": (30, 42),
        "w_c": (30, 21),
        "b_ru": (42,),
        "b_c": (21,),
    }
    check(both_ways, {name: normal(*shape) / 2 for name, shape in shapes.items()})


def test_lstm_weights_must_fit():
    check_op_error(
        "LSTMBlockCell", **lstm_inputs([], 2, 3, 4) | {"w": normal(6, 16)}, match="w must"
    )
