"""Ctrl-C ends library code. Each call that is interrupted here would take many minutes."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from oracle import Program, check, check_error, integers, normal


def count_threads():
    return len(list(Path("/proc/self/task").iterdir()))


def interrupt(model, feeds):
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.run(feeds)
    timer.join()


def test_an_abandoned_decomposition_ends_its_thread():
    program = Program(tf.linalg.svd, normal(2000, 2000, dtype=np.complex64))
    model = program.model()
    interrupt(model, program.feeds)  # This one also starts the pool.
    before = count_threads()
    interrupt(model, program.feeds)
    while count_threads() > before:
        time.sleep(0.01)


def test_work_that_runs_aside_gives_its_results():
    def everything(square, symmetric):
        return tf.linalg.inv(square), tf.linalg.slogdet(square), tf.linalg.eigvalsh(symmetric)

    square = normal(2, 520, 520, dtype=float) + 60 * np.eye(520)
    check(everything, square, normal(2, 2, 110, 110, dtype=float))


@pytest.mark.slow
def test_long_transforms_run_aside():
    check(lambda x: tf.signal.irfft(tf.signal.rfft(x)), normal(3, 2**21, dtype=float))


def test_work_that_runs_aside_gives_its_errors():
    check_error(tf.linalg.inv, np.zeros((500, 500)), match="not invertible")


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
