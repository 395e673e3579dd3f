"""Reaches the state that TensorFlow keeps for a dataset: a shuffle's seeds and a cache's elements.

A program may go through one dataset now on headrace and now in TensorFlow, and each pass must get
the order that follows the last. So headrace draws its seeds from TensorFlow's own generator. That
is a resource, whose handle Python never sees, but which a dataset's serialised graph holds.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import graph_pb2

from headrace import _core
from headrace._data import tensorflow_passes as passes
from headrace._data.steps import Dataset

# Serialising a dataset copies its tensors several times.
_MOST_SERIALISED_BYTES = 64 << 20
_NUMBERS = [tf.int64.as_datatype_enum]
_HANDLE = "_headrace_state"
_COUNT, _ZERO = "epoch_num_random_samples", "num_random_samples"


@functools.cache
def _tiny() -> Any:
    return tf.raw_ops.RangeDataset(start=0, stop=1, step=1, **passes.structure(_NUMBERS))


def _tiny_shuffle(generator: Any = None) -> Any:
    return tf.raw_ops.ShuffleDatasetV3(
        input_dataset=_tiny(),
        buffer_size=1,
        seed=1,
        seed2=2,
        seed_generator=tf.raw_ops.DummySeedGenerator() if generator is None else generator,
        **passes.structure(_NUMBERS),
    )


def _cache_of(variant: Any, datatypes: list[int], cache: Any = None) -> Any:
    return tf.raw_ops.CacheDatasetV2(
        input_dataset=variant,
        filename="",
        cache=tf.raw_ops.DummyMemoryCache() if cache is None else cache,
        **passes.structure(datatypes),
    )


def _handle_in_graph(variant: Any) -> Any:
    """The TensorProto of a dataset's last input, which for a shuffle or a cache is its resource."""
    ignore_state = tf.data.experimental.ExternalStatePolicy.IGNORE.value
    serialised = tf.raw_ops.DatasetToGraphV2(
        input_dataset=variant, external_state_policy=ignore_state
    )
    graph = graph_pb2.GraphDef.FromString(serialised.numpy())
    nodes = {node.name: node for node in graph.node}
    (result,) = (node for node in graph.node if node.op == "_Retval")
    return nodes[nodes[result.input[0]].input[-1]].attr["value"].tensor


def make_noting_handle(name: str, make: Callable[[], Any]) -> Any:
    """Calls `make`, which returns the tensor of a new "shuffle" or "cache", and notes its resource.

    TensorFlow numbers those resources in order. If two tiny datasets that are made before and
    after it are two apart, the number between them is the one that is wanted.
    """

    def probe() -> tuple[Any, str, int]:
        tiny = _tiny_shuffle() if name == "shuffle" else _cache_of(_tiny(), _NUMBERS)
        handle = _handle_in_graph(tiny)
        stem, _, number = handle.resource_handle_val[0].name.rpartition("_")
        return handle, stem, int(number)

    if not is_understood():
        return make()
    before = probe()[2]
    variant = make()
    handle, stem, after = probe()
    if after == before + 2:
        handle.resource_handle_val[0].name = f"{stem}_{before + 1}"
        vars(variant)[_HANDLE] = handle
    return variant


def has_noted_handle(dataset: Dataset) -> bool:
    return vars(dataset.variant).get(_HANDLE) is not None


def handle_of(dataset: Dataset) -> Any:
    """The resource of a shuffle or a cache, or None if it cannot be had at a fair price."""
    noted = vars(dataset.variant)
    if _HANDLE not in noted:
        noted[_HANDLE] = None
        if is_understood() and _bytes_in(dataset) <= _MOST_SERIALISED_BYTES:
            try:
                noted[_HANDLE] = _handle_in_graph(dataset.variant)
            except tf.errors.OpError:  # A generator, for one, cannot be serialised.
                return None
    if noted[_HANDLE] is None or not noted[_HANDLE].resource_handle_val:
        return None
    return tf.io.parse_tensor(noted[_HANDLE].SerializeToString(), tf.resource)


def _bytes_in(dataset: Dataset) -> int:
    tensors = []
    for _, step in dataset.upstream():
        tensors += step.arguments
        tensors += [x for code, captures in step.functions for x in (*code.fixed, *captures)]
    return sum(map(_bytes_of, tensors))


def _bytes_of(tensor: Any) -> int:
    if tensor.dtype == tf.string:
        return int(tf.reduce_sum(tf.cast(tf.strings.length(tensor), tf.int64)))
    return int(tensor.shape.num_elements() * tensor.dtype.size)


class SeedGenerator:
    """TensorFlow's source of seeds for one shuffle. Each new iterator takes a pair from it."""

    def __init__(self, handle: Any) -> None:
        self._dataset = passes.as_written(_tiny_shuffle(handle), _NUMBERS)

    def draw(self) -> tuple[int, tuple[int, int]]:
        """How many pairs were drawn before, and the next pair."""
        # The summary of an iterator's state lists its names, and then their values.
        summary = self._state_of_new_iterator()._summarize_value()
        names = summary[summary.index("@@" + _COUNT) :].split()[0].split("@@")[1:]
        values = re.findall(r"values: (-?\d+)", summary[summary.index("@@" + _COUNT) :])
        state = dict(zip(names, map(int, values)))
        return max(state[_COUNT] // 2 - 1, 0), (state["seed"], state["seed2"])

    def rewind(self, count: int) -> None:
        """Goes back to when `count` pairs had been drawn."""
        # Restoring an iterator restores its generator's count. A new iterator has another count
        # that is zero, so the two exchange their names.
        written = tf.io.serialize_tensor(self._state_of_new_iterator()).numpy()
        edited = written.replace(f"@@{_COUNT}@@{_ZERO}".encode(), f"@@{_ZERO}@@{_COUNT}".encode())
        tf.raw_ops.DeserializeIterator(
            resource_handle=passes.new_iterator(self._dataset, _NUMBERS),
            serialized=tf.io.parse_tensor(edited, tf.variant),
        )
        for _ in range(count):
            passes.new_iterator(self._dataset, _NUMBERS)

    def _state_of_new_iterator(self) -> Any:
        iterator = passes.new_iterator(self._dataset, _NUMBERS)
        return tf.raw_ops.SerializeIterator(resource_handle=iterator)


@functools.cache
def is_understood() -> bool:
    """Whether this TensorFlow shows its seeds in the way that this module reads them."""
    try:
        owner = _tiny_shuffle()
        handle = _handle_in_graph(owner)
        generator = SeedGenerator(tf.io.parse_tensor(handle.SerializeToString(), tf.resource))
        first, second = generator.draw(), generator.draw()
        generator.rewind(0)
        is_numbered = handle.resource_handle_val[0].name.rpartition("_")[2].isdecimal()
        return is_numbered and (first[0], second[0]) == (0, 1) and generator.draw() == first
    except (tf.errors.OpError, LookupError, ValueError):
        return False


def fill_cache(dataset: Dataset, elements: _core.DataIterator) -> None:
    """Gives TensorFlow's side of a cache the elements that headrace's has, if it can be reached."""
    if (handle := handle_of(dataset)) is not None:
        datatypes = dataset.step.datatypes
        cached = _cache_of(passes.dataset_over(elements, datatypes), datatypes, handle)
        iterator = passes.new_iterator(passes.as_written(cached, datatypes), datatypes)
        for _ in iter(passes.drawing_from(iterator, datatypes), None):
            pass
