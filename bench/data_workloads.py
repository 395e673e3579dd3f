"""Workloads whose input pipeline is a large part of their work. Each is tuned for TensorFlow as its
guide to tf.data advises: parallel maps, maps over whole batches where they can be, and a prefetch.

FITS has the same form as in workloads.py.
"""

import os
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from catalogue import CACHE
from extra_workloads import augmented_images
from workloads import _images, _rng


def dataset_loop(decorate, jit_compile=False, samples=60_000, batch=32):
    """Returns a function that trains an epoch in a loop within `decorate`, and gives its loss.

    XLA cannot compile a loop over a dataset, so `jit_compile` applies to the step.
    """
    _rng()
    stack = [layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10)]
    model = keras.Sequential([keras.Input((28, 28, 1)), *stack])
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)

    @decorate(jit_compile=jit_compile)
    def step(images, labels):
        with tf.GradientTape() as tape:
            logits = model(images, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return loss

    @decorate
    def epoch(dataset):
        total, steps = 0.0, 0.0
        for images, labels in dataset:
            total += step(images, labels)
            steps += 1.0
        return total / steps

    images, labels = (part[:samples] for part in _images())
    data = tf.data.Dataset.from_tensor_slices((np.uint8(images * 255), labels))
    data = data.shuffle(10_000).batch(batch, drop_remainder=True)
    data = data.map(lambda x, y: (tf.cast(x, tf.float32) / 255, y), tf.data.AUTOTUNE)
    data = data.prefetch(tf.data.AUTOTUNE)
    return lambda: [epoch(data).numpy()]


def _as_jpeg_files(workload, count, picture):
    """Writes `picture(image)` for each of Fashion-MNIST's first images. Gives names and labels."""
    folder = CACHE / workload / f"pictures{count}"
    images, labels = (part[:count] for part in _images())
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        for i, image in enumerate(images):
            encoded = tf.io.encode_jpeg(tf.cast(picture(image), tf.uint8), quality=85)
            (partial / f"{i}.jpg").write_bytes(encoded.numpy())
        os.replace(partial, folder)
    return [str(folder / f"{i}.jpg") for i in range(count)], labels


def augmented_jpegs(samples=4096, batch=64, optimizer="adam"):
    """`augmented_images`, with each image read from a JPEG file."""
    read = lambda name: tf.cast(tf.io.decode_jpeg(tf.io.read_file(name), 1), tf.float32) / 255
    files = _as_jpeg_files("augmented_jpegs", samples, lambda image: image * 255)
    return augmented_images(samples, batch, optimizer, files, read)


def jpeg_files(samples=2048, batch=32, optimizer="adam"):
    """Each epoch reads, decodes, resizes, crops, flips and recolours files while a CNN trains.

    The files are like those of Imagenette-160: 160 pixels high, up to 240 wide, and about 7 KB.
    """
    rng = np.random.default_rng(0)

    def photograph(image):
        size = 160, int(rng.integers(160, 241))
        texture = tf.image.resize(rng.uniform(0, 70, (40, 50, 3)), size)
        return tf.image.resize(image, size) * rng.uniform(120, 185, 3) + texture

    names, labels = _as_jpeg_files("jpeg_files", samples, photograph)
    _rng()

    def load(index, example):
        name, label = example
        seeds = tf.random.split(tf.stack([index, 1]), 4)
        image = tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(name), 3), (72, 72)) / 255
        image = tf.image.stateless_random_crop(image, (64, 64, 3), seeds[0])
        image = tf.image.stateless_random_flip_left_right(image, seeds[1])
        image = tf.image.stateless_random_brightness(image, 0.1, seeds[2])
        return tf.image.stateless_random_contrast(image, 0.8, 1.2, seeds[3]), label

    data = tf.data.Dataset.from_tensor_slices((names, labels)).shuffle(samples)
    data = data.enumerate().map(load, tf.data.AUTOTUNE).batch(batch).prefetch(tf.data.AUTOTUNE)
    stack = []
    for filters in 16, 32, 64:
        stack += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D()]
    stack += [layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input((64, 64, 3)), *stack])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model, data, None, None


LOOPS = {"dataset_loop": dataset_loop}
FITS = {f.__name__: f for f in (augmented_jpegs, jpeg_files)}
