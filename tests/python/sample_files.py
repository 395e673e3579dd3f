"""Small files that TensorFlow and NumPy write, for the tests of the readers and for the fuzzers.

As a program, it writes the fuzzers' seeds: sample_files.py FOLDER
"""

import io
import json
import shutil
import struct
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2

from sample_requests import connection_seeds, request_seeds

v1 = tf.compat.v1

WEIGHTS = np.arange(6, dtype=np.float32).reshape(3, 2) / 4 - 0.5
BIAS = np.array([0.25, -1], np.float32)
TABLE = np.arange(200 * 3, dtype=np.float32).reshape(200, 3)
WORDS = ["one", "two", "três"]

NUMBER_DTYPES = [
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
]


def array_of(dtype, shape=(2, 3)):
    """Values that use the dtype's whole width."""
    steps = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    if dtype == "bool":
        return steps % 3 == 0
    if dtype == "string":
        return np.array([b"", b"a\0b", "é".encode(), b"\xff" * 200])[steps % 4]
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([limits.min, 1, limits.max, 77], dtype)[steps % 4]
    return ((steps - 2) / 3 * (1 - 2j if "complex" in dtype else 1)).astype(dtype)


def arrays_of_every_dtype():
    return {dtype: array_of(dtype) for dtype in ["bool", "string", *NUMBER_DTYPES]}


def affine(x):
    return np.asarray(x, np.float32) @ WEIGHTS + BIAS


class Affine(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(WEIGHTS)
        self.bias = tf.Variable(BIAS)

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")])
    def serve(self, x):
        return {"y": x @ self.weights + self.bias}

    @tf.function(
        input_signature=[
            tf.TensorSpec([None], tf.int64, name="age"),
            tf.TensorSpec([None, 1], tf.string, name="text"),
        ]
    )
    def echo(self, age, text):
        return {"next_age": age + 1, "same_text": tf.identity(text)}

    @tf.function(
        input_signature=[tf.TensorSpec([None, None], tf.int32, name=n) for n in ("ids", "mask")]
    )
    def count(self, ids, mask):
        return {"total": tf.reduce_sum(ids * mask, axis=1)}


def write_affine(folder):
    """TensorFlow 2: `serving_default` is `affine`; `echo` and `count` have two inputs each."""
    module = Affine()
    signatures = {"serving_default": module.serve, "echo": module.echo, "count": module.count}
    tf.saved_model.save(module, str(folder), signatures=signatures)
    return Path(folder)


def write_lookup(folder, as_text=False):
    """TensorFlow 1, with a partitioned variable, a loop, and a table filled from an asset."""
    with tempfile.TemporaryDirectory() as scratch, tf.Graph().as_default(), v1.Session() as session:
        words = Path(scratch, "words.txt")
        words.write_text("\n".join(WORDS), encoding="utf-8")
        index = v1.lookup.TextFileIndex
        table = v1.lookup.StaticHashTable(
            v1.lookup.TextFileInitializer(
                str(words), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
            ),
            199,
        )
        rows = v1.get_variable(
            "rows",
            TABLE.shape,
            initializer=lambda shape, dtype, partition_info: tf.reshape(
                tf.range(shape[0] * 3, dtype=dtype) + partition_info.var_offset[0] * 3, shape
            ),
            partitioner=v1.fixed_size_partitioner(3),
            use_resource=False,
        )
        text = v1.placeholder(tf.string, [None], name="text")
        picked = tf.gather(tf.convert_to_tensor(rows), table.lookup(text))
        _, doubled = tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x * 2), (0, picked))
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        signature = v1.saved_model.predict_signature_def({"text": text}, {"rows": doubled})
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": signature},
            assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
        )
        builder.add_meta_graph(["train", "gpu"], {"step": signature})
        builder.save()
    if as_text:
        # The builder's own text leaves quotes unescaped under protobuf 5, and nothing can read it.
        binary = Path(folder, "saved_model.pb")
        message = saved_model_pb2.SavedModel.FromString(binary.read_bytes())
        binary.with_suffix(".pbtxt").write_text(text_format.MessageToString(message, as_utf8=False))
        binary.unlink()
    return Path(folder)


def graph_of(build):
    with tf.Graph().as_default() as graph:
        build()
    return graph.as_graph_def()


def read_graph(path):
    if str(path).endswith(".pbtxt"):
        return text_format.Parse(Path(path).read_text(), v1.GraphDef())
    return v1.GraphDef.FromString(Path(path).read_bytes())


def affine_graph():
    def build():
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        tf.add(tf.matmul(x, WEIGHTS, name="layer/product"), BIAS, name="y")

    return graph_of(build)


def constants_graph():
    """A constant of each dtype in each of TensorProto's encodings."""

    def build():
        for dtype, array in arrays_of_every_dtype().items():
            tf.constant(array, name=f"{dtype}_whole")
            tf.constant(array[0, 2], name=f"{dtype}_scalar")
            tf.constant(array[:0], name=f"{dtype}_empty")
            v1.constant(array[0, 1:], shape=[3, 4], name=f"{dtype}_repeated")

    return graph_of(build)


def computing_graphs():
    """Graphs that take a float32 `x` of shape [2, 4, 4, 2], between them using many op families."""
    flat = lambda x: tf.reshape(x, [8, 8])
    ids = lambda x: tf.cast(flat(x)[0] * 4, tf.int32)
    kernel = np.ones([3, 3, 2, 2], np.float32)
    functions = {
        "dense": lambda x: tf.nn.softmax(
            tf.nn.bias_add(flat(x) @ tf.transpose(flat(x)), flat(x)[0])
        ),
        "conv": lambda x: tf.nn.max_pool2d(tf.nn.conv2d(x, kernel, 2, "SAME"), 2, 1, "VALID"),
        "depthwise": lambda x: tf.nn.avg_pool2d(
            tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME"), 2, 2, "SAME"
        ),
        "deconv": lambda x: tf.nn.conv2d_transpose(x, kernel, [2, 8, 8, 2], 2),
        "norm": lambda x: v1.nn.fused_batch_norm(x, BIAS, BIAS)[0] + tf.nn.lrn(x),
        "slices": lambda x: tf.concat(tf.split(x[:, ::-2, None, ..., 1], 2)[::-1], 1),
        "pads": lambda x: tf.tile(tf.pad(flat(x), [[1, 2], [0, 1]], "REFLECT"), [2, 1]),
        "blocks": lambda x: tf.space_to_batch(tf.nn.space_to_depth(x, 2), [2, 1], [[0, 0], [1, 0]]),
        "stacks": lambda x: tf.stack(tf.unstack(tf.roll(tf.reverse(x, [1]), 1, 2), axis=3), 1),
        "reductions": lambda x: tf.argmax(tf.cumsum(tf.reduce_mean(x, [0, -1]), 1), 0),
        "gathers": lambda x: tf.gather_nd(
            tf.gather(flat(x), ids(x), axis=1), tf.where(flat(x) > 0.5)
        ),
        "scatters": lambda x: (
            tf.scatter_nd(ids(x)[:, None], flat(x), [5, 8])
            + tf.math.unsorted_segment_sum(flat(x), ids(x), 5)
        ),
        "ranks": lambda x: (tf.math.top_k(x, 2), tf.unique(ids(x)), tf.one_hot(ids(x), 4)),
        "einsum": lambda x: tf.einsum("bij...,bjk...->bik", x[..., 0], x[..., 1]),
        "ranges": lambda x: tf.fill(tf.shape(x)[:2], 2) * tf.range(1, 9, 2),
        "image": lambda x: tf.image.crop_and_resize(
            tf.image.resize(x, [3, 5]), [[0, 0, 1, 1.0]], [0], [2, 2]
        ),
        "algebra": lambda x: tf.linalg.cholesky(tf.linalg.band_part(flat(x), 0, 0) + tf.eye(8)),
        "fft": lambda x: tf.signal.irfft(tf.signal.rfft(flat(x))),
        "strings": lambda x: tf.strings.to_hash_bucket_fast(
            tf.strings.substr(tf.strings.split(tf.as_string(flat(x)[0]), ".").values, 0, 2), 7
        ),
        "sparse": lambda x: tf.sparse.to_dense(tf.sparse.transpose(tf.sparse.from_dense(x))),
        "random": lambda x: x + tf.random.stateless_normal(tf.shape(x), [1, 2]),
        "branch": lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x * 2, lambda: -x),
        "scan": lambda x: tf.scan(lambda total, row: total + tf.tanh(row), flat(x)),
    }

    def graph(function):
        return graph_of(lambda: function(v1.placeholder(tf.float32, [2, 4, 4, 2], name="x")))

    graphs = {name: graph(function) for name, function in functions.items()}
    v1.disable_control_flow_v2()
    try:
        return graphs | {f"{name}_v1": graph(functions[name]) for name in ("branch", "scan")}
    finally:
        v1.enable_control_flow_v2()


def write_checkpoint(prefix):
    """A tensor of each dtype, and `table`, which is TABLE in four pieces."""
    items = [(name, "", array) for name, array in arrays_of_every_dtype().items()]
    items += [
        ("table", "200 3 0,70:-", TABLE[:70]),
        ("table", "200 3 70,100:0,1", TABLE[70:170, :1]),
        ("table", "200 3 70,100:1,2", TABLE[70:170, 1:]),
        ("table", "200 3 170,30:0,3", TABLE[170:]),
    ]
    names, specs, arrays = zip(*items)
    tensors = [tf.constant(array) for array in arrays]
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=names, shape_and_slices=specs, tensors=tensors
    )


def saved_bytes(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def numpy_files():
    x = array_of("float32", (2, 3, 2))
    files = {dtype: saved_bytes(np.save, a) for dtype, a in arrays_of_every_dtype().items()}
    return files | {
        "fortran": saved_bytes(np.save, np.asfortranarray(x).astype(">f8")),
        "unicode": saved_bytes(np.save, np.array(WORDS)),
        "stored": saved_bytes(np.savez, x=x, y=x[0]),
        "deflated": saved_bytes(np.savez_compressed, x),
    }


def text_files():
    rows = [{"age": 31, "text": "a b", "rate": 0.5}, {"age": 7, "text": {"b64": "/w=="}, "rate": 1}]
    tables = {
        "plain": b"1,2,3\n4.5,-6e2,nan\n",
        "excel": "\ufeffsep=;\r\nTitle;;\r\na;b;c\r\n1,5;2;3\r\n;;\r\n".encode(),
        "named": 'age\ttext\trate\n31\t"a ""b""\nc"\t1\n'.encode("utf-16"),
        "numpy": saved_bytes(np.savetxt, WEIGHTS.T, header="a b c"),
        "pandas": b",0,1,2\n0,1,2,3\n1,4,5,6\n",
    }
    documents = {
        "array": json.dumps([[1, 2.5, float("nan")], [4, 5e30, -6]]),
        "request": json.dumps({"instances": rows}),
        "lines": "\n".join(map(json.dumps, rows)),
        "python": repr({"x": [(1, True)], "text": [b"it's"]}),
        "complex": json.dumps({"re": 1, "im": "-Infinity"}),
    }
    return tables, {name: text.encode() for name, text in documents.items()}


VERBOSE_LOG = """\
onednn_verbose,v1,info,oneDNN v3.9.0 (commit 1) onednn_verbose,info,cpu,runtime:OpenMP,nthr:1
dnnl_verbose,17.5,create:cache_miss,cpu,matmul,ref:any,undef,wei_f32::blocked:ba:f0,,,2x3:3x4,9
dnnl_verbose,exec,cpu,matmul,ref:any,undef,wei_f32::blocked:ba:f0,,,2x3:3x4,0.5
dnnl_verbose,exec,cpu,reorder,jit,undef,src_f32::blocked:ab:f0
    dst_f32::blocked:ba:f0,,,3x4,0.25
mkldnn_verbose,exec,convolution,jit,forward,fwei:gOIhw8i8o,alg:direct,mb1_g2ic8oc16_kh3kw5,5
onednn_verbose,v1,graph,exec,cpu,7,conv,relu,data:NCX,in0_f32,fpm:strict,k,dnnl,9
"""


def archive_files():
    entries = {"m/saved_model.pb": b"graph" * 9, "./m/assets/é.txt": b"a", "m\\variables\\v": b""}
    files = {name: io.BytesIO() for name in ("zip", "tar", "gz")}
    with zipfile.ZipFile(files["zip"], "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    for kind in "tar", "gz":
        with tarfile.open(fileobj=files[kind], mode=f"w:{kind}") as archive:
            for name, data in entries.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
    return {name: file.getvalue() for name, file in files.items()}


def flat_table(builder, fields):
    """A field is a number, bytes, an array, a list of texts, or a tuple of a table's fields."""

    def add(value):
        if isinstance(value, tuple):
            return flat_table(builder, value)
        if isinstance(value, bytes):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        texts = [add(item) for item in value]
        builder.StartVector(4, len(texts), 4)
        for offset in reversed(texts):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    offsets = {i: add(value) for i, value in enumerate(fields) if not isinstance(value, int)}
    builder.StartObject(len(fields))
    for i, value in enumerate(fields):
        if i in offsets:
            builder.PrependUOffsetTRelativeSlot(i, offsets[i], 0)
        else:
            builder.PrependInt32Slot(i, value, None)
    return builder.EndObject()


def tokenizer_files():
    """A model for each of TensorFlow Text's fast tokenisers, which knows only the piece "a"."""
    trie = np.zeros(256, np.uint32)
    trie[[0, 96, 97]] = 1 << 10, 1 << 10 | 1 << 8 | ord("a"), 1 << 31
    dead_ends = np.full(256, 2**32 - 1, np.uint64)
    dead_ends[96] = 1
    piece, words = np.uint32([0]), ([b"a", b"[UNK]"], np.uint8([0, 0]))
    models = {
        "normalizer": (1, trie, 1 << 30 | 1, b"b"),
        "wordpiece": (trie, dead_ends, piece, 1, 9, b"##", b"[UNK]", 1, piece, 2, 1, 1, *words),
        "encoder": (0, 1, 2, 3, 0, 0, (trie,), np.float32([-1]), 1, 1, 1, (trie,), b"aa\0"),
        "decoder": (0, 0, [b" a", b"b"], 0, 0, 1),
    }
    files = {}
    for name, fields in models.items():
        builder = flatbuffers.Builder()
        builder.Finish(flat_table(builder, fields))
        files[name] = bytes(builder.Output())
    return files


def write_seeds(folder):
    """A folder of inputs for each fuzzer."""
    scratch = Path(tempfile.mkdtemp())
    models = [write_affine(scratch / "affine"), write_lookup(scratch / "lookup")]
    as_text = write_lookup(scratch / "text", as_text=True) / "saved_model.pbtxt"
    write_checkpoint(scratch / "pieces")
    prefixes = [scratch / "pieces", *(model / "variables/variables" for model in models)]
    graphs = computing_graphs() | {"affine": affine_graph(), "constants": constants_graph()}
    binary = {name: graph.SerializeToString() for name, graph in graphs.items()}

    def bundle(prefix):
        index = Path(f"{prefix}.index").read_bytes()
        data = Path(f"{prefix}.data-00000-of-00001").read_bytes()
        return struct.pack("<I", len(index)) + index + data

    # Tensors this large are read from the file by another route.
    large = graph_of(lambda: tf.constant(np.zeros(17000, np.float32))).SerializeToString()
    tables, documents = text_files()
    seeds = {
        "archive": archive_files(),
        "checkpoint": {str(i): bundle(prefix) for i, prefix in enumerate(prefixes)},
        "connection": connection_seeds(),
        "csv": tables,
        "graph_def": binary,
        "json": documents,
        "log": {"mixed": VERBOSE_LOG.encode(), "windows": VERBOSE_LOG.encode("utf-16")},
        "lowering": binary,
        "npy": numpy_files(),
        "request": request_seeds(),
        "saved_model": {model.name: (model / "saved_model.pb").read_bytes() for model in models}
        | {"graph": binary["affine"], "large": large},
        "text_proto": {
            name: str(graphs[name]).encode() for name in ("affine", "branch", "constants")
        }
        | {"saved_model": as_text.read_bytes()},
        "tokenizers": tokenizer_files(),
    }
    for fuzzer, files in seeds.items():
        Path(folder, fuzzer).mkdir(parents=True)
        for name, contents in files.items():
            Path(folder, fuzzer, name).write_bytes(contents)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    write_seeds(sys.argv[1])
