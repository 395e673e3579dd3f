"""Sparse and ragged tensors, lookup tables and CTC."""

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import (
    Program,
    assert_same,
    check,
    check_error,
    check_op_error,
    integers,
    normal,
    strings,
    uniform,
)

raw = tf.raw_ops
sp = tf.sparse
SHAPES = [(4, 5, 6), pytest.param((67, 33, 19), marks=pytest.mark.slow)]


def sparse_parts(*shape, dtype=np.float32, share=0.3, seed=0):
    """Indices, values and shape. Row 1 is empty."""
    present = uniform(*shape, seed=seed) < share
    present[1:2] = False
    indices = np.argwhere(present)
    if dtype is object:
        values = strings(len(indices), seed=seed)
    else:
        values = (3 * normal(len(indices), seed=seed)).astype(dtype)
    return [indices, values, np.int64(shape)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("dtype", "share"), [(np.float32, 0.3), (object, 0.3), (np.int64, 0)])
def test_sparse_structure(shape, dtype, share):
    def everything(parts):
        x = tf.SparseTensor(*parts)
        backwards = tf.SparseTensor(x.indices[::-1], x.values[::-1], x.dense_shape)
        filler = "none" if dtype is object else 7
        given = {
            "indices": backwards.indices,
            "values": backwards.values,
            "dense_shape": x.dense_shape,
        }
        return [
            sp.to_dense(x, filler),
            sp.reshape(x, [-1, shape[1]]),
            sp.reorder(backwards),
            sp.transpose(x, [2, 0, 1]),
            [sp.concat(axis, [x, x]) for axis in (0, -1)],
            sp.split(x, 3, axis=1),
            sp.slice(x, [1, 0, 2], [2, 99, 3]),
            raw.SparseFillEmptyRows(**given, default_value=tf.constant(filler, x.dtype)),
        ]

    check(everything, sparse_parts(*shape, dtype=dtype, share=share))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("share", [0.3, 0])
def test_sparse_arithmetic(shape, share):
    def everything(first, second, dense):
        a, b = tf.SparseTensor(*first), tf.SparseTensor(*second)
        return [
            [sp.add(a, b, 1.0), sp.add(a, dense), sp.maximum(a, b), sp.minimum(a, b)],
            [a * dense[0, :, :1], a / dense, sp.softmax(a)],
            [
                reduce(b, axis, keep)
                for reduce in (sp.reduce_sum, sp.reduce_max)
                for axis, keep in [(1, False), ([0, -1], True), (None, False)]
            ],
            sp.reduce_max(a, 0, output_is_sparse=True),
            sp.reduce_sum(b, [1, 2], keepdims=True, output_is_sparse=True),
        ]

    check(
        everything, sparse_parts(*shape, share=share), sparse_parts(*shape, seed=1), normal(*shape)
    )


@pytest.mark.parametrize("packing", [tf.string, tf.variant])
def test_sparse_serialization(packing):
    def round_trips(parts):
        x = tf.SparseTensor(*parts)
        whole = tf.io.serialize_sparse(x, packing)
        rows = tf.io.serialize_many_sparse(x, packing)
        return [
            [whole, rows] if packing == tf.string else [],
            raw.DeserializeSparse(serialized_sparse=whole, dtype=x.dtype),
            raw.DeserializeSparse(serialized_sparse=tf.reshape(rows, [2, 2, 3]), dtype=x.dtype),
        ]

    check(round_trips, sparse_parts(4, 3, 2))


def test_sparse_gradients():
    def gradients(first, second):
        a, b = tf.SparseTensor(*first), tf.SparseTensor(*second)
        filler = tf.constant(2.0)
        filled, _ = sp.fill_empty_rows(sp.slice(sp.add(a, b), [0, 1], [5, 3]), filler)
        return tf.gradients(filled.values**2, [a.values, b.values, filler])

    check(gradients, sparse_parts(6, 5), sparse_parts(6, 5, seed=1))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_sparse_times_dense(dtype):
    def everything(parts, b):
        a = tf.SparseTensor(*parts)
        return sp.sparse_dense_matmul(a, b[:, :5]), sp.sparse_dense_matmul(a, b, True, True)

    check(everything, sparse_parts(37, 21, dtype=dtype), normal(21, 37, dtype=dtype))


@pytest.mark.parametrize("rows", [6, 900])
def test_embedding_lookups(rows):
    def everything(table, parts):
        ids = tf.SparseTensor(parts[0], tf.abs(parts[1]), parts[2])
        return [
            [
                tf.nn.safe_embedding_lookup_sparse(table, ids, combiner=c)
                for c in ("sum", "mean", "sqrtn")
            ],
            sp.segment_mean(tf.cast(table, tf.float64), ids.values, ids.indices[:, 0], rows + 2),
        ]

    check(everything, normal(30, 19), sparse_parts(rows, 8, dtype=np.int64))


def test_bad_sparse_tensors():
    def to_dense(indices):
        return raw.SparseToDense(
            sparse_indices=indices, output_shape=[4], sparse_values=1, default_value=0
        )

    check(to_dense, np.int32([1, 3]))
    for indices, message in [([1, 4], "outside"), ([2, 1], "out of order"), ([1, 1], "repeated")]:
        check_error(to_dense, np.int32(indices), match=message)
    indices, values, shape = sparse_parts(4, 5)
    check_op_error(
        "SparseReshape",
        input_indices=indices,
        input_shape=shape,
        new_shape=[3, -1],
        match="reshape",
    )
    check_op_error(
        "SparseFillEmptyRows",
        indices=indices,
        values=values,
        dense_shape=shape - 2,
        default_value=0.0,
        match="row",
    )
    check_op_error(
        "SparseSegmentSum", data=normal(2, 2), indices=[2], segment_ids=[0], match="index 2"
    )


@pytest.mark.parametrize("dtype", [np.int32, object])
def test_sets(dtype):
    def everything(first, second):
        a, b = tf.SparseTensor(*first), tf.SparseTensor(*second)
        pairs = [(a, b), (sp.to_dense(a), b), (sp.to_dense(a), sp.to_dense(b))]
        return tf.sets.size(a), [
            [
                tf.sets.union(x, y),
                tf.sets.intersection(x, y),
                tf.sets.difference(x, y),
                tf.sets.difference(x, y, False),
            ]
            for x, y in pairs
        ]

    check(
        everything, sparse_parts(3, 2, 9, dtype=dtype), sparse_parts(3, 2, 7, dtype=dtype, seed=1)
    )


def test_crosses():
    def everything(words, numbers, dense_words, dense_numbers):
        a, b = tf.SparseTensor(*words), tf.SparseTensor(*numbers)
        ragged = tf.RaggedTensor.from_tensor(dense_numbers, [2, 0, 1, 2, 2, 1])
        given = {
            "indices": [a.indices, b.indices],
            "values": [a.values, b.values],
            "shapes": [a.dense_shape, b.dense_shape],
        }
        return [
            sp.cross([a, b, dense_words], separator="+"),
            sp.cross_hashed([a, dense_numbers, b]),
            sp.cross_hashed([dense_words, dense_numbers], 100, hash_key=5),
            tf.ragged.cross([dense_words, ragged, a]),
            tf.ragged.cross_hashed([b, ragged, dense_words], 1000),
            raw.SparseCrossHashed(
                **given,
                dense_inputs=[dense_words, dense_numbers],
                num_buckets=0,
                strong_hash=False,
                salt=[1, 2],
            ),
            raw.SparseCrossHashed(
                **given, dense_inputs=[dense_words], num_buckets=999, strong_hash=True, salt=[1, 2]
            ),
        ]

    words, numbers = (
        sparse_parts(6, 5, dtype=object, share=0.6),
        sparse_parts(6, 4, dtype=np.int64, share=0.6),
    )
    check(everything, words, numbers, strings(6, 2), integers(6, 2, dtype=np.int64))


def test_counts():
    def everything(x, weights):
        forms = [lambda y: y, sp.from_dense, lambda y: tf.RaggedTensor.from_tensor(y, [3, 0, 7, 5])]
        results = [
            sp.bincount(x[0]),
            tf.math.bincount(sp.from_dense(x[0])),
            sp.bincount(x[:, :0], axis=-1),
        ]
        for form in forms:
            for count in (sp.bincount, tf.math.bincount):
                results.append(count(form(x), form(weights), minlength=12, axis=-1))
                results.append(count(form(x), maxlength=6, binary_output=True, axis=-1))
        return results

    check(everything, integers(4, 7, low=1, dtype=np.int64), uniform(4, 7, low=1, high=2))


def ragged_parts(rows, *inner, dtype=np.float32):
    outer = integers(rows, high=4, dtype=np.int64)
    lengths = integers(outer.sum(), high=5, dtype=np.int64)
    shape = (lengths.sum(), *inner)
    return strings(*shape) if dtype is object else normal(*shape, dtype=dtype), [outer, lengths]


@pytest.mark.parametrize(
    ("rows", "inner", "dtype"),
    [
        (6, (), object),
        (6, (2, 3), np.float32),
        pytest.param(700, (5,), np.float64, marks=pytest.mark.slow),
    ],
)
def test_ragged(rows, inner, dtype):
    def everything(values, lengths, picks):
        x = tf.RaggedTensor.from_nested_row_lengths(values, lengths)
        by_rows = tf.RaggedTensor.from_value_rowids(
            values, x.values.value_rowids(), x.values.nrows()
        )
        return [
            x.to_tensor(),
            x[:0].to_tensor(),
            by_rows.to_tensor(values[0]),
            x.to_tensor(shape=[rows + 1, 2, None, *inner]),
            x.to_tensor(shape=picks[0, 0] * 0 + [rows - 1, -1, 2, *inner]),
            x.with_row_splits_dtype(tf.int32).to_sparse(),
            tf.gather(x, picks),
            x[:, ::-1, 1:],
            tf.concat([x, x], axis=1),
            tf.RaggedTensor._from_variant(x._to_variant(True), x.dtype, 2, 1),
            tf.RaggedTensor._from_variant(x._to_variant(False), x.dtype, 2, 2),
        ]

    check(everything, *ragged_parts(rows, *inner, dtype=dtype), integers(2, 3, high=rows))


def test_map_over_ragged_rows():
    def doubled(values, lengths):
        x = tf.RaggedTensor.from_row_lengths(values, lengths)
        return tf.map_fn(lambda row: tf.concat([row, -row], 0), x)

    check(doubled, normal(6), np.int64([2, 0, 4]))


def test_ragged_range_and_filling():
    def everything(starts, rows):
        return [
            tf.ragged.range(starts, 6, [1, 2, -3, 4]),
            tf.ragged.range(tf.cast(starts, tf.float32), 7.1, 0.7, row_splits_dtype=tf.int32),
            raw.RaggedFillEmptyRows(value_rowids=rows, values=starts, nrows=5, default_value=-1),
        ]

    check(everything, np.int32([0, 9, 14, -5]), np.int64([0, 0, 2, 3]))
    check_error(lambda x: tf.ragged.range(x, 3, 0), np.int32([1]), match="zero")
    given = {"params_dense_values": normal(3), "indices": [0], "OUTPUT_RAGGED_RANK": 1}
    check_op_error("RaggedGather", params_nested_splits=[np.int64([0, 5])], **given, match="splits")


@pytest.mark.parametrize("merge", [False, True])
def test_ctc(merge):
    def everything(logits, lengths, labels):
        given = {"inputs": logits, "sequence_length": lengths}
        truth = sp.from_dense(labels)
        truth = truth.with_values(truth.values - 1)
        greedy = raw.CTCGreedyDecoder(**given, merge_repeated=merge)
        guess = tf.cast(tf.SparseTensor(*greedy[:3]), tf.int32)
        return [
            greedy,
            raw.CTCGreedyDecoder(**given, blank_index=0),
            raw.CTCBeamSearchDecoder(**given, beam_width=6, top_paths=3, merge_repeated=merge),
            raw.CTCLoss(
                **given,
                labels_indices=truth.indices,
                labels_values=truth.values,
                ctc_merge_repeated=merge,
                preprocess_collapse_repeated=not merge,
            ),
            tf.edit_distance(guess, truth, normalize=merge),
        ]

    labels = np.int32([[1, 1, 2, 4], [3, 2, 0, 0], [4, 0, 0, 0], [2, 2, 2, 1]])
    check(everything, 2 * normal(20, 4, 5), np.int32([20, 3, 11, 9]), labels, tolerance=1e-4)


def in_order(*steps):
    """Builds each step after the one before, and gives the results of those that have any."""
    results, last = [], []
    for step in steps:
        with tf.control_dependencies(last):
            last = tf.nest.flatten(step())
        results += [x for x in last if tf.is_tensor(x)]
    return results


def test_fixed_table():
    def lookup(keys, queries):
        table = raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.float32)
        return in_order(
            lambda: raw.LookupTableImportV2(table_handle=table, keys=keys, values=[1.0, 2.0, 3.0]),
            lambda: raw.LookupTableFindV2(table_handle=table, keys=queries, default_value=-1.0),
            lambda: raw.LookupTableSizeV2(table_handle=table),
        )

    check(lookup, np.array([b"a", b"", b"bc"], object), strings(40, 50), calls=2)
    check_error(lookup, np.array([b"a", b"b", b"a"], object), strings(1), match="two values")

    def unfilled(queries):
        table = raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64)
        return raw.LookupTableFindV2(
            table_handle=table, keys=queries, default_value=tf.constant(0, tf.int64)
        )

    check_error(unfilled, strings(2), match="not initialized")


@pytest.mark.parametrize("dense", [False, True])
def test_mutable_tables(dense):
    def session(keys, values, queries):
        if dense:
            table = tf.lookup.experimental.DenseHashTable(
                tf.int64, tf.float32, [9.0, 8.0], -1, -2, 4
            )
        else:
            table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [9.0, 8.0])
        return in_order(
            lambda: table.lookup(queries),
            lambda: table.insert(keys, values),
            lambda: table.remove(keys[::3]),
            lambda: table.lookup(queries),
            table.size,
            lambda: tf.reduce_sum(table.export()[1] * 0 + 1, 1)[:3],
        )

    keys = integers(300, high=400, dtype=np.int64)
    check(session, keys, normal(300, 2), np.arange(400), calls=2)


def test_tensorflow_can_read_an_exported_dense_table():
    def table():
        return tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, -1, "<e>", "<d>", 8)

    def export(keys):
        source = table()
        return in_order(lambda: source.insert(keys, tf.range(50, dtype=tf.int64)), source.export)

    keys = np.array([b"key %d" % i for i in range(50)], object)
    program = Program(export, keys)
    results = program.model().run(program.feeds)
    restored = table()
    buckets, values = (results[name] for name in program.outputs)
    raw.LookupTableImportV2(table_handle=restored.resource_handle, keys=buckets, values=values)
    assert_same(restored.lookup(keys).numpy(), np.arange(50))


def test_tables_of_a_saved_model(tmp_path):
    vocabulary = tmp_path / "vocabulary.txt"
    vocabulary.write_bytes("the\t0.5\r\ncafé\t1.5\nend\t-2".encode())
    index = tf.lookup.TextFileIndex

    def from_file(key, value, **options):
        return tf.lookup.TextFileInitializer(str(vocabulary), *key, *value, **options)

    module = tf.Module()
    module.ids = tf.lookup.StaticVocabularyTable(
        from_file((tf.string, 0), (tf.int64, index.LINE_NUMBER)), 5
    )
    module.weights = tf.lookup.StaticHashTable(
        from_file((tf.string, 0), (tf.float32, 1), vocab_size=2), 0.0
    )
    module.lines = tf.lookup.StaticHashTable(
        from_file((tf.int64, index.LINE_NUMBER), (tf.string, index.WHOLE_LINE)), "?"
    )
    module.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    module.seen.insert(["the"], tf.constant([10], tf.int64))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "words")])
    def serve(words):
        ids = module.ids.lookup(words)
        seen = module.seen.lookup(words) + 1
        module.seen.insert(words, seen)
        return {
            "ids": ids,
            "weights": module.weights.lookup(words),
            "lines": module.lines.lookup(ids),
            "seen": seen,
        }

    tf.saved_model.save(module, str(tmp_path / "model"), serve)
    model = hr.load(tmp_path / "model")
    words = np.array([b"the", "café".encode(), b"end", b"other"], object)
    for _ in range(2):
        results = model(words=words)
        for name, want in serve(words).items():
            assert_same(results[name], want.numpy(), label=name)
