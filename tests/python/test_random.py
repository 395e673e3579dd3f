"""Every random op draws TensorFlow's own numbers, call after call."""

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import Program, assert_same, check, check_op_error, integers, normal, strings

raw = tf.raw_ops
SEED = np.int32([7, -3])
KEYED = {"key": np.uint64([2**63 + 5]), "counter": np.uint64([2**64 - 3, 9]), "alg": 1}
SEEDS = {"seed": 11, "seed2": 12}
FLOATS = [tf.float16, tf.bfloat16, tf.float32, tf.float64]
SHAPE = [3, 37]
NORMAL_TOLERANCE = {tf.float32: 1e-6, tf.float64: 2e-15}


def every_source(seeded, stateless, **arguments):
    """One draw by the seeded op, if there is one, and by both forms of the stateless op."""

    def draws(seed, keyed):
        return [
            getattr(raw, seeded)(shape=SHAPE, **SEEDS, **arguments) if seeded else None,
            getattr(raw, stateless)(shape=SHAPE, seed=seed, **arguments),
            getattr(raw, stateless + "V2")(shape=SHAPE, **keyed, **arguments),
        ]

    return draws


@pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: dtype.name)
def test_floats(dtype):
    uniform = every_source("RandomUniform", "StatelessRandomUniform", dtype=dtype)
    check(uniform, SEED, KEYED, tolerance=0, calls=3)
    for names in [
        ("RandomStandardNormal", "StatelessRandomNormal"),
        ("TruncatedNormal", "StatelessTruncatedNormal"),
    ]:
        draws = every_source(*names, dtype=dtype)
        check(draws, SEED, KEYED, tolerance=NORMAL_TOLERANCE.get(dtype), calls=2)


@pytest.mark.parametrize("dtype", [tf.int32, tf.int64], ids=lambda dtype: dtype.name)
def test_bounded_integers(dtype):
    def draws(seed, keyed, low, high):
        names = ("RandomUniformInt", "StatelessRandomUniformInt")
        small = {"minval": tf.constant(-5, dtype), "maxval": tf.constant(95, dtype)}
        return [
            every_source(*names, **bounds)(seed, keyed)
            for bounds in (small, {"minval": low, "maxval": high})
        ]

    wide = [dtype.as_numpy_dtype(bound) for bound in (dtype.min + 3, dtype.max // 2)]
    check(draws, SEED.astype(np.int64) << 33, KEYED, *wide, calls=2)


def test_full_integers():
    def draws(*sources):
        return [
            every_source(None, "StatelessRandomUniformFullInt", dtype=dtype)(*sources)
            for dtype in (tf.int32, tf.int64, tf.uint32, tf.uint64)
        ]

    check(draws, SEED, KEYED)


def test_keys_and_derived_seeds():
    check(
        lambda seed: [
            raw.StatelessRandomGetKeyCounter(seed=seed),
            raw.StatelessRandomGetKeyCounterAlg(seed=seed),
            raw.StatelessRandomGetAlg(),
            tf.random.split(seed, 3),
            tf.random.fold_in(seed, 5),
        ],
        SEED,
    )


def test_scalar_and_empty_draws():
    check(
        lambda seed: [
            (tf.random.stateless_normal(shape, seed), tf.random.uniform(shape, seed=1))
            for shape in ([], [0, 2], [1])
        ],
        SEED,
        calls=2,
    )


def test_shuffles():
    def draws(keyed, *values):
        return [
            (raw.RandomShuffle(value=x, **SEEDS), raw.StatelessShuffle(value=x, **keyed))
            for x in values
        ]

    check(draws, KEYED, normal(10, 3), integers(102), strings(6), normal(1, 4), normal(), calls=3)


def test_draws_in_a_loop_continue_the_stream():
    def walk(seed):
        def step(i, x):
            noise = tf.random.stateless_normal([70], tf.stack([seed, i]))
            return i + 1, x + noise * tf.random.uniform([70], seed=4)

        return tf.while_loop(lambda i, _: i < 5, step, (0, tf.zeros([70])), parallel_iterations=1)

    check(walk, np.int32(3), calls=2)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_gamma(dtype):
    check(
        lambda alpha, seed, keyed: [
            raw.RandomGamma(shape=[50], alpha=alpha, **SEEDS),
            raw.StatelessRandomGammaV2(shape=[50, 2, 3], seed=seed, alpha=alpha),
            raw.StatelessRandomGammaV3(shape=[50, 2, 3], alpha=alpha, **keyed),
        ],
        np.array([[0.2, 1, 1.1], [7, 300, np.nan]], dtype),
        SEED,
        KEYED,
        calls=2,
    )


def test_poisson():
    check(
        lambda rate, seed: [
            raw.RandomPoissonV2(shape=[200], rate=rate, **SEEDS),
            raw.StatelessRandomPoisson(shape=[200, 7], seed=seed, lam=rate, dtype=tf.int32),
            raw.StatelessRandomPoisson(shape=[200], seed=seed, lam=65400.0, dtype=tf.float16),
        ],
        np.float32([0, 0.3, 9.9, 10, 47, 1e6, np.inf]),
        SEED,
        tolerance=0,
        calls=2,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_binomial(dtype):
    check(
        lambda seed, n, p: tf.random.stateless_binomial([60, 4, 7], seed, n, p, tf.float32),
        SEED,
        np.array([[0], [7], [25], [100]], dtype),
        np.array([0, 0.1, 0.4, 0.5, 0.9, 1, np.nan], dtype),
        tolerance=0,
    )


# These draws are small, since TensorFlow's numbers change when it shares them among threads.
@pytest.mark.parametrize("classes", [1, 5, 12])
def test_multinomial(classes):
    logits = normal(4, classes)
    logits[1, 0], logits[2, -1], logits[3] = -np.inf, np.nan, np.inf
    check(
        lambda logits, seed: [
            raw.Multinomial(logits=logits, num_samples=5, **SEEDS),
            tf.random.stateless_categorical(logits, 5, seed, tf.int32),
            tf.random.stateless_categorical(logits, 0, seed),
        ],
        logits,
        SEED,
        calls=3,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_parameterized_truncated_normal(dtype):
    def draws(seed, mean, deviation, low, high):
        return [
            raw.ParameterizedTruncatedNormal(
                shape=[5, 3], means=mean, stdevs=deviation, minvals=low, maxvals=high, **SEEDS
            ),
            raw.ParameterizedTruncatedNormal(
                shape=[7], means=mean, stdevs=deviation, minvals=low[0], maxvals=high[0], **SEEDS
            ),
            tf.random.stateless_parameterized_truncated_normal(
                [3, 5], seed, mean, deviation, low, high
            ),
        ]

    low, high = np.array([[-4, 0.7, 6, -np.inf, -9], [5, 1.5, np.inf, -3, -8.5]], dtype)
    check(draws, SEED, dtype(1), dtype(2), low, high, calls=2)


@pytest.mark.parametrize("unique", [False, True])
def test_candidate_samplers(unique):
    def draws(classes):
        common = {"true_classes": classes, "num_true": 2, "unique": unique, **SEEDS}
        likely = raw.LogUniformCandidateSampler(num_sampled=9, range_max=30, **common)
        return [
            likely,
            raw.UniformCandidateSampler(num_sampled=9, range_max=13, **common),
            raw.AllCandidateSampler(num_sampled=10, **common),
            tf.nn.compute_accidental_hits(classes, likely[0], 2),
        ]

    check(draws, integers(5, 2, dtype=np.int64), calls=3)


def test_sobol():
    check(
        lambda skip: [
            tf.math.sobol_sample(5, 1500),
            tf.math.sobol_sample(3667, 3, skip, tf.float64),
            tf.math.sobol_sample(40, 70, skip // 7),
        ],
        np.int32(0x2AAAAAA9),
        tolerance=0,
    )


def test_generator():
    def draws(generator):
        state = {"resource": generator.state.handle}
        common = {**state, "algorithm": 1, "shape": [9]}
        generator.skip(5)
        raw.RngSkip(**state, algorithm=1, delta=3)
        return [
            generator.normal([9]),
            generator.uniform([9], 2, 50, tf.int32),
            generator.truncated_normal([9], dtype=tf.float64),
            generator.uniform_full_int([9]),
            generator.binomial([9, 2], [4.0, 90.0], 0.3),
            generator.make_seeds(2),
            raw.StatefulUniform(**common),
            raw.StatefulUniformInt(**common, minval=3, maxval=9),
            raw.StatefulUniformFullInt(**common),
            raw.StatefulStandardNormalV2(**common),
            raw.StatefulTruncatedNormal(**common),
        ]

    # The counter's low half is about to carry.
    ours, theirs = (tf.random.Generator.from_state([-9000, 4, 77], "philox") for _ in range(2))
    compiled, traced = hr.function(lambda: draws(ours)), tf.function(lambda: draws(theirs))
    for _ in range(2):
        for got, want in zip(compiled(), traced(), strict=True):
            assert_same(got, want)
        assert_same(ours.state.numpy(), theirs.state.numpy())


def test_unseeded_draws_differ_between_models_and_calls():
    program = Program(
        lambda: [
            raw.RandomUniform(shape=[8], dtype=tf.float64),
            raw.NonDeterministicInts(shape=[8]),
        ]
    )
    results = [model.run({}) for model in (program.model(), program.model()) for _ in range(2)]
    for name in program.outputs:
        assert len({result[name].tobytes() for result in results}) == len(results)


def test_bad_arguments():
    f32, i32 = np.float32, np.int32
    check_op_error("StatelessRandomUniform", shape=[2], seed=i32([1, 2, 3]), match="seed")
    check_op_error("StatelessRandomUniformV2", shape=[2], **KEYED | {"alg": i32(2)}, match="Philox")
    check_op_error("RandomUniform", shape=i32([2, -1]), dtype=tf.float32, match="-1|\\?")
    check_op_error("RandomUniformInt", shape=[2], minval=i32(4), maxval=i32(4), match="4 and 4")
    check_op_error(
        "StatelessRandomGammaV2", shape=[4], seed=SEED, alpha=f32([1, 2]), match="must end with"
    )
    check_op_error("Multinomial", logits=normal(2, 0), num_samples=1, match="one class")
    bounds = {"minvals": f32(1), "maxvals": f32(0)}
    check_op_error(
        "ParameterizedTruncatedNormal", shape=[2], means=0.0, stdevs=1.0, **bounds, match="minval"
    )
    check_op_error("SobolSample", dim=2, num_results=2, skip=i32(-1), match="skip")


def test_arguments_that_tensorflow_does_not_check():
    def run(function, *arguments):
        program = Program(function, *arguments)
        return program.model().run(program.feeds)[program.outputs[0]]

    nan = np.float32(np.nan)
    assert np.isnan(run(lambda rate: tf.random.poisson([2], rate), nan)).all()
    assert np.isnan(run(lambda n: tf.random.stateless_binomial([], SEED, n, 0.5, tf.float32), nan))
    with pytest.raises(hr.Error, match="the most that the dtype holds"):
        run(lambda rate: tf.random.poisson([1], rate, tf.int32), np.float32(1e12))
    short = KEYED | {"counter": np.uint64([1])}
    with pytest.raises(hr.Error, match="counter must be at least two"):
        run(lambda keyed: raw.StatelessRandomNormalV2(shape=[2], **keyed), short)
