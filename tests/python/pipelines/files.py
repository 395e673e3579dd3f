"""The files that the random pipelines read."""

import dataclasses
from pathlib import Path

import numpy as np
import tensorflow as tf


@dataclasses.dataclass
class Files:
    # The names of the TFRecord files for each kind of compression.
    records: dict[str, list[str]]
    images: list[str]
    text: str


def example(number):
    def integers(values):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))

    word = tf.train.Feature(bytes_list=tf.train.BytesList(value=[b"w" * (number % 4)]))
    features = {"id": integers([number]), "tokens": integers(range(number % 6)), "word": word}
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def write_files(folder: Path) -> Files:
    files = Files({}, [], str(folder / "lines.txt"))
    for compression in "", "GZIP", "ZLIB":
        for shard, count in enumerate([5, 0, 9, 1, 4]):
            name = str(folder / f"{compression}{shard}.tfrecord")
            with tf.io.TFRecordWriter(name, compression) as writer:
                for i in range(count):
                    writer.write(example(10 * shard + i))
            files.records.setdefault(compression, []).append(name)
    rng = np.random.default_rng(0)
    for i in range(9):
        pixels = rng.integers(0, 256, (8 + i, 16 - i, 3), dtype="uint8")
        encode, suffix = (tf.io.encode_png, "png") if i % 2 else (tf.io.encode_jpeg, "jpg")
        files.images.append(str(folder / f"image{i}.{suffix}"))
        tf.io.write_file(files.images[-1], encode(pixels))
    Path(files.text).write_text("".join(f"line {i}\n" for i in range(11)))
    return files
