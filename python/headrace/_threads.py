"""Keeps headrace's thread budget in line with TensorFlow's settings, without importing it."""

from __future__ import annotations

import sys

from headrace import _core


def adopt_tensorflow_threads() -> None:
    """Passes `tf.config.threading` on to the budget, if the program has imported TensorFlow."""
    config = getattr(sys.modules.get("tensorflow"), "config", None)
    if config is not None:
        _core.set_tensorflow_threads(
            config.threading.get_intra_op_parallelism_threads(),
            config.threading.get_inter_op_parallelism_threads(),
        )
