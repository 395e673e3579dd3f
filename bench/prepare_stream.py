"""usage: prepare_stream.py STREAM COUNT [FILE ...]

Writes what is missing of a stream's folder: its first COUNT requests with TensorFlow's outputs, and
the named FILEs of catalogue.MODEL_FILE. A conversion that fails leaves FILE.failed.
"""

import sys

import numpy as np
import tensorflow as tf

import stream_requests
from prepare import Export, writing
from streams import STREAMS


def main(stream: str, count: str, *files: str) -> None:
    function, signature, draw = STREAMS[stream]()
    if stream_requests.count(stream) < int(count):
        oracle = tf.function(function, input_signature=signature)
        rng = np.random.default_rng(0)
        drawn = [draw(rng) for _ in range(int(count))]
        requests = [stream_requests.Request(xs, oracle(*xs).numpy()) for xs in drawn]
        with writing(stream_requests.path(stream)) as temporary:
            stream_requests.write(temporary, requests)
    Export(stream, function, signature).convert_missing(files)


if __name__ == "__main__":
    main(*sys.argv[1:])
