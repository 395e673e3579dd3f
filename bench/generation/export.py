"""usage: export.py TASK

Saves a model's own greedy `generate`, with a prompt and the tokens that TensorFlow gives for it.
"""

import sys

import numpy as np
import tensorflow as tf
import transformers

from generation.tasks import NEW_TOKENS, TASKS, folder_of
from prepare import writing
from pretrained import readable_safetensors


def main(name: str) -> None:
    task = TASKS[name]
    kind = "TFAutoModelForSeq2SeqLM" if task.has_encoder else "TFAutoModelForCausalLM"
    with readable_safetensors():
        model = getattr(transformers, kind).from_pretrained(task.model, use_safetensors=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(task.model)
    prompt = np.array([tokenizer(task.prompt).input_ids], np.int32)
    names = "input_ids", "attention_mask"

    @tf.function(input_signature=[tf.TensorSpec(prompt.shape, tf.int32, key) for key in names])
    def generate(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        tokens = model.generate(input_ids, attention_mask=attention_mask, max_new_tokens=NEW_TOKENS)
        return {"tokens": tokens}

    tokens = tf.function(generate, jit_compile=True)(prompt, np.ones_like(prompt))["tokens"]
    module = tf.Module()
    module.weights = list(model.weights)
    with writing(folder_of(name) / "tokens.npz") as temporary:
        tf.saved_model.save(module, str(temporary.parent / "saved_model"), signatures=generate)
        np.savez(temporary, prompt=prompt, answer=tokens.numpy()[0, -NEW_TOKENS:])


if __name__ == "__main__":
    main(*sys.argv[1:])
