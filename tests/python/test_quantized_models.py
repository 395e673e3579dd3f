"""Models that TensorFlow's own quantiser has written."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import headrace as hr
from oracle import assert_same, integers, normal

quantization = tf.quantization.experimental
OP_SETS = {"TF": 1, "XLA": 2, "UNIFORM_QUANTIZED": 3}
METHODS = {"static": 2, "dynamic": 3, "weights": 4}


def weights(*shape):
    return tf.Variable(normal(*shape) / np.float32(np.sqrt(np.prod(shape[:-1]))))


class Network(tf.Module):
    """A convolution, a depthwise one, dense layers and an embedding."""

    def __init__(self, has_batched_products):
        self.has_batched_products = has_batched_products
        self.convolution = [weights(3, 3, 8, 16), weights(16)]
        self.depthwise = [weights(3, 3, 16, 2), weights(32)]
        self.dense = [weights(32, 48), weights(48)]
        self.table, self.projection = weights(100, 16), weights(16, 48)

    @tf.function(
        input_signature=[
            tf.TensorSpec([None, 9, 9, 8], tf.float32, "image"),
            tf.TensorSpec([None, 5], tf.int32, "ids"),
        ]
    )
    def serve(self, image, ids):
        x = tf.nn.conv2d(image, self.convolution[0], 2, "SAME")
        x = tf.nn.relu(tf.nn.bias_add(x, self.convolution[1]))
        x = tf.nn.depthwise_conv2d(x, self.depthwise[0], [1, 1, 1, 1], "SAME")
        x = tf.nn.relu6(tf.nn.bias_add(x, self.depthwise[1]))
        scores = tf.nn.bias_add(tf.matmul(tf.reduce_max(x, [1, 2]), self.dense[0]), self.dense[1])
        words = tf.matmul(tf.reshape(tf.gather(self.table, ids), [-1, 16]), self.projection)
        results = {"features": x, "scores": scores, "words": words}
        if self.has_batched_products:
            rows = tf.abs(tf.reshape(words, [-1, 5, 48]))
            results["einsum"] = tf.einsum("abc,dc->abd", rows, self.dense[0])
            results["pairs"] = tf.matmul(rows, rows, transpose_b=True)
        return results


def inputs(batch):
    return {"image": normal(batch, 9, 9, 8), "ids": integers(batch, 5, high=100)}


def ops_in(folder):
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    graph = saved.meta_graphs[0].graph_def
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    return {node.op for body in bodies for node in body}


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


XLA_OPS = {"XlaConvV2", "XlaDotV2"}
UNIFORM_OPS = {"UniformQuantizedConvolution", "UniformQuantizedDot", "UniformQuantizedAdd"}
HYBRID_OPS = {"UniformQuantizedConvolutionHybrid", "UniformQuantizedDotHybrid"}


# TensorFlow refuses the other combinations, or crashes on them.
@pytest.mark.parametrize(
    ("op_set", "method", "per_channel", "ops"),
    [
        ("XLA", "static", False, XLA_OPS),
        slow("XLA", "static", True, XLA_OPS),
        slow("XLA", "dynamic", False, XLA_OPS),
        slow("XLA", "weights", False, XLA_OPS),
        slow("XLA", "weights", True, XLA_OPS),
        slow("UNIFORM_QUANTIZED", "static", False, UNIFORM_OPS),
        slow("UNIFORM_QUANTIZED", "dynamic", False, HYBRID_OPS),
        ("UNIFORM_QUANTIZED", "dynamic", True, HYBRID_OPS),
        slow("TF", "static", False, {"Round"}),
        slow("TF", "dynamic", False, {"Floor"}),
    ],
)
def test_a_quantised_model_gives_tensorflows_answers(tmp_path, op_set, method, per_channel, ops):
    # The quantiser has no batched product in the uniform op set.
    network = Network(has_batched_products=op_set != "UNIFORM_QUANTIZED")
    original, folder = tmp_path / "original", tmp_path / "quantised"
    tf.saved_model.save(network, str(original), signatures=network.serve)
    options = quantization.QuantizationOptions(
        quantization_method=quantization.QuantizationMethod(preset_method=METHODS[method]),
        op_set=OP_SETS[op_set],
        enable_per_channel_quantization=per_channel,
        min_num_elements_for_weights=1,
        signature_keys=["serving_default"],
        tags=["serve"],
    )
    examples = [inputs(4)] if method == "static" else None
    reference = quantization.quantize_saved_model(str(original), str(folder), options, examples)
    assert ops <= ops_in(folder)

    model = hr.load(folder)
    for batch in (3, 6):
        feeds = inputs(batch)
        expected = reference.signatures["serving_default"](**feeds)
        results = model.run(feeds)
        assert results.keys() == expected.keys()
        for name, want in expected.items():
            assert_same(results[name], want.numpy(), label=name)
