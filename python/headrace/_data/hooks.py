"""The changes that headrace makes to `tf.data.Dataset`."""

from __future__ import annotations

import atexit
import functools
from typing import Any

from tensorflow.python.data.ops import cache_op, dataset_ops, multi_device_iterator_ops, shuffle_op
from tensorflow.python.eager import context

from headrace import _core
from headrace._data import caches, iterator, shared_state, steps
from headrace._notices import Owner, ledger
from headrace._tensorflow import bridge


@functools.cache
def describe_datasets() -> None:
    """Lets a function find out what a dataset does, though it is given only the dataset's tensor.

    No dataset behaves differently for it.
    """
    plain = dataset_ops.DatasetV2._variant_tensor

    def described(dataset: Any) -> Any:
        variant = plain.fget(dataset)
        if type(variant) is bridge.EagerTensor:
            with context.eager_mode():
                steps.describe_object(dataset)
        return variant

    dataset_ops.DatasetV2._variant_tensor = plain.getter(described)
    _note_handles(shuffle_op._ShuffleDataset, "shuffle")
    atexit.register(_core.stop_prefetching)


@functools.cache
def take_over_iteration() -> None:
    """Makes every eager loop over a dataset run on headrace, for `headrace python`."""
    describe_datasets()
    _note_handles(cache_op.CacheDataset, "cache")
    for name in "reduce", "get_single_element", "save":
        _share_caches_before(dataset_ops.DatasetV2, name)
    _share_caches_before(multi_device_iterator_ops.OwnedMultiDeviceIterator, "__init__")
    plain = dataset_ops.DatasetV2.__iter__

    @functools.wraps(plain)
    def iterate(dataset: Any) -> Any:
        is_eager = type(dataset._variant_tensor_attr) is bridge.EagerTensor
        if not (is_eager and context.executing_eagerly()) or _is_a_strategys(dataset):
            return plain(dataset)
        made = iterator.iterate(dataset)
        if isinstance(made, iterator.Iterator):
            ledger.note_native(Owner("dataset", "a dataset", id(dataset)))
        return made

    dataset_ops.DatasetV2.__iter__ = iterate


def _is_a_strategys(dataset: Any) -> bool:
    """A distribution strategy goes through datasets of its own, one for each device."""
    upstream = steps.dataset_in(dataset._variant_tensor).upstream()
    return any(step.maker.endswith("PerDeviceGenerator") for _, step in upstream)


def _share_caches_before(kind: Any, name: str) -> None:
    """For a method in which TensorFlow goes through a dataset, without a call of `__iter__`."""
    plain = getattr(kind, name)

    @functools.wraps(plain)
    def method(*args: Any, **kwargs: Any) -> Any:
        if context.executing_eagerly():
            datasets = (
                x for x in (*args, *kwargs.values()) if isinstance(x, dataset_ops.DatasetV2)
            )
            caches.give_those_in(dataset._variant_tensor for dataset in datasets)
        return plain(*args, **kwargs)

    setattr(kind, name, method)


def _note_handles(kind: Any, name: str) -> None:
    plain = kind.__init__

    @functools.wraps(plain)
    def initialize(dataset: Any, *args: Any, **kwargs: Any) -> None:
        def make() -> Any:
            plain(dataset, *args, **kwargs)
            return dataset._variant_tensor_attr

        if context.executing_eagerly():
            shared_state.make_noting_handle(name, make)
        else:
            make()

    kind.__init__ = initialize
