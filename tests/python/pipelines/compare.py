"""Goes through one random pipeline several times, on headrace and in TensorFlow."""

import itertools
import random

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator

import headrace as hr
from headrace._data import iterator, steps
from headrace._data.pipeline import Pipeline
from headrace._notices import ledger
from pipelines.draw import Drawer, key_of


def flat(elements):
    return [[leaf.numpy() for leaf in tf.nest.flatten(x)] + [repr(structure(x))] for x in elements]


def structure(element):
    return tf.nest.map_structure(lambda leaf: leaf.dtype.name, element)


def checksum(dataset):
    total = tf.constant(0, tf.int64)
    for element in dataset:
        total = (total * 31 + key_of(element)) % 1_000_003
    return total


def go_through(dataset, how, start, wrap):
    match how:
        case "whole":
            return flat(start(dataset))
        case "a part":
            return flat(itertools.islice(start(dataset), 3))
        case "two at once":
            pairs = itertools.zip_longest(start(dataset), start(dataset), fillvalue=tf.constant(0))
            return flat(pairs)
        case "in a function":
            return flat([wrap(checksum)(dataset)])
    assert how == "in TensorFlow"
    return flat(OwnedIterator(dataset))


def are_equal(ours, theirs):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    # Only normal random numbers can differ, in their last bit.
    return (
        np.allclose(ours, theirs, 1e-6, 1e-6) if ours.dtype.kind == "f" else (ours == theirs).all()
    )


def check(seed, files, ran, show=False):
    """Returns a difference, or None. Counts in `ran` the steps that headrace ran."""
    ours, theirs = (Drawer(seed, files).pipeline() for _ in range(2))
    rng = random.Random(seed)
    # Half of the pipelines run as under `headrace python`, and half as under `hr.accelerate`.
    ledger.enabled = rng.random() < 0.5
    ways = ["whole"] * 4
    ways += ["a part"] * (not ours.is_racy)
    ways += ["two at once"] * (not ours.is_sensitive and "ignore" not in ours.text)
    ways += ["in TensorFlow"] * (not (ledger.enabled and ours.has_unrepeatable_cache))
    passes = [*rng.choices(ways, k=2), "in a function" if rng.random() < 0.1 else "whole"]
    if show:
        print(ours.text, passes, f"as a script: {ledger.enabled}", sep="\n")

    steps.describe_object(ours.dataset)
    described = steps.dataset_in(ours.dataset._variant_tensor)
    if not ledger.enabled:  # Such a dataset may have been made before headrace was imported.
        for each in described.upstream():
            vars(each.variant).pop("_headrace_state", None)
    pipeline = Pipeline(described)
    may_be_fed = ours.needs_tensorflow or (ours.has_unrepeatable_cache and not ledger.enabled)
    if pipeline.causes and not may_be_fed:
        return f"{ours.text}: TensorFlow runs {pipeline.causes}"
    ran.update({placed.step.name for placed in pipeline._root.parts() if not placed.cause})

    for number, how in enumerate(passes):
        expected = go_through(theirs.dataset, how, OwnedIterator, tf.function)
        got = go_through(ours.dataset, how, iterator.iterate, hr.function)
        if len(got) != len(expected) or not all(
            len(a) == len(b) and all(map(are_equal, a, b)) for a, b in zip(got, expected)
        ):
            details = f"\n  headrace:   {got}\n  TensorFlow: {expected}" if show else ""
            return f"{ours.text}: pass {number} of {passes} differs{details}"
    return None
