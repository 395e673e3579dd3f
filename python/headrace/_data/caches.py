"""Keeps the two sides of a `cache` alike: headrace's elements and TensorFlow's.

A cache of shuffled or random elements must give the same ones in every pass, whoever runs it. So
before TensorFlow goes through one, it gets what headrace has cached, and runs all later passes.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from headrace import _core
from headrace._data import placement, shared_state, steps
from headrace._tensorflow import bridge


def give_to_tensorflow(dataset: steps.Dataset) -> None:
    """Call this before TensorFlow goes through a dataset."""
    for each in dataset.upstream():
        for code, captures in each.step.functions:
            give_those_in([*code.fixed, *captures])
        kept = each.step.kept
        if each.step.name != "cache" or placement.GIVEN_TO_TENSORFLOW in kept:
            continue
        kept[placement.GIVEN_TO_TENSORFLOW] = True
        cache = kept.get(_core.DataCache)
        if cache is not None and cache.is_complete():
            source = placement.place(each, placement.Options(each)).inputs[0]
            if source.reshuffles or source.has_effects:
                elements = _core.DataStep(
                    "cache", [], [], functions=[], body=None, cache=cache, seeds=None, foreign=None
                )
                shared_state.fill_cache(each, _core.DataIterator(elements))


def give_those_in(values: Iterable[Any]) -> None:
    """The same for each dataset among the tensors that one of TensorFlow's ops is about to get."""
    for value in values:
        if type(value) is bridge.EagerTensor and value.dtype == tf.variant:
            if steps.is_described(value):
                with context.eager_mode():
                    give_to_tensorflow(steps.dataset_in(value))
