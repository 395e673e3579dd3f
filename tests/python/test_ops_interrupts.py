"""Ctrl-C ends library code. Each call that is interrupted here would take very long."""

import os
import signal
import threading

import numpy as np
import pytest
import tensorflow as tf

from oracle import Program, check, integers, normal


def interrupt(model, feeds):
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.run(feeds)
    timer.join()


def test_a_decomposition_is_interrupted():
    program = Program(tf.linalg.svd, normal(3000, 3000, dtype=np.complex128))
    interrupt(program.model(), program.feeds)


@pytest.mark.slow
def test_long_transforms_run_aside():
    check(lambda x: tf.signal.irfft(tf.signal.rfft(x)), normal(3, 2**21, dtype=float))


def test_work_that_goes_in_parts():
    def everything(z, numbers, text):
        return [
            z * z,
            tf.strings.as_string(numbers[:40000]),
            tf.math.top_k(numbers, 5),
            tf.strings.regex_replace(text, "b+", "-"),
            tf.strings.regex_full_match(text, "[ab]*"),
        ]

    count = 2**20 + 3
    text = np.array([b"ab", b"abb" * 100_000], object)
    check(everything, normal(count, dtype=np.complex64), integers(count, high=10**6), text)
