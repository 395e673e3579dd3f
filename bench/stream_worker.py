"""usage: stream_worker.py STREAM ENGINE THREADS

Holds one engine with one stream. It prints a line of JSON when it is ready. For each line "serve
COUNT" that it reads, it runs the stream's next COUNT requests, and prints their times and the worst
error.
"""

import json
import os
import sys
import time

import stream_engines
import stream_requests
from stream_engines import Server
from stream_requests import Request
from worker import relative_error, usage


def serve(server: Server, requests: list[Request], repeat: bool) -> dict:
    """With `repeat`, each request is run twice, and the second call is the one that counts."""
    seconds, outputs = [], []
    for inputs in [server.convert(request.arguments) for request in requests]:
        if repeat:
            server.call(inputs)
        start = time.perf_counter()
        output = server.call(inputs)
        seconds.append(time.perf_counter() - start)
        outputs.append(output)
    error = relative_error(outputs, [request.expected for request in requests])
    return {"seconds": seconds, "error": error}


def main(stream: str, engine: str, threads: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    server = stream_engines.load(stream, engine, int(threads))
    requests = stream_requests.read(stream_requests.path(stream))
    print(json.dumps(usage()), file=replies, flush=True)
    for line in sys.stdin:
        turn = [next(requests) for _ in range(int(line.split()[1]))]
        reply = serve(server, turn, repeat=engine == "headrace-repeated")
        print(json.dumps(reply | usage()), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
