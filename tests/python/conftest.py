"""Settings that must precede the import of TensorFlow and headrace, and the common fixtures."""

import atexit
import os
import runpy
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

os.environ["HEADRACE_STRICT"] = "1"
os.environ["HEADRACE_VERIFY"] = "1"
os.environ.setdefault("HEADRACE_GUARD", "after")
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["HEADRACE_CACHE_DIR"] = tempfile.mkdtemp(prefix="headrace-kernels-")
atexit.register(shutil.rmtree, os.environ["HEADRACE_CACHE_DIR"], ignore_errors=True)

pytest.register_assert_rewrite("manual", "oracle", "serving")

# A shell's background jobs ignore Ctrl-C, and the tests of it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's models and logs. Skips the test when it is not there."""
    beside_checkout = Path(__file__).resolve().parents[3] / "shared"
    folder = Path(os.environ.get("HEADRACE_SHARED", beside_checkout))
    if not folder.is_dir():
        pytest.skip(f"{folder} is missing; HEADRACE_SHARED names another place")
    return folder


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The folder of small models that the manual's examples use. Copy it before writing in it."""
    folder = tmp_path_factory.mktemp("samples")
    runpy.run_path(str(Path(__file__).parents[2] / "examples/make_samples.py"))["main"](folder)
    return folder
