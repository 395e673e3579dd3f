"""usage: convert.py TASK

Writes a model for CTranslate2, in int8. Its own converter needs PyTorch, so this fills its
description of the model straight from the arrays. Each token is named by its number.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from catalogue import PEERS
from generation.tasks import TASKS, folder_of

sys.path.append(str(PEERS))

Arrays = dict[str, np.ndarray]


def gpt2(config: dict[str, Any], arrays: Arrays) -> Any:
    from ctranslate2 import specs

    def fill_norm(norm: Any, name: str) -> None:
        norm.gamma, norm.beta = arrays[f"{name}.weight"], arrays[f"{name}.bias"]

    def fill_dense(dense: Any, name: str) -> None:
        dense.weight, dense.bias = arrays[f"{name}.weight"].T.copy(), arrays[f"{name}.bias"]

    model = specs.TransformerDecoderModelSpec.from_config(
        config["n_layer"], config["n_head"], activation=specs.Activation.GELUTanh
    )
    decoder = model.decoder
    decoder.scale_embeddings = False
    decoder.embeddings.weight = decoder.projection.weight = arrays["wte.weight"]
    decoder.position_encodings.encodings = arrays["wpe.weight"]
    fill_norm(decoder.layer_norm, "ln_f")
    for number, layer in enumerate(decoder.layer):
        fill_norm(layer.self_attention.layer_norm, f"h.{number}.ln_1")
        fill_norm(layer.ffn.layer_norm, f"h.{number}.ln_2")
        products = [*layer.self_attention.linear, layer.ffn.linear_0, layer.ffn.linear_1]
        for dense, name in zip(products, ["attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"]):
            fill_dense(dense, f"h.{number}.{name}")
    model.register_vocabulary([str(token) for token in range(config["vocab_size"])])
    model.config.bos_token = model.config.unk_token = str(config["bos_token_id"])
    model.config.eos_token = str(config["eos_token_id"])
    return model


def t5(config: dict[str, Any], arrays: Arrays) -> Any:
    from ctranslate2 import specs

    def fill_attention(attention: Any, sublayer: str, kind: str, products: list[str]) -> None:
        attention.queries_scale = 1.0
        attention.layer_norm.gamma = arrays[f"{sublayer}.layer_norm.weight"]
        for dense, letters in zip(attention.linear, products, strict=True):
            dense.weight = np.vstack([arrays[f"{sublayer}.{kind}.{x}.weight"] for x in letters])

    def fill_stack(stack: Any, name: str) -> None:
        stack.scale_embeddings = False
        stack.layer_norm.gamma = arrays[f"{name}.final_layer_norm.weight"]
        bias = arrays[f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        for number, layer in enumerate(stack.layer):
            block = f"{name}.block.{number}.layer"
            fill_attention(layer.self_attention, f"{block}.0", "SelfAttention", ["qkv", "o"])
            layer.self_attention.relative_attention_bias = bias
            layer.self_attention.relative_attention_max_distance = np.int32(
                config.get("relative_attention_max_distance", 128)
            )
            if name == "decoder":
                fill_attention(layer.attention, f"{block}.1", "EncDecAttention", ["q", "kv", "o"])
            last = f"{block}.{2 if name == 'decoder' else 1}"
            layer.ffn.layer_norm.gamma = arrays[f"{last}.layer_norm.weight"]
            layer.ffn.linear_0.weight = arrays[f"{last}.DenseReluDense.wi.weight"]
            layer.ffn.linear_1.weight = arrays[f"{last}.DenseReluDense.wo.weight"]

    model = specs.TransformerSpec.from_config(
        config["num_layers"], config["num_heads"], relative_attention_bias=True, rms_norm=True
    )
    fill_stack(model.encoder, "encoder")
    fill_stack(model.decoder, "decoder")
    for tied in model.encoder.embeddings[0], model.decoder.embeddings, model.decoder.projection:
        tied.weight = arrays["shared.weight"]
    model.decoder.scale_outputs = config["d_model"] ** -0.5
    vocabulary = [str(token) for token in range(config["vocab_size"])]
    model.register_source_vocabulary(vocabulary)
    model.register_target_vocabulary(vocabulary)
    start = str(config["decoder_start_token_id"])
    model.config.bos_token = model.config.unk_token = model.config.decoder_start_token = start
    model.config.eos_token = str(config["eos_token_id"])
    return model


def main(name: str) -> None:
    source = TASKS[name].model
    config = json.loads(Path(hf_hub_download(source, "config.json")).read_text())
    stored = load_file(hf_hub_download(source, "model.safetensors"))
    arrays = {key.removeprefix("transformer."): array for key, array in stored.items()}
    model = {"gpt2": gpt2, "t5": t5}[config["model_type"]](config, arrays)
    model.validate()
    model.optimize(quantization="int8")
    unfinished = folder_of(name) / "ctranslate2.partial"
    unfinished.mkdir(parents=True, exist_ok=True)
    model.save(str(unfinished))
    unfinished.rename(folder_of(name) / "ctranslate2")


if __name__ == "__main__":
    main(*sys.argv[1:])
