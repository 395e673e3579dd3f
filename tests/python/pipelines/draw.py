"""Draws a pipeline from a seed.

TensorFlow makes elements ahead on other threads. Where a pipeline is cut short, that can leave a
shuffle or a cache in a state that depends on timing. So a draft tracks whether that could be so,
and is then always gone through to its end.
"""

import dataclasses
import functools
import random

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function

Dataset = tf.data.Dataset
MOST_ELEMENTS = 400


@dataclasses.dataclass
class Draft:
    dataset: Dataset
    text: str
    most: int  # No pass has more elements.
    reshuffles: bool = False
    has_streams: bool = False  # It has seeded random ops.
    is_sensitive: bool = False  # To make a further element could change later passes.
    is_racy: bool = False  # TensorFlow would make such elements.
    needs_tensorflow: bool = False
    has_unrepeatable_cache: bool = False

    def then(self, dataset, text, **changes):
        return dataclasses.replace(self, dataset=dataset, text=f"{self.text}.{text}", **changes)

    def joined(self, other, dataset, text, most):
        flags = [field.name for field in dataclasses.fields(self) if field.type is bool]
        either = {name: getattr(self, name) or getattr(other, name) for name in flags}
        return Draft(dataset, f"{text}({self.text}, {other.text})", most, **either)


def whole(function):
    """Makes a function of a whole element. AutoGraph would take longer than the rest of a test."""
    return tf.autograph.experimental.do_not_convert(
        lambda *parts: function(parts[0] if len(parts) == 1 else parts)
    )


def key_of(element):
    """An integer that is not negative, and depends on the element's integers and strings."""
    total = tf.constant(0, tf.int64)
    for leaf in tf.nest.flatten(element):
        if leaf.dtype == tf.string:
            total += tf.reduce_sum(tf.strings.to_hash_bucket_fast(leaf, 97))
        elif leaf.dtype.is_integer:
            total += tf.reduce_sum(tf.cast(leaf, tf.int64))
    return tf.abs(total) % 1009


@functools.cache
def table():
    pairs = tf.lookup.KeyValueTensorInitializer(np.int64([0, 1, 3]), ["zero", "one", "three"])
    return tf.lookup.StaticHashTable(pairs, "other")


def doubled(leaf):
    return leaf + "!" if leaf.dtype == tf.string else leaf * 2 if leaf.dtype != tf.bool else ~leaf


def noise(key, seed):
    return key + tf.random.uniform([], 0, 50, tf.int64, seed=seed)


PURE_MAPS = {
    "identity": lambda x: x,
    "double": lambda x: tf.nest.map_structure(doubled, x),
    "key": key_of,
    "dict": lambda x: {"key": key_of(x), "half": tf.cast(key_of(x), tf.float32) * 0.5},
    "tokens": lambda x: (key_of(x), tf.range(key_of(x) % 7)),
    "matrix": lambda x: tf.fill([key_of(x) % 3, 2, key_of(x) % 4], key_of(x)),
    "words": lambda x: tf.fill([key_of(x) % 4], tf.strings.as_string(key_of(x))),
    "branch": lambda x: tf.cond(key_of(x) % 2 == 0, lambda: key_of(x) // 2, lambda: key_of(x) * 3),
    "stateless": lambda x: tf.random.stateless_uniform([2], [key_of(x), 1], 0, 99, tf.int32),
    "table": lambda x: (table().lookup(key_of(x) % 5), key_of(x)),
}
RANDOM_MAPS = {
    "noise": lambda x: noise(key_of(x), 3),
    "floats": lambda x: (x, tf.random.uniform([3], seed=4), tf.random.normal([2], seed=5)),
    "called": lambda x: Function(noise, "noise", autograph=False)(key_of(x), 6),
    "sized": lambda x: tf.random.uniform([key_of(x) % 4], 0, 9, tf.int32, seed=7),
    "sometimes": lambda x: tf.cond(
        key_of(x) % 3 > 0, lambda: noise(key_of(x), 8), lambda: key_of(x)
    ),
}


class Drawer:
    def __init__(self, seed, files):
        self.rng, self.files = random.Random(seed), files
        self.is_optimised = self.rng.random() < 0.7

    def pipeline(self):
        draft = self.chain(self.rng.randint(1, 6), depth=0)
        if self.is_optimised:  # TensorFlow ends it with a prefetch.
            return self.ahead(draft)
        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        return draft.then(draft.dataset.with_options(options), "as_written()")

    def chain(self, length, depth):
        self.depth = depth
        draft = self.pick(SOURCES)(self)
        while length:
            self.depth = depth
            if longer := self.pick(STEPS)(self, draft):
                draft, length = longer, length - 1
        return draft

    def pick(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def ahead(self, draft):
        return dataclasses.replace(draft, is_racy=draft.is_racy or draft.is_sensitive)

    def mapped(self, draft, function, text, calls=None, **changes):
        draft = draft.then(
            draft.dataset.map(whole(function), calls), f"map({text}, {calls})", **changes
        )
        return self.ahead(draft) if calls or self.is_optimised else draft

    def parallel_calls(self):
        return self.rng.choice([None, None, 1, 3, tf.data.AUTOTUNE])

    # Sources

    def numbers(self):
        bounds = self.rng.choice([(0, 13, 1), (5, 40, 3), (9, -4, -2), (3, 3, 1), (0, 1, 1)])
        dtype = self.rng.choice([tf.int64, tf.int32])
        return Draft(Dataset.range(*bounds, output_type=dtype), f"range{bounds}", 13)

    def slices(self):
        count = self.rng.choice([0, 1, 7, 20, 33])
        ids = np.arange(count)
        rows = np.float32(np.arange(count * 6).reshape(count, 2, 3))
        names = np.array([f"n{i}" for i in ids], "S3")
        data = self.rng.choice([ids, (ids, rows), {"a": names, "b": (ids % 2 == 0, ids)}])
        return Draft(Dataset.from_tensor_slices(data), f"slices({count})", count)

    def single(self):
        return Draft(Dataset.from_tensors((np.int32([1, 2, 3]), "one")), "from_tensors", 1)

    def records(self):
        compression = self.rng.choice(list(self.files.records))
        names = self.rng.sample(self.files.records[compression], self.rng.randint(1, 5))
        reads = self.rng.choice([None, None, 2, 3, tf.data.AUTOTUNE])
        dataset = tf.data.TFRecordDataset(names, compression, num_parallel_reads=reads)
        features = {
            "id": tf.io.FixedLenFeature([], tf.int64),
            "tokens": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
            "word": tf.io.FixedLenFeature([], tf.string),
        }
        draft = Draft(dataset, f"records({compression!r}, {len(names)}, {reads})", 19)
        parse = lambda record: tf.io.parse_single_example(record, features)
        return self.mapped(draft, parse, "parse", self.parallel_calls())

    def ragged_slices(self):
        rows = tf.ragged.constant([list(range(i, i + i % 5)) for i in range(14)])
        parts = self.rng.choice([rows, rows.to_sparse()]), np.arange(14)
        return self.densified(Draft(Dataset.from_tensor_slices(parts), "ragged_slices", 14))

    def sparse_records(self):
        kind = self.rng.choice([tf.io.VarLenFeature, tf.io.RaggedFeature])
        draft = Draft(tf.data.TFRecordDataset(self.files.records[""]), "records", 19)
        parse = lambda record: tf.io.parse_single_example(record, {"tokens": kind(tf.int64)})
        return self.densified(self.mapped(draft, parse, kind.__name__))

    def densified(self, draft):
        """Passes ragged or sparse elements through a few steps, and then makes them dense."""

        def dense(leaf):
            if isinstance(leaf, tf.SparseTensor):
                return tf.sparse.to_dense(leaf)
            return leaf.to_tensor() if isinstance(leaf, tf.RaggedTensor) else leaf

        if self.rng.random() < 0.5:
            draft = self.shuffle(draft)
        is_packed = lambda spec: not isinstance(spec, tf.TensorSpec) or spec.shape == []
        if all(map(is_packed, leaves(draft))) and self.rng.random() < 0.5:
            draft = draft.then(draft.dataset.batch(3), "batch(3)")
        return self.mapped(draft, lambda x: tf.nest.map_structure(dense, x), "dense")

    def images(self):
        seed = self.rng.randint(1, 99)
        draft = Draft(Dataset.list_files(self.files.images, seed=seed), "list_files", 9, True)
        if self.rng.random() < 0.5:
            load = lambda name: tf.io.decode_image(
                tf.io.read_file(name), 3, expand_animations=False
            )
            return self.mapped(draft, load, "load", self.parallel_calls())

        def augment(name):
            image = tf.image.random_crop(tf.io.decode_jpeg(tf.io.read_file(name), 3), (4, 4, 3), 1)
            return tf.image.random_flip_left_right(image, 2)

        return self.mapped(draft, augment, "augment", has_streams=True, is_sensitive=True)

    def generator(self):
        spec = tf.TensorSpec([], tf.int64)
        dataset = Dataset.from_generator(lambda: range(9), output_signature=spec)
        return Draft(dataset, "generator", 9, needs_tensorflow=True)

    def lines(self):
        return Draft(tf.data.TextLineDataset(self.files.text), "lines", 11, needs_tensorflow=True)

    # Steps. Each returns None if it does not fit the draft.

    def pure_map(self, draft):
        name = self.rng.choice(list(PURE_MAPS))
        table()  # It must not be made within a trace.
        return self.mapped(draft, PURE_MAPS[name], name, self.parallel_calls())

    def random_map(self, draft):
        name = self.rng.choice(list(RANDOM_MAPS))
        calls = self.rng.choice([None, None, 1])
        return self.mapped(
            draft, RANDOM_MAPS[name], name, calls, has_streams=True, is_sensitive=True
        )

    def failing_map(self, draft):
        check = lambda x: tf.gather(tf.range(4), key_of(x) % 5) + tf.cast(key_of(x), tf.int32)
        draft = self.mapped(draft, check, "fails", self.parallel_calls())
        draft = self.rng.choice([self.batch, self.shuffle, lambda same: same])(draft)
        return draft.then(draft.dataset.ignore_errors(), "ignore_errors()")

    def filter(self, draft):
        modulus = self.rng.choice([1, 2, 3, 5])
        keep = whole(lambda x: key_of(x) % modulus != 0)
        return draft.then(draft.dataset.filter(keep), f"filter({modulus})")

    def batch(self, draft):
        if not all(spec.shape.is_fully_defined() for spec in leaves(draft)):
            return None
        size, drops = self.rng.randint(1, 6), self.rng.random() < 0.4
        calls = self.rng.choice([None, None, None, 2])
        draft = draft.then(
            draft.dataset.batch(size, drops, calls), f"batch({size}, {drops}, {calls})"
        )
        return self.ahead(draft) if calls else draft

    def padding(self, draft):
        def filler(spec):
            return tf.constant(
                "-" if spec.dtype == tf.string else 1 if spec.dtype != tf.bool else True, spec.dtype
            )

        if self.rng.random() < 0.5:
            return None
        return tf.nest.map_structure(filler, draft.dataset.element_spec)

    def padded_batch(self, draft):
        if any(spec.shape.rank is None or spec.shape.rank > 3 for spec in leaves(draft)):
            return None
        size, drops = self.rng.randint(1, 5), self.rng.random() < 0.3
        dataset = draft.dataset.padded_batch(size, None, self.padding(draft), drops)
        return draft.then(dataset, f"padded_batch({size}, {drops})")

    def buckets(self, draft):
        if any(spec.shape.rank is None or spec.shape.rank > 3 for spec in leaves(draft)):
            return None
        sizes, drops = [self.rng.randint(1, 4) for _ in range(3)], self.rng.random() < 0.3
        dataset = draft.dataset.bucket_by_sequence_length(
            whole(lambda x: tf.cast(key_of(x) % 7, tf.int32)),
            [2, 5],
            sizes,
            padding_values=self.padding(draft),
            drop_remainder=drops,
        )
        return draft.then(dataset, f"buckets({sizes}, {drops})")

    def unbatch(self, draft):
        if "batch" not in draft.text.rpartition(").")[2][:12] or "unbatch" in draft.text[-10:]:
            return None
        # TensorFlow crashes on rows that have no elements.
        if not all(spec.shape.rank and spec.shape[1:].num_elements() for spec in leaves(draft)):
            return None
        return draft.then(draft.dataset.unbatch(), "unbatch()")

    def shuffle(self, draft):
        size, seed = self.rng.choice([1, 2, 5, 16, 100]), self.rng.randint(0, 99)
        again = self.rng.random() < 0.8
        dataset = draft.dataset.shuffle(size, seed, again)
        text = f"shuffle({size}, {seed}, {again})"
        return draft.then(dataset, text, reshuffles=draft.reshuffles or again)

    def repeat(self, draft):
        count = self.rng.choice([1, 2, 2, 3, None])
        sensitive = draft.is_sensitive or draft.reshuffles
        if draft.most * 3 > MOST_ELEMENTS or (count is None and draft.is_racy):
            return None
        dataset = draft.dataset.repeat(count)
        draft = draft.then(dataset, f"repeat({count})", is_sensitive=sensitive, most=draft.most * 3)
        return draft if count else self.take(draft, self.rng.randint(1, max(draft.most, 1)))

    def take(self, draft, count=None):
        count = count or self.rng.choice([-1, 0, 1, 4, 11])
        return None if draft.is_racy else draft.then(draft.dataset.take(count), f"take({count})")

    def skip(self, draft):
        count = self.rng.choice([-1, 0, 1, 1, 3, 3, 8])
        return draft.then(draft.dataset.skip(count), f"skip({count})")

    def shard(self, draft):
        shards = self.rng.randint(1, 3)
        index = self.rng.randrange(shards)
        return draft.then(draft.dataset.shard(shards, index), f"shard({shards}, {index})")

    def cache(self, draft):
        varies = draft.reshuffles or draft.has_streams or draft.needs_tensorflow
        changes = {"is_sensitive": True, "has_unrepeatable_cache": True} if varies else {}
        return draft.then(draft.dataset.cache(), "cache()", **changes)

    def prefetch(self, draft):
        size = self.rng.choice([0, 1, 4, tf.data.AUTOTUNE])
        return self.ahead(draft.then(draft.dataset.prefetch(size), f"prefetch({size})"))

    def enumerate(self, draft):
        return draft.then(draft.dataset.enumerate(3), "enumerate()")

    def zip(self, draft):
        if self.depth or draft.is_racy:
            return None
        is_self = not draft.is_sensitive and "shuffle" not in draft.text and self.rng.random() < 0.3
        other = draft if is_self else self.chain(self.rng.randint(0, 3), depth=1)
        if other.is_racy:
            return None
        dataset = Dataset.zip(draft.dataset, other.dataset)
        return draft.joined(other, dataset, "zip", min(draft.most, other.most))

    def concatenate(self, draft):
        if draft.most * 2 > MOST_ELEMENTS:
            return None
        both = draft.dataset.concatenate(draft.dataset.skip(2))
        sensitive = draft.is_sensitive or draft.reshuffles
        draft = draft.then(both, "twice()", most=draft.most * 2, is_sensitive=sensitive)
        draft.needs_tensorflow |= draft.has_streams and not self.is_optimised
        return draft

    def interleave(self, draft):
        if draft.most * 3 > MOST_ELEMENTS:
            return None

        def rows(element):
            key = key_of(element)
            return Dataset.range(key % 4).map(whole(lambda i: i * 100 + key))

        cycle, block = self.rng.choice([1, 2, 3, None]), self.rng.randint(1, 2)
        calls = self.rng.choice([None, None, 1, tf.data.AUTOTUNE])
        if cycle == 1 and calls is None:
            return draft.then(
                draft.dataset.flat_map(whole(rows)), "flat_map()", most=draft.most * 3
            )
        dataset = draft.dataset.interleave(whole(rows), cycle, block, calls)
        draft = draft.then(dataset, f"interleave({cycle}, {block}, {calls})", most=draft.most * 3)
        return self.ahead(draft) if calls else draft

    def scan(self, draft):
        add = tf.autograph.experimental.do_not_convert(lambda total, x: (total + key_of(x),) * 2)
        return draft.then(draft.dataset.scan(np.int64(0), add), "scan()", needs_tensorflow=True)


def leaves(draft):
    return tf.nest.flatten(draft.dataset.element_spec)


SOURCES = {
    Drawer.numbers: 6,
    Drawer.slices: 10,
    Drawer.single: 1,
    Drawer.records: 5,
    Drawer.ragged_slices: 2,
    Drawer.sparse_records: 2,
    Drawer.images: 3,
    Drawer.generator: 1,
    Drawer.lines: 1,
}
STEPS = {
    Drawer.pure_map: 10,
    Drawer.random_map: 4,
    Drawer.failing_map: 1,
    Drawer.filter: 4,
    Drawer.batch: 8,
    Drawer.padded_batch: 4,
    Drawer.buckets: 2,
    Drawer.unbatch: 8,
    Drawer.shuffle: 12,
    Drawer.repeat: 9,
    Drawer.take: 3,
    Drawer.skip: 2,
    Drawer.shard: 2,
    Drawer.cache: 4,
    Drawer.prefetch: 3,
    Drawer.enumerate: 2,
    Drawer.zip: 4,
    Drawer.concatenate: 1,
    Drawer.interleave: 2,
    Drawer.scan: 1,
}
