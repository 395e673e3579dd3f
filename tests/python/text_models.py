"""Tiny Hugging Face models with random weights, and their `generate` as a function to trace."""

import numpy as np
import tensorflow as tf
import transformers

VOCABULARY = 61
END = 1
STRATEGIES = {
    "greedy": {},
    "beam": {"num_beams": 3},
    "sampling": {"do_sample": True, "top_k": 20, "top_p": 0.95, "temperature": 1.5, "seed": [3, 4]},
}


def _gpt2(layers):
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, n_positions=256, n_embd=32, n_layer=layers, n_head=2
    )
    config.bos_token_id = config.eos_token_id = END
    config.pad_token_id = 0
    return transformers.TFGPT2LMHeadModel(config)


def _t5(layers):
    config = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=32, d_kv=16, d_ff=48, num_layers=layers, num_heads=2
    )
    config.decoder_start_token_id = 0
    return transformers.TFT5ForConditionalGeneration(config)


def _whisper(layers):
    sizes = {"layers": layers, "attention_heads": 2, "ffn_dim": 48}
    config = transformers.WhisperConfig(
        vocab_size=VOCABULARY,
        num_mel_bins=8,
        d_model=32,
        max_source_positions=10,
        max_target_positions=256,
        pad_token_id=0,
        bos_token_id=END,
        eos_token_id=END,
        decoder_start_token_id=2,
        suppress_tokens=[5, 7],
        begin_suppress_tokens=[END, 9],
        forced_decoder_ids=[[1, 3], [2, 4]],
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
    )
    return transformers.TFWhisperForConditionalGeneration(config)


FAMILIES = {"gpt2": _gpt2, "t5": _t5, "whisper": _whisper}


def tiny_model(family, layers):
    """Its weights are large enough for each token to depend on those before it."""
    model = FAMILIES[family](layers)
    model.build_in_name_scope()
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if weight.shape.rank > 1:
            weight.assign(rng.normal(0, 0.3, weight.shape))
    return model


def request(family, batch, length, seed=0):
    """The arguments of `generate`. The last prompt of a batch is padded."""
    rng = np.random.default_rng(seed)
    if family == "whisper":
        return {"input_features": rng.normal(size=(batch, 8, 20)).astype(np.float32)}
    mask = np.ones((batch, length), np.int32)
    if batch > 1:
        mask[-1, slice(2) if family == "gpt2" else slice(-2, None)] = 0
    tokens = rng.integers(2, VOCABULARY, (batch, length)).astype(np.int32)
    return {"input_ids": tokens * mask, "attention_mask": mask}


def generator(model, strategy, **options):
    return lambda inputs: {"tokens": model.generate(**inputs, **STRATEGIES[strategy], **options)}


def signature_of(inputs, open_length=False):
    def spec(name, x):
        return tf.TensorSpec([len(x), None] if open_length else x.shape, x.dtype, name)

    return [{name: spec(name, x) for name, x in inputs.items()}]


def export(model, traced, path):
    module = tf.Module()
    module.weights = list(model.weights)
    tf.saved_model.save(module, str(path), signatures=traced)
