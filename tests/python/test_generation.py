"""Hugging Face's own `generate`, as exported and under `hr.function`, gives TensorFlow's tokens."""

import functools
import json
import re

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from staging import compiled_stages, dumped
from text_models import FAMILIES, STRATEGIES, export, generator, request, signature_of, tiny_model

NEW_TOKENS = 24
QUICK = {("gpt2", "greedy"), ("t5", "beam")}
CASES = [
    pytest.param(family, strategy, marks=[] if (family, strategy) in QUICK else pytest.mark.slow)
    for family in FAMILIES
    for strategy in STRATEGIES
]

model_of = functools.cache(tiny_model)


def traced(model, signature, strategy, **options):
    # Whisper's `generate` drops its `seed`, and draws one from TensorFlow's global generator.
    tf.random.set_seed(5)
    return hr.function(generator(model, strategy, **options), signature)


@pytest.mark.parametrize(("family", "strategy"), CASES)
def test_generation_gives_tensorflows_tokens(family, strategy, tmp_path):
    model = model_of(family, layers=1 if (family, strategy) in QUICK else 2)
    inputs = request(family, batch=2, length=5)
    function = traced(model, signature_of(inputs), strategy, max_new_tokens=NEW_TOKENS)
    theirs = function.get_concrete_function()
    want = theirs(tf.nest.map_structure(tf.constant, inputs))["tokens"].numpy()
    assert len(np.unique(want[:, -NEW_TOKENS:])) > 3, "the model must have something to say"

    np.testing.assert_array_equal(function(inputs)["tokens"], want)
    export(model, theirs, tmp_path)
    with dumped("plan") as plans:
        np.testing.assert_array_equal(hr.load(tmp_path).run(inputs)["tokens"], want)

    (plan,) = plans
    trip = plan[plan.index("\nloop") :]
    assert re.search(r"^ +matmul .* tasks=r\d", trip, re.M), "attention reads a changing length"
    # The smallest cache has this many elements.
    cache = 2 * 2 * (NEW_TOKENS - 1) * 16
    copied = [int(count) for count in re.findall(r"^ +copy (\d+) float32", trip, re.M)]
    joined = [
        np.prod(json.loads(shape)) for shape in re.findall(r"^ +concat (\[.*?\])", trip, re.M)
    ]
    assert max(copied + joined) < cache


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "t5"])
@pytest.mark.parametrize(
    "options", [{"max_new_tokens": NEW_TOKENS}, {"max_length": 30, "num_beams": 2}]
)
def test_one_plan_serves_prompts_of_any_length(family, options):
    prompts = [request(family, batch=2, length=length, seed=length) for length in (5, 11, 7)]
    signature = signature_of(prompts[0], open_length=True)
    function = traced(model_of(family, layers=1), signature, "greedy", **options)
    with compiled_stages() as stages:
        for inputs in prompts:
            want = function.get_concrete_function()(tf.nest.map_structure(tf.constant, inputs))
            np.testing.assert_array_equal(function(inputs)["tokens"], want["tokens"])
    assert len(stages) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"min_length": 12, "repetition_penalty": 1.3, "bad_words_ids": [[16], [40, 58]]},
        {"forced_bos_token_id": 4, "forced_eos_token_id": 1, "suppress_tokens": [58]},
        {"penalty_alpha": 0.6, "top_k": 3},
        {"num_beams": 3, "num_return_sequences": 2, "length_penalty": 2.0, "eos_token_id": 58},
    ],
)
def test_further_options_of_generate(options):
    model, inputs = model_of("gpt2", layers=1), request("gpt2", batch=2, length=5)
    options |= {"max_new_tokens": NEW_TOKENS}
    want = tf.function(model.generate)(**inputs, **options)
    np.testing.assert_array_equal(hr.function(model.generate)(**inputs, **options), want)
