"""usage: racer.py SCRATCH ENGINE THREADS

Holds one engine, and answers each request with a line of JSON. "load CASE" traces a case and calls
it once, "check" compares that call with TensorFlow's, and "run SECONDS" times further calls.
"""

import functools
import gc
import json
import os
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from op_race.calls import Call, Runnable
from op_race.listing import CASES
from worker import run

# The error allowed, as a share of each value plus the same share of the mean magnitude. A sum of
# half a million terms may come out that differently in another order.
TOLERANCE = {"bfloat16": 3e-2, "float16": 1e-2, "float32": 1e-3, "float64": 1e-7}
TOLERANCE |= {"complex64": TOLERANCE["float32"], "complex128": TOLERANCE["float64"]}
# What is compared of results that are unique only up to phase, or up to order.
INVARIANTS = {
    "Eig": lambda x: np.sort(np.abs(x)),
    "SelfAdjointEigV2": np.abs,
    "Svd": np.abs,
}

# TensorFlow computes parts of these in float32, whatever their dtype.
PARTLY_SINGLE = {"CTCLoss", "CropAndResizeGradImage", "ResizeBicubicGrad", "ResizeBilinearGrad"}
WIDER = {tf.float16: tf.float32, tf.bfloat16: tf.float32, tf.float32: tf.float64}


def difference(got: np.ndarray, want: np.ndarray, least_share: float = 0) -> str | None:
    """How two results differ, or None if they agree."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)} instead of {want.dtype}{list(want.shape)}"
    share = want.dtype.name in TOLERANCE and max(TOLERANCE[want.dtype.name], least_share)
    if share and want.itemsize == 2:
        got, want = got.astype(np.float32), want.astype(np.float32)
    agree = np.asarray(got == want)
    if share and not agree.all():
        sizes = np.where(np.isfinite(want), np.abs(want), 0)
        with np.errstate(all="ignore"):
            agree |= np.abs(got - want) <= share * (sizes + sizes.mean(dtype=float).item())
        agree |= np.isnan(got) & np.isnan(want)
    if agree.all():
        return None
    first = np.argmin(agree)
    count = f"{agree.size - agree.sum()} of {agree.size} elements differ"
    return f"{count}, such as {got.flat[first]!s:.30} for {want.flat[first]!s:.30}"


@functools.lru_cache(maxsize=1)
def cases_of(op: str) -> dict[str, Any]:
    return pickle.loads((CASES / f"{op}.pickle").read_bytes())


class Racer:
    def __init__(self, scratch: Path, engine: str) -> None:
        self._expected = scratch / "expected.pickle"
        self._is_oracle = engine == "tensorflow"
        self._compile = tf.function
        if engine == "headrace":
            import headrace

            tf.config.threading.set_intra_op_parallelism_threads(1)
            self._compile = headrace.function

    def load(self, name: str) -> dict[str, Any]:
        self._op = name.split()[0]
        call, growth = cases_of(self._op)[name]
        self._case = growth.apply(call)
        runnable = Runnable(self._case)
        function = self._compile(lambda *xs: runnable.function(*xs), autograph=False)
        self._call = functools.partial(function, *runnable.inputs)
        self._outcome = runnable.outcome(self._call())
        if self._is_oracle:
            self._expected.write_bytes(pickle.dumps(self._outcome, protocol=5))
        return {}

    def _difference(self, expected: list[np.ndarray]) -> str | None:
        least_share = TOLERANCE["float32"] if self._op in PARTLY_SINGLE else 0
        for i, pair in enumerate(zip(self._outcome, expected, strict=True)):
            if self._op in INVARIANTS and pair[1].ndim == 0:
                continue  # TensorFlow gives an unset scalar for vectors that are not wanted.
            got, want = map(INVARIANTS.get(self._op, np.asarray), pair)
            if self._op == "Svd" and want.ndim > 1 and got.shape == want.shape:
                # The columns past the singular values are any basis of what is left.
                got, want = (x[..., : expected[0].shape[-1]] for x in (got, want))
            if found := difference(got, want, least_share):
                return f"WRONG: in result {i}, {found}"
        return None

    def _agrees_with(self, call: Call) -> bool:
        """Whether this process's TensorFlow, which has one thread, gives our results for `call`."""
        runnable = Runnable(call)
        try:
            results = tf.function(runnable.function, autograph=False)(*runnable.inputs)
        except tf.errors.OpError:
            return False
        pairs = zip(self._outcome, runnable.outcome(results))
        return not self._difference([y.astype(x.dtype) for x, y in pairs])

    def check(self, _: str) -> dict[str, Any]:
        """Some of TensorFlow's results depend on its threads, and its long sums can be far off.

        So its results on one thread count too, also in a wider dtype.
        """
        found = self._difference(pickle.loads(self._expected.read_bytes()))
        if not found or self._agrees_with(self._case):
            return {}
        wider = self._case.dtype_attribute and WIDER.get(self._case.dtype)
        return {} if wider and self._agrees_with(self._case.in_dtype(wider)) else {"problem": found}

    def run(self, seconds: str) -> dict[str, Any]:
        gc.disable()  # Earlier traces leave much to collect.
        try:
            return run(self._call, float(seconds))
        finally:
            gc.enable()


def main(scratch: str, engine: str, _threads: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    racer = Racer(Path(scratch), engine)
    gc.freeze()
    print("{}", file=replies, flush=True)
    for request in sys.stdin:
        verb, _, argument = request.strip().partition(" ")
        try:
            reply = getattr(racer, verb)(argument)
        except Exception as error:
            reply = {"problem": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
