"""Linear algebra, Fourier transforms and audio."""

import io
import wave

import numpy as np
import pytest
import tensorflow as tf

from oracle import check, check_error, check_op, check_op_error, normal, uniform

raw = tf.raw_ops
la = tf.linalg
FIELDS = [np.float32, np.float64, np.complex64, np.complex128]
slow = pytest.mark.slow
CASES = [(dtype, (2, 3), 5) for dtype in FIELDS] + [
    (np.float32, (), 1),
    (np.float32, (0,), 3),
    pytest.param(np.float64, (3,), 131, marks=slow),
    pytest.param(np.complex64, (), 67, marks=slow),
]
cases = pytest.mark.parametrize(("dtype", "batch", "size"), CASES)


def tolerance(dtype):
    return 3e-4 if dtype in (np.float32, np.complex64) else 1e-9


def well_conditioned(dtype, batch, size):
    return (normal(*batch, size, size, dtype=dtype) + 3 * size**0.5 * np.eye(size)).astype(dtype)


@cases
def test_factors_and_solvers(dtype, batch, size):
    def everything(a, b):
        shuffled = a[..., ::-1, :]
        factor = la.cholesky(la.matmul(a, a, adjoint_b=True))
        return [
            factor,
            la.lu(shuffled, output_idx_type=tf.int64),
            la.det(shuffled / (3 * size**0.5)),
            la.slogdet(shuffled),
            la.sqrtm(a),
            [(la.inv(a, adjoint), la.solve(shuffled, b, adjoint)) for adjoint in (False, True)],
            [
                la.triangular_solve(a, b, lower, adjoint)
                for lower in (False, True)
                for adjoint in (False, True)
            ],
        ]

    right = normal(*batch, size, 70 if size > 5 else 2, dtype=dtype)
    check(everything, well_conditioned(dtype, batch, size), right, tolerance=tolerance(dtype))


def test_matrices_of_no_rows():
    check(
        lambda a, b: [
            la.det(a),
            la.slogdet(a),
            la.inv(a),
            la.cholesky(a),
            la.solve(a, b),
            la.eigh(a),
        ],
        normal(2, 0, 0),
        normal(2, 0, 3),
    )


def test_triangular_solve_broadcasts():
    a, b = well_conditioned(np.float32, (3, 1), 4), normal(2, 4, 5)
    check(lambda a, b: [la.triangular_solve(a, b), la.triangular_solve(a[0], b, lower=False)], a, b)


def test_gradients_through_factors():
    def gradients(a):
        factor = la.cholesky(la.matmul(a, a, adjoint_b=True))
        loss = tf.reduce_sum(la.triangular_solve(factor, a) ** 3) + la.slogdet(a)[1]
        return tf.gradients(loss, a), raw.CholeskyGrad(l=factor, grad=a)

    check(gradients, well_conditioned(np.float64, (2,), 4), tolerance=1e-9)


def test_a_matrix_with_no_factor():
    singular = np.float32([[1, 2], [2, 4]])
    check(
        lambda a: [
            la.band_part(la.cholesky(-a), -1, 0),
            la.det(a),
            la.slogdet(a),
            la.sqrtm(-a - tf.eye(2)),
        ],
        singular,
    )
    check_error(la.inv, singular, match="not invertible")
    check_error(la.lu, singular, match="not invertible")
    check_op_error("Cholesky", input=normal(2, 3), match="square")
    check_op_error("MatrixSolve", matrix=singular, rhs=normal(3, 1), match="do not fit")


# Singular vectors and eigenvectors are unique only up to phase, so these compare what is not.
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("shape", [(2, 6, 4), (3, 5), pytest.param((90, 41), marks=slow)])
def test_qr_svd_and_least_squares(dtype, shape):
    def everything(a, b):
        s, u, v = la.svd(a)
        _, full_u, full_v = la.svd(a, full_matrices=True)
        return [
            la.qr(a),
            la.qr(a, full_matrices=True),
            raw.Svd(input=a, compute_uv=False).s,
            tf.abs(u),
            la.matmul(u * tf.cast(s, u.dtype)[..., None, :], v, adjoint_b=True),
            [la.matmul(x, x, adjoint_a=True) + 1 for x in (full_u, full_v)],
            raw.MatrixSolveLs(matrix=a, rhs=b, l2_regularizer=0.5),
            raw.MatrixSolveLs(matrix=a, rhs=b, l2_regularizer=0.0, fast=False),
        ]

    a, b = normal(*shape, dtype=dtype), normal(*shape[:-1], 2, dtype=dtype)
    check(everything, a, b, tolerance=10 * tolerance(dtype))


@cases
def test_eigenvalues(dtype, batch, size):
    def everything(a):
        values, vectors = la.eigh(a)
        general, directions = la.eig(a)
        residual = (
            la.matmul(tf.cast(a, general.dtype), directions) - directions * general[..., None, :]
        )
        return [
            la.eigvalsh(a),
            la.matmul(vectors * values[..., None, :], vectors, adjoint_b=True),
            tf.sort(tf.abs(la.eigvals(a))),
            residual + 1,
            tf.norm(directions, axis=-2),
        ]

    check(everything, normal(*batch, size, size, dtype=dtype), tolerance=10 * tolerance(dtype))


def test_matrix_logarithm_and_exponential():
    a = well_conditioned(np.complex128, (2,), 4)
    check(lambda a: [la.logm(a), la.expm(a / 4)], a, tolerance=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_banded_systems(dtype):
    def everything(bands, b):
        dominant = bands + tf.constant([[0], [6], [0]], dtype)
        return [
            raw.TridiagonalSolve(diagonals=bands, rhs=b),
            raw.TridiagonalSolve(diagonals=dominant, rhs=b, partial_pivoting=False),
            raw.TridiagonalSolve(diagonals=bands, rhs=b, perturb_singular=True),
            la.tridiagonal_matmul(bands, b),
            [
                la.banded_triangular_solve(bands + 6, b, lower, adjoint)
                for lower in (False, True)
                for adjoint in (False, True)
            ],
        ]

    check(
        everything,
        normal(2, 3, 9, dtype=dtype),
        normal(2, 9, 4, dtype=dtype),
        tolerance=tolerance(dtype),
    )


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize(
    "shape", [(2, 3, 4, 10), (1, 7, 97), (0, 2, 4), pytest.param((9, 33, 1024), marks=slow)]
)
def test_complex_transforms(dtype, shape):
    names = ["FFT", "IFFT", "FFT2D", "IFFT2D", "FFT3D", "IFFT3D"]
    check(lambda x: [getattr(raw, name)(input=x) for name in names], normal(*shape, dtype=dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lengths", [[4, 6, 16], [3, 5, 15], [1, 2, 2], [5, 1, 94], [2, 2, 1]])
def test_real_transforms(dtype, lengths):
    def everything(x, z):
        s = tf.signal
        return [
            [s.rfft(x, lengths[2:]), s.rfft2d(x, lengths[1:]), s.rfft3d(x, lengths)],
            [s.irfft(z, lengths[2:]), s.irfft2d(z, lengths[1:]), s.irfft3d(z, lengths)],
        ]

    check(
        everything,
        normal(2, 4, 6, 90, dtype=dtype),
        normal(2, 4, 6, 9, dtype=np.result_type(dtype, 1j)),
    )


def test_short_time_transforms():
    def everything(x):
        frames = tf.signal.stft(x, 400, 160)
        return frames, tf.signal.inverse_stft(frames, 400, 160), tf.signal.dct(x[:, :30])

    check(everything, normal(2, 4000))


def test_a_signal_shorter_than_its_transform():
    check_op_error("RFFT", input=normal(2, 5), fft_length=[8], match="at least 8")


def wav_file(frames, channels):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as writer:
        writer.setparams((channels, 2, 16000, frames, "NONE", ""))
        writer.writeframes((3000 * normal(frames, channels)).astype("<i2").tobytes())
    return buffer.getvalue()


def test_wav_files():
    def everything(file, audio):
        wanted = [(-1, -1), (1, 40), (3, 120), (-1, 7)]
        return [tf.audio.decode_wav(file, *pair) for pair in wanted], tf.audio.encode_wav(
            audio, 8000
        )

    check(everything, np.array(wav_file(100, 2), object), uniform(50, 3, low=-1.2, high=1.2))
    for damaged in (wav_file(100, 2)[:-9], wav_file(9, 1)[:30], b"RIFX"):
        check_op_error("DecodeWav", contents=np.array(damaged, object), match="WAV")


@pytest.mark.parametrize(
    ("window", "stride", "samples"), [(640, 320, 16000), (100, 130, 777), (64, 1, 63)]
)
def test_spectrogram_and_mfcc(window, stride, samples):
    def everything(audio, rate):
        options = {"input": audio, "window_size": window, "stride": stride}
        power = raw.AudioSpectrogram(**options, magnitude_squared=True)
        return [
            raw.AudioSpectrogram(**options),
            raw.Mfcc(spectrogram=power, sample_rate=rate),
            raw.Mfcc(
                spectrogram=power,
                sample_rate=22050,
                lower_frequency_limit=125.0,
                upper_frequency_limit=7600.0,
                filterbank_channel_count=12,
                dct_coefficient_count=10,
            ),
        ]

    check(everything, normal(samples, 2) / 4, np.int32(16000))


def test_half_precision_factors():
    check_op("Qr", input=normal(3, 3, dtype=np.float16), tolerance=2e-2)
