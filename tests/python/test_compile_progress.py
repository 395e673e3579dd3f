"""A long compilation shows its progress at a terminal, and nowhere else."""

import os
import pty
import re
import subprocess
import sys

import pytest
import tensorflow as tf

# A signal handler that sleeps makes the compilation long, however fast the machine is.
SCRIPT = """
import signal, sys, time
import numpy as np
import headrace as hr

model = hr.load(sys.argv[1])
signal.signal(signal.SIGALRM, lambda *_: time.sleep(float(sys.argv[2])))
signal.setitimer(signal.ITIMER_REAL, 0.05)
model(x=np.ones((7, 200), "float32"))
"""


@pytest.fixture(scope="module")
def many_kernels(tmp_path_factory):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [7, 200], "x")
        for size in range(199, 119, -1):
            x = tf.tanh(x @ tf.eye(size + 1, size))
    path = tmp_path_factory.mktemp("progress") / "graph.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def start(path, seconds, stderr):
    variables = os.environ | {"HEADRACE_CACHE_DIR": "off", "TERM": "xterm"}
    command = [sys.executable, "-c", SCRIPT, path, str(seconds)]
    return subprocess.Popen(command, stderr=stderr, env=variables)


def test_a_terminal_sees_it_and_a_pipe_does_not(many_kernels):
    ours, theirs = pty.openpty()
    at_terminal, piped = (start(many_kernels, 2.6, to) for to in (theirs, subprocess.PIPE))
    assert piped.communicate()[1] == b""
    assert at_terminal.wait() == piped.returncode == 0
    os.write(theirs, b"!")
    text = b""
    while not text.endswith(b"!"):
        text += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert re.fullmatch(rb"(\rheadrace: compiling\.\.\. \d+ s[^\r]*)+\r +\r!", text), text
    assert re.search(rb", \d+ of \d+ kernels", text)
