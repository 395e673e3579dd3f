"""Times BERT Base exported with open batch and length, beside its exports for fixed shapes.

The open export first meets two other shapes, so that the timed calls use its plan for any size.
"""

import argparse
import os
import statistics
import tempfile
import time

os.environ |= {"HEADRACE_STRICT": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import headrace as hr

SHAPES = [(1, 128), (8, 128), (1, 384)]
EARLIER_SHAPES = [(2, 9), (3, 20)]
VOCABULARY, WIDTH, HEADS, DEPTH, LONGEST = 30522, 768, 12, 12, 512


def bert() -> keras.Model:
    ids, positions, mask = (keras.Input((None,), dtype="int32") for _ in range(3))
    x = layers.Embedding(VOCABULARY, WIDTH)(ids) + layers.Embedding(LONGEST, WIDTH)(positions)
    x = layers.LayerNormalization(epsilon=1e-12)(x)
    visible = keras.ops.cast(keras.ops.expand_dims(mask, 1), "bool")
    for _ in range(DEPTH):
        attended = layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(x, x, attention_mask=visible)
        x = layers.LayerNormalization(epsilon=1e-12)(x + attended)
        mixed = layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, activation="gelu")(x))
        x = layers.LayerNormalization(epsilon=1e-12)(x + mixed)
    logits = layers.Dense(2)(layers.Dense(WIDTH, activation="tanh")(x[:, 0]))
    return keras.Model([ids, positions, mask], logits)


def export(folder: str) -> None:
    """Writes one signature for each shape, and one for any."""
    model = bert()

    @tf.function(autograph=False)
    def classify(ids: tf.Tensor, mask: tf.Tensor) -> dict[str, tf.Tensor]:
        positions = tf.range(tf.shape(ids)[1])[None]
        return {"logits": model([ids, positions, mask])}

    module = tf.Module()
    module.weights = [weight.value for weight in model.weights]
    signatures = {
        f"{batch}x{length}": classify.get_concrete_function(
            *[tf.TensorSpec([batch, length], tf.int32, name) for name in ("ids", "mask")]
        )
        for batch, length in [(None, None), *SHAPES]
    }
    tf.saved_model.save(module, folder, signatures)


def request(shape: tuple[int, int]) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(0, VOCABULARY, shape, dtype="int32")
    return {"ids": ids, "mask": np.ones_like(ids)}


def seconds(model: hr.Model, inputs: dict[str, np.ndarray]) -> float:
    start = time.perf_counter()
    model(**inputs)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="the calls of each export and shape")
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        export(folder)
        any_shape = hr.load(folder, signature="NonexNone")
        for shape in EARLIER_SHAPES:
            any_shape(**request(shape))
        for shape in SHAPES:
            name, inputs = "{}x{}".format(*shape), request(shape)
            models = any_shape, any_shape.signatures[name]
            np.testing.assert_allclose(*(m(**inputs)["logits"] for m in models), atol=1e-4)
            turns = [[seconds(model, inputs) for model in models] for _ in range(rounds)]
            ours, fixed = (statistics.median(times) * 1e3 for times in zip(*turns, strict=True))
            print(f"{name}: open {ours:.0f} ms, fixed {fixed:.0f} ms, ratio {ours / fixed:.2f}")


if __name__ == "__main__":
    main()
