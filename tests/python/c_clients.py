"""Builds C programs against TensorFlow's C API and against headrace's, and runs models on them."""

import importlib.util
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
TENSORFLOW = Path(importlib.util.find_spec("tensorflow").origin).parent
TENSORFLOW_LIBRARIES = [TENSORFLOW / f"libtensorflow_{name}.so.2" for name in ("cc", "framework")]
DTYPES = {1: "f4", 2: "f8", 3: "i4", 4: "u1", 5: "i2", 6: "i1", 8: "c8", 9: "i8", 10: "?"}
DTYPES |= {17: "u2", 18: "c16", 19: "f2", 22: "u4", 23: "u8"}
STRING = 7


def run(*command, **options):
    """Gives what the command prints. It must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]
    return done.stdout


def our_flags(*which):
    return shlex.split(run("headrace", "env", *which))


def our_folder():
    return Path(our_flags("--libs")[0].removeprefix("-L"))


def tensorflow_flags():
    """The wheel's libraries name Python's functions, and its other libraries, but call none."""
    return [*TENSORFLOW_LIBRARIES, f"-Wl,-rpath,{TENSORFLOW}", "-Wl,--allow-shlib-undefined"]


def build_transcript(path, *flags):
    """Compiles the program in tests/c. `flags` say where its headers and its library are."""
    sources = sorted((ROOT / "tests" / "c").glob("*.c"))
    run("clang-19", "-std=c11", "-g1", "-pthread", "-fuse-ld=mold", *sources, "-o", path, *flags)
    return path


def sanitised_environment():
    """Guard pages would only hide from AddressSanitizer what it is there to see."""
    return os.environ | {"ASAN_OPTIONS": "detect_leaks=1", "HEADRACE_GUARD": ""}


def port(tensor):
    name, _, index = tensor.partition(":")
    return f"{name} {index or 0}"


def feed_line(tensor, value, path):
    """Writes the value to `path`, and gives the words that tests/c/models.c takes for it."""
    if value.dtype.kind in "SO":
        code = STRING
        path.write_bytes(b"".join(len(s).to_bytes(4, "little") + s for s in value.flat))
    else:
        (code,) = (code for code, dtype in DTYPES.items() if np.dtype(dtype) == value.dtype)
        path.write_bytes(value.tobytes())
    return " ".join(map(str, ["feed", port(tensor), code, value.ndim, *value.shape, path]))


def fetched_tensors(transcript):
    """By the path of each file that tests/c/models.c has written."""
    tensors = {}
    for line in transcript.splitlines():
        if not line.startswith("fetched "):
            continue
        _, path, code, *shape = line.split()
        data = Path(path).read_bytes()
        if int(code) == STRING:
            strings = []
            while data:
                end = 4 + int.from_bytes(data[:4], "little")
                strings.append(data[4:end])
                data = data[end:]
            flat = np.array(strings, "S")
        else:
            flat = np.frombuffer(data, DTYPES[int(code)])
        tensors[path] = flat.reshape(list(map(int, shape)))
    return tensors
