"""Training steps agree with TensorFlow's."""

import json
import os
import subprocess
import sys
from functools import partial

import keras
import numpy as np
import pytest

import extra_workloads
import headrace as hr
import workloads

MODELS = {
    "mnist_mlp": workloads.mnist_mlp,
    "mnist_cnn": workloads.mnist_cnn,
    "residual_net": extra_workloads.residual_net,
    "embedding_lstm": extra_workloads.embedding_lstm,
    "small_transformer": extra_workloads.small_transformer,
}
OPTIMIZERS = ["sgd", "adam", "adamw", "rmsprop"]
QUICK = [("mnist_mlp", "adam")]


def compiled(name, optimizer):
    model, x, y, batch = MODELS[name]()
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.optimizer.build(model.trainable_variables)
    batches = [(x[i * batch :][:batch], y[i * batch :][:batch]) for i in range(20)]
    return model, batches


def variables(model):
    """Weights, moving statistics, the seeds of dropout and the optimiser's state."""
    return [*model.variables, *model.optimizer.variables]


def step(model, state, batch):
    """Takes one step from `state`, and returns the loss and the weights' update."""
    for variable, value in zip(variables(model), state, strict=True):
        variable.assign(value)
    flat_weights = lambda: np.concatenate([w.ravel() for w in model.get_weights()], dtype="float64")
    before = flat_weights()
    loss = model.train_on_batch(*batch, return_dict=True)["loss"]
    return loss, flat_weights() - before


def relative_gap(update, expected):
    return np.linalg.norm(update - expected) / np.linalg.norm(expected)


def gap_from(variant, name, optimizer, index, state, expected, folder):
    """How far `expected` is from the same step on TensorFlow with "onednn" or in "float64"."""
    np.savez(folder / "step.npz", *state, expected=expected)
    arguments = [name, optimizer, str(index), str(folder / "step.npz"), variant]
    settings = {
        "TF_ENABLE_ONEDNN_OPTS": str(int(variant == "onednn")),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, __file__, *arguments]
    return json.loads(subprocess.check_output(command, env=os.environ | settings))


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        pytest.param(name, optimizer, marks=[] if (name, optimizer) in QUICK else pytest.mark.slow)
        for name in MODELS
        for optimizer in OPTIMIZERS
    ],
)
def test_each_step_from_tensorflows_state(name, optimizer, tmp_path, record_property):
    theirs, batches = compiled(name, optimizer)
    ours = hr.accelerate(compiled(name, optimizer)[0])
    gaps, misses = [], []
    for index, batch in enumerate(batches):
        state = [variable.numpy() for variable in variables(theirs)]
        expected_loss, expected = step(theirs, state, batch)
        loss, update = step(ours, state, batch)
        assert loss == pytest.approx(expected_loss, abs=1e-4)
        gaps.append(relative_gap(update, expected))
        case = name, optimizer, index, state
        if gaps[-1] <= 0.01 or gaps[-1] <= 3 * gap_from("onednn", *case, expected, tmp_path):
            continue
        # TensorFlow adds a batch norm's terms one by one, with or without oneDNN, and the error
        # flips ReLUs. That is still a miss, but headrace must then agree with the exact step.
        exact_gap = gap_from("float64", *case, update, tmp_path)
        assert exact_gap <= 0.01
        misses.append(f"step {index}: {gaps[-1]:.1%} from float32, {exact_gap:.1e} from float64")
    record_property("largest gap", float(max(gaps)))
    if misses:
        pytest.xfail("; ".join(misses))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mnist_mlp", "mnist_cnn"])
def test_accuracy_over_three_seeds(name, record_property):
    template, x, y, batch = MODELS[name]()
    test_data = workloads._images("t10k")

    def accuracy(prepare, seed):
        keras.utils.set_random_seed(seed)
        model = prepare(reseeded(template))
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        model.fit(x, y, batch, epochs=3, verbose=0)
        return model.evaluate(*test_data, batch_size=500, verbose=0)[1]

    ours, theirs = (
        np.mean(list(map(partial(accuracy, prepare), range(3))))
        for prepare in (hr.accelerate, lambda model: model)
    )
    record_property("accuracy", (float(ours), float(theirs)))
    assert ours == pytest.approx(theirs, abs=0.01)
    assert ours > 0.8


def reseeded(model):
    """The same layers, with weights and dropout drawn from the global seed."""
    text = json.dumps(model.get_config())
    config = json.loads(text, object_hook=lambda d: {**d, "seed": None} if "seed" in d else d)
    clone = keras.Sequential.from_config(config)
    clone.build(model.input_shape)
    return clone


if __name__ == "__main__":
    if sys.argv[5] == "float64":
        keras.config.set_floatx("float64")
        keras.config.set_dtype_policy("float64")
    model, batches = compiled(*sys.argv[1:3])
    saved = np.load(sys.argv[4])
    state = [saved[f"arr_{i}"] for i in range(len(saved) - 1)]
    print(relative_gap(step(model, state, batches[int(sys.argv[3])])[1], saved["expected"]))
