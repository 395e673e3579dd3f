"""Continues a prompt with Hugging Face's own `generate`, on headrace.

It needs `pip install "transformers<5" tf-keras`, and downloads the model.
"""

import argparse
import time

import transformers
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from transformers.modeling_tf_pytorch_utils import load_pytorch_state_dict_in_tf2_model

import headrace as hr


def load(name):
    """Does what `from_pretrained` does, which in transformers 4.57 fails on safetensors files."""
    config = transformers.AutoConfig.from_pretrained(name)
    kind = "TFAutoModelForSeq2SeqLM" if config.is_encoder_decoder else "TFAutoModelForCausalLM"
    model = getattr(transformers, kind).from_config(config)
    model.build_in_name_scope()
    weights = load_file(hf_hub_download(name, "model.safetensors"))
    return load_pytorch_state_dict_in_tf2_model(model, weights)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The old mill by the river")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="or google-t5/t5-small")
    parser.add_argument("--tokens", type=int, default=40, help="the most tokens to add")
    parser.add_argument("--beams", type=int, default=1, help="more than 1 is a beam search")
    parser.add_argument("--seed", type=int, help="sample, with this seed")
    parser.add_argument("--precision", help="such as int8-weights; default: the model's own")
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = load(arguments.model)
    precision = {"precision": arguments.precision} if arguments.precision else {}
    generate = hr.function(model.generate, **precision)

    request = dict(tokenizer(arguments.prompt, return_tensors="tf"))
    request |= {"max_new_tokens": arguments.tokens, "num_beams": arguments.beams}
    if arguments.seed is not None:
        request |= {"do_sample": True, "seed": [arguments.seed, 0]}
    generate(**request)  # The first call traces and compiles.
    start = time.perf_counter()
    tokens = generate(**request)
    seconds = time.perf_counter() - start
    print(tokenizer.decode(tokens[0], skip_special_tokens=True))
    print(f"({1e3 * seconds:.0f} ms)")


if __name__ == "__main__":
    main()
