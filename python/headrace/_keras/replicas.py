"""The batches of a model whose strategy has several replicas."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.distribute import distribute_utils, input_lib

from headrace import _core
from headrace._keras.feeds import Feed, without_optionals
from headrace._tensorflow.function import Function


def is_dealt_out(strategy: Any, data: Any) -> bool:
    """Whether a strategy divides each batch of `data` among replicas, or has already done so."""
    return strategy.num_replicas_in_sync > 1 or isinstance(data, tf.distribute.DistributedDataset)


class ReplicaBatches:
    """A distributed dataset, whose elements have a part for each replica."""

    def __init__(self, dataset: Any, traces_spec: bool) -> None:
        """`traces_spec` is as for a `Pipeline`."""
        self.dataset = dataset
        self.traces_spec = traces_spec

    def __iter__(self) -> ReplicaFeed:
        return ReplicaFeed(self)


class ReplicaFeed(Feed):
    """One pass over such a dataset, a step at a time."""

    def __init__(self, batches: ReplicaBatches) -> None:
        dataset = batches.dataset
        is_rebatched = type(dataset) is input_lib.DistributedDataset
        self._iterator = _deal(dataset) if is_rebatched else iter(dataset)
        self._spec = dataset.element_spec if batches.traces_spec else None

    def __next__(self) -> Any:
        return without_optionals(_core.next_input(self._iterator))

    def run(self, step: Function, limit: int, keep_all: bool) -> tuple[int, Any]:
        batch = next(self)
        if self._spec is not None:
            step.get_concrete_function(self._spec)  # Each call then finds this trace.
            self._spec = None
        return 1, step(batch)

    def example(self, step: Function) -> None:
        return None


def _deal(distributed: Any) -> Iterator[Any]:
    """The elements that its own iterator would give, without a queue and a thread for each device.

    The strategy has cut the batches into parts. They go to the replicas in turn, and in the last
    step a replica may get an empty one.
    """
    (parts,) = distributed._cloned_datasets
    count = distributed._strategy.num_replicas_in_sync
    iterator = OwnedIterator(parts)
    while dealt := list(itertools.islice(iterator, count)):
        dealt += [input_lib._dummy_tensor_fn(parts.element_spec) for _ in range(count - len(dealt))]
        yield distribute_utils.regroup(dealt)
