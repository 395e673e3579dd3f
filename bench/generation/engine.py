"""usage: engine.py TASK ENGINE THREADS

Holds one engine with one task. It prints a line of JSON after the first answer, and another for
each line "run SECONDS" that it reads.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from catalogue import PEERS
from generation.tasks import NEW_TOKENS, TASKS, folder_of
from worker import run, usage

# Gives a sequence that ends with the new tokens.
Generate = Callable[[], Sequence[int]]


def on_xla(task: str, engine: str, threads: int, prompt: np.ndarray) -> Generate:
    import tensorflow as tf

    model = tf.saved_model.load(folder_of(task) / "saved_model")
    inputs = {"input_ids": tf.constant(prompt), "attention_mask": tf.ones_like(prompt)}
    compiled = tf.function(lambda x: model.signatures["serving_default"](**x), jit_compile=True)
    return lambda: compiled(inputs)["tokens"].numpy()[0]


def on_headrace(task: str, engine: str, threads: int, prompt: np.ndarray) -> Generate:
    import headrace

    _, _, precision = engine.partition("-")
    options = {"precision": precision} if precision else {}
    model = headrace.load(folder_of(task) / "saved_model", threads=threads, **options)
    inputs = {"input_ids": prompt, "attention_mask": np.ones_like(prompt)}
    return lambda: model.run(inputs)["tokens"][0]


def on_ctranslate2(task: str, engine: str, threads: int, prompt: np.ndarray) -> Generate:
    sys.path.append(str(PEERS))
    import ctranslate2

    kind = ctranslate2.Translator if TASKS[task].has_encoder else ctranslate2.Generator
    model = kind(str(folder_of(task) / "ctranslate2"), compute_type="int8", intra_threads=threads)
    batch = [[str(token) for token in prompt[0]]]

    def generate() -> list[int]:
        if TASKS[task].has_encoder:
            results = model.translate_batch(batch, beam_size=1, max_decoding_length=NEW_TOKENS)
            return [int(token) for token in results[0].hypotheses[0]]
        # Without the prompt in its result, it reads the whole prompt in one pass.
        results = model.generate_batch(batch, max_length=NEW_TOKENS, include_prompt_in_result=False)
        return results[0].sequences_ids[0]

    return generate


def main(task: str, engine: str, threads: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    load = {"tensorflow": on_xla, "headrace": on_headrace, "ctranslate2": on_ctranslate2}
    prompt = np.load(folder_of(task) / "tokens.npz")["prompt"]
    generate = load[engine.split("-")[0]](task, engine, int(threads), prompt)
    start = time.monotonic()
    tokens = [int(token) for token in generate()[-NEW_TOKENS:]]
    first = {"first_call": time.monotonic() - start, "tokens": tokens}
    print(json.dumps(first), file=replies, flush=True)
    for request in sys.stdin:
        reply = run(generate, float(request.split()[1]))
        print(json.dumps(reply | usage()), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
