"""The distribution strategies under which headrace runs.

A strategy for one process builds an ordinary graph, with a copy of the step for each replica. The
engine has one pool for all of a machine's cores, so it ignores which CPU device an op is placed on.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Hashable
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import distribute_lib, mirrored_strategy
from tensorflow.python.eager import context

_IN_ONE_PROCESS = (
    tf.distribute.MirroredStrategy,
    tf.distribute.OneDeviceStrategy,
    tf.compat.v1.distribute.MirroredStrategy,
    tf.compat.v1.distribute.OneDeviceStrategy,
)

# Whether TensorFlow is tracing a function for headrace.
within_our_trace = contextvars.ContextVar("within_our_trace", default=False)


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


@functools.cache
def sum_without_collectives() -> None:
    """Makes MirroredStrategy add its replicas' tensors with plain ops in headrace's traces.

    Its default is a collective op for each replica. Those wait for each other, so they need an
    executor that runs the replicas at the same time.
    """
    extended = mirrored_strategy.MirroredExtended
    plain = extended._get_cross_device_ops
    plain_ops = tf.distribute.ReductionToOneDevice()

    def cross_device_ops(self: Any, value: Any) -> Any:
        theirs = plain(self, value)
        is_ours = within_our_trace.get() and not context.executing_eagerly()
        if is_ours and theirs is self._collective_ops and runs_here(self._container_strategy()):
            return plain_ops
        return theirs

    extended._get_cross_device_ops = cross_device_ops


def place() -> Hashable:
    """The strategy and the replica under which code runs now, or None outside of any strategy.

    A variable of a strategy stands for another tensor in each place, so each needs its own trace.
    """
    mode = distribute_lib._get_per_thread_mode()
    if mode.strategy is distribute_lib._get_default_strategy():
        return None
    return mode.strategy, mode.replica_context is None, context.context().device_name
