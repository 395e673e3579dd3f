"""usage: run_text.py TEXT

Times tokenisers on the lines of a file, beside TensorFlow Text, with vocabularies made from that
file. The two take turns on batches that never repeat, and every result is compared.
"""

import collections
import io
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_text as text

import headrace as hr

VOCABULARY_SIZE = 4000
BATCHES = 70  # Of each size. The first ten are not timed.


def tokenizers(lines: list[str]) -> dict[str, Any]:
    words = collections.Counter(re.findall(r"\w+|\S", " ".join(lines).lower()))
    letters = sorted(set("".join(words)))
    common = [word for word, _ in words.most_common(VOCABULARY_SIZE)]
    endings = ["##" + ending for ending in letters + [word[-3:] for word in common]]
    pieces = list(dict.fromkeys(["[UNK]", *letters, *common, *endings]))
    entries = tf.lookup.KeyValueTensorInitializer(pieces, tf.range(len(pieces), dtype=tf.int64))
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=VOCABULARY_SIZE, minloglevel=2
    )
    return {
        "BertTokenizer": text.BertTokenizer(
            tf.lookup.StaticVocabularyTable(entries, 1), lower_case=True
        ),
        "FastBertTokenizer": text.FastBertTokenizer(pieces, lower_case_nfd_strip_accents=True),
        "SentencepieceTokenizer": text.SentencepieceTokenizer(model.getvalue()),
        "WhitespaceTokenizer": text.WhitespaceTokenizer(),
    }


def race(name: str, tokenizer: Any, lines: list[str]) -> None:
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def serve(texts: Any) -> dict[str, Any]:
        return {"tokens": tokenizer.tokenize(texts).merge_dims(1, -1).to_tensor()}

    module = tf.Module()
    module.tokenizer = tokenizer
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, signatures=serve)
        model = hr.load(folder)
    theirs = serve.get_concrete_function()
    engines = [
        lambda x: theirs(tf.constant(x))["tokens"].numpy(),
        lambda x: model(texts=x)["tokens"],
    ]
    unused = iter(lines)
    for size in 1, 32:
        seconds: list[list[float]] = [[], []]
        for _ in range(min(BATCHES, len(lines) // 33)):
            batch = np.array([next(unused).encode() for _ in range(size)], object)
            results = []
            for engine, times in zip(engines, seconds):
                start = time.perf_counter()
                results.append(engine(batch))
                times.append(time.perf_counter() - start)
            np.testing.assert_array_equal(*results)
        slow, fast = (1e6 * statistics.median(times[10:]) for times in seconds)
        print(f"{name:24}{size:3} lines {slow:8.0f} µs {fast:8.0f} µs {slow / fast:6.1f}×")


def main(path: str) -> None:
    lines = [line for line in Path(path).read_text().splitlines() if line.strip()]
    print(f"{'median':33} TensorFlow    headrace")
    for name, tokenizer in tokenizers(lines).items():
        race(name, tokenizer, lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
