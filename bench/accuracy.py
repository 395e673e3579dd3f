"""Measures what each precision costs three pretrained models, on a text such as WikiText-2's.

The models are downloaded from Hugging Face. Each is exported, and the export's own float32 on
headrace is the reference, once its first answer has been checked against TensorFlow's.
"""

import argparse
import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import transformers

import headrace
import report
from catalogue import CACHE
from pretrained import readable_safetensors

SHORTEST_SENTENCE = 5  # In words.
LONGEST_SENTENCE = 128  # In tokens.
WINDOW = 1024


def sentences(text: str, tokenizer: Any) -> Iterator[list[int]]:
    """WikiText has a space on each side of a full stop, and its headings start with `=`."""
    for line in text.splitlines():
        for sentence in [] if line.lstrip().startswith("=") else line.split(" . "):
            if len(sentence.split()) >= SHORTEST_SENTENCE:
                yield tokenizer.encode(sentence, truncation=True, max_length=LONGEST_SENTENCE)


def windows(text: str, tokenizer: Any) -> Iterator[list[int]]:
    tokens = tokenizer.encode(text, verbose=False)
    for start in range(0, len(tokens) - WINDOW + 1, WINDOW):
        yield tokens[start : start + WINDOW]


def embedding(model: Any, ids: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(model(input_ids=ids).last_hidden_state, 1)


def logits(model: Any, ids: tf.Tensor) -> tf.Tensor:
    return model(input_ids=ids).logits


def surprise(model: Any, ids: tf.Tensor) -> tf.Tensor:
    """The mean negative log-likelihood of each token after the first."""
    scores = model(input_ids=ids, use_cache=False).logits[:, :-1]
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], scores), 1)


def mean_cosine(got: np.ndarray, want: np.ndarray) -> str:
    lengths = np.linalg.norm(got, axis=1) * np.linalg.norm(want, axis=1)
    return f"mean cosine {((got * want).sum(1) / lengths).mean():.5f}"


def labels_kept(got: np.ndarray, want: np.ndarray) -> str:
    return f"{(got.argmax(1) == want.argmax(1)).mean():.2%} of the labels kept"


def perplexity(got: np.ndarray, want: np.ndarray) -> str:
    ours, theirs = math.exp(got.mean()), math.exp(want.mean())
    return f"perplexity {ours:.2f} against {theirs:.2f}, {ours / theirs - 1:+.2%}"


class Task(NamedTuple):
    model: str
    loader: str
    cut: Callable[[str, Any], Iterator[list[int]]]
    answer: Callable[[Any, tf.Tensor], tf.Tensor]
    verdict: Callable[[np.ndarray, np.ndarray], str]
    precisions: list[str]


TASKS = {
    "minilm": Task(
        "sentence-transformers/all-MiniLM-L6-v2",
        "TFAutoModel",
        sentences,
        embedding,
        mean_cosine,
        ["int8"],
    ),
    "sst2": Task(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "TFAutoModelForSequenceClassification",
        sentences,
        logits,
        labels_kept,
        ["int8"],
    ),
    "gpt2": Task(
        "openai-community/gpt2",
        "TFAutoModelForCausalLM",
        windows,
        surprise,
        perplexity,
        ["int8-weights", "int4-weights"],
    ),
}


def export(task: Task, folder: Path, first: np.ndarray) -> None:
    with readable_safetensors():
        model = getattr(transformers, task.loader).from_pretrained(task.model)
    signature = [tf.TensorSpec([1, None], tf.int32, "ids")]
    serve = tf.function(lambda ids: {"answer": task.answer(model, ids)}, signature)
    module = tf.Module()
    module.weights = list(model.weights)
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    tf.saved_model.save(module, str(partial), signatures=serve)
    got = headrace.load(partial)(ids=first)["answer"]
    np.testing.assert_allclose(got, serve(first)["answer"], rtol=1e-3, atol=1e-4)
    partial.rename(folder)


def measure(name: str, text: str, options: argparse.Namespace) -> Iterator[list[str]]:
    task, folder = TASKS[name], CACHE / "accuracy" / name
    tokenizer = transformers.AutoTokenizer.from_pretrained(task.model)
    samples = [np.int32([ids]) for ids in task.cut(text, tokenizer)][:: options.every]
    if not samples:
        raise SystemExit(f"{options.text} is too short for {name}")
    if not folder.exists():
        export(task, folder, samples[0])

    def answers(precision: str | None) -> np.ndarray:
        model = headrace.load(folder, precision=precision)
        return np.concatenate([model(ids=ids)["answer"] for ids in samples]).astype(float)

    reference = answers(None)
    for precision in options.precisions or task.precisions:
        yield [name, precision, f"{len(samples):,}", task.verdict(answers(precision), reference)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file of English text")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--precisions", nargs="+", help="default: those that suit each model")
    parser.add_argument("--every", type=int, default=1, help="take one sample in so many")
    options = parser.parse_args()
    text = options.text.read_text()
    rows = [row for name in options.tasks for row in measure(name, text, options)]
    print(report.table([["model", "precision", "samples", "result"], *rows]))


if __name__ == "__main__":
    main()
