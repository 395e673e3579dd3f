"""Slices of ragged and sparse tensors.

Between two steps, tf.data packs such a part into a variant. The engine has variants of its own,
which its steps can pass to each other but not to TensorFlow. So a source that TensorFlow has packed
is unpacked there, and packed again by the engine.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.data.util import nest, structure

from headrace._data.code import Code
from headrace._data.steps import Dataset, Function, Step
from headrace._tensorflow import bridge


def repacked_slices(slices: Step) -> Dataset | None:
    """`from_tensors(dense parts).map(pack).cache().unbatch()`, or None if there is no such way."""
    if repacked_slices not in slices.kept:
        slices.kept[repacked_slices] = _repack(slices)
    dataset: Dataset | None = slices.kept[repacked_slices]
    return dataset


def _repack(slices: Step) -> Dataset | None:
    kinds = tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec
    if not all(type(spec) in kinds for spec in nest.flatten(slices.spec)):
        return None
    if not slices.arguments[0].shape[0]:  # The variants of no rows do not say what shape those had.
        return None
    whole = nest.map_structure(lambda spec: spec._batch(None), slices.spec)
    value = structure.from_compatible_tensor_list(whole, slices.arguments)
    parts = tf.nest.flatten(value, expand_composites=True)

    def pack(*given: Any) -> Any:
        rebuilt = tf.nest.pack_sequence_as(value, given, expand_composites=True)
        return structure.to_batched_tensor_list(whole, rebuilt)

    traced = bridge.PlainFunction(pack, "pack", autograph=False).get_concrete_function(*parts)
    dataset = Dataset(None, Step("tensors", "", True, [], parts, []))
    for name, codes in ("map", [Code.of_trace(traced)]), ("cache", []), ("unbatch", []):
        functions = [Function(code, []) for code in codes]
        step = Step(name, "", True, [dataset], [], slices.datatypes, functions.copy)
        dataset = Dataset(None, step)
    return dataset
