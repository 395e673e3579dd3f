"""Whole models, as people export them, against TensorFlow's outputs.

Exports are kept in $HEADRACE_TEST_MODELS, by default build/test-models.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
import real_models

pytestmark = pytest.mark.slow

DEFAULT_FOLDER = Path(__file__).parents[2] / "build" / "test-models"
FOLDER = Path(os.environ.get("HEADRACE_TEST_MODELS", DEFAULT_FOLDER))


def exported(name):
    if not (FOLDER / name).exists():
        command = [sys.executable, real_models.__file__, str(FOLDER), name]
        settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=settings)
        if done.returncode == real_models.NO_DOWNLOAD:
            pytest.skip(done.stderr[done.stderr.rfind("\n", 0, done.stderr.find("unavail")) :])
        assert done.returncode == 0, done.stderr
    return FOLDER / name


def check(name, share):
    """Every output must be within `share` of its largest magnitude."""
    folder = exported(name)
    model = hr.load(folder / "model")
    cases = sorted(folder.glob("case-*.npz"))
    assert len(cases) > 1
    for case in cases:
        arrays = np.load(case)
        results = model.run({key[3:]: arrays[key] for key in arrays if key.startswith("in:")})
        expected = {key[4:]: arrays[key] for key in arrays if key.startswith("out:")}
        assert results.keys() == expected.keys()
        for key, want in expected.items():
            allowed = share * np.abs(want).max()
            # A model that ignored its input would agree with any engine.
            assert len(want) == 1 or np.abs(want[0] - want[1]).max() > 20 * allowed
            np.testing.assert_allclose(
                results[key], want, rtol=0, atol=allowed, err_msg=f"{case.name}: {key}", strict=True
            )


@pytest.mark.parametrize("name", ["bert", "distilbert", "gpt2", "t5", "vit"])
def test_pretrained_transformer(name):
    check(name, 1e-4)


@pytest.mark.parametrize("name", real_models.APPLICATIONS)
def test_keras_application(name):
    check(name, 1e-3)


@pytest.mark.parametrize("name", ["text_vectorization", "feature_space"])
def test_keras_model_on_raw_input(name):
    check(name, 1e-5)
