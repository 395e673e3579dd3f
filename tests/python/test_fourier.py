"""Fourier transforms, in each of the ways in which they are cut into lines."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import Program, check, normal

# One line, lines that leave lanes empty, rows that fold, and lengths with large prime factors.
ROWS = [(1, 1), (1, 2), (3, 7), (11, 64), (19, 101), (1, 256), (2, 1000), (1, 1009), (3, 4 * 263)]
ROWS += [(1, 2310), (1, 3**7), (9, 2**15), (1, 2 * 3**6), (2, 2 * 257), (1, 17 * 19 * 23)]


def error_of(got, exact):
    return np.linalg.norm(got - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("real", "pair"), [(np.float32, np.complex64), (np.float64, np.complex128)]
)
@pytest.mark.parametrize("shape", ROWS)
def test_rows(shape, real, pair):
    length = shape[1]

    def transforms(x, z):
        spectrum = z[:, : length // 2 + 1]
        return (
            tf.signal.fft(z),
            tf.signal.ifft(z),
            tf.signal.rfft(x),
            tf.signal.irfft(spectrum, [length]),
        )

    x, z = normal(*shape, dtype=real), normal(*shape, dtype=pair)
    check(transforms, x, z)
    program = Program(transforms, x, z)
    results = program.model().run(program.feeds)
    x, z = x.astype(np.longdouble), z.astype(np.clongdouble)
    exact = np.fft.fft(z), np.fft.ifft(z), np.fft.rfft(x), np.fft.irfft(z, length)
    for name, want in zip(program.outputs, exact, strict=True):
        assert error_of(results[name], want) < 4 * np.finfo(real).eps


@pytest.mark.parametrize("shape", [(2, 16, 24, 40), (5, 3, 2), (1, 1, 1), (300, 1, 1), (2, 1, 512)])
def test_several_axes(shape):
    def transforms(x, z):
        signal = tf.signal
        return (
            [f(z) for f in (signal.fft2d, signal.ifft2d, signal.fft3d, signal.ifft3d)],
            [signal.rfft2d(x), signal.irfft3d(signal.rfft3d(x), shape[-3:])],
        )

    check(transforms, normal(*shape), normal(*shape, dtype=np.complex64))


def test_a_spectrogram_and_its_inverse():
    def there_and_back(audio):
        spectrogram = tf.signal.stft(audio, 400, 160)
        return tf.abs(spectrogram), tf.signal.inverse_stft(spectrogram, 400, 160)

    check(there_and_back, normal(2, 4000))


@pytest.mark.slow
def test_a_long_row_of_prime_length_runs_aside():
    check(tf.signal.fft, normal(2, 1_500_007, dtype=np.complex64))
