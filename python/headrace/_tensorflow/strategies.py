"""The distribution strategies under which headrace runs.

A strategy for one process builds an ordinary graph, with a copy of the step for each replica. The
engine has one pool for all of a machine's cores, so it ignores which CPU device an op is placed on.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import distribute_lib
from tensorflow.python.eager import context

_IN_ONE_PROCESS = (
    tf.distribute.MirroredStrategy,
    tf.distribute.OneDeviceStrategy,
    tf.compat.v1.distribute.MirroredStrategy,
    tf.compat.v1.distribute.OneDeviceStrategy,
)


def runs_here(strategy: Any) -> bool:
    """Whether a strategy is the default one, or has all its replicas on this process's CPUs."""
    if strategy is distribute_lib._get_default_strategy():
        return True
    verdict: bool | None = vars(strategy).get("_headrace_runs_here")
    if verdict is None:
        verdict = type(strategy) in _IN_ONE_PROCESS and all(
            device.device_type == "CPU" and device.job in (None, "localhost")
            for device in map(tf.DeviceSpec.from_string, strategy.extended.worker_devices)
        )
        vars(strategy)["_headrace_runs_here"] = verdict
    return verdict


def place() -> Hashable:
    """The strategy and the replica under which code runs now, or None outside of any strategy.

    A variable of a strategy stands for another tensor in each place, so each needs its own trace.
    """
    mode = distribute_lib._get_per_thread_mode()
    if mode.strategy is distribute_lib._get_default_strategy():
        return None
    return mode.strategy, mode.replica_context is None, context.context().device_name
