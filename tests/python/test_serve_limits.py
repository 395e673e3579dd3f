"""What the server does when it is overloaded, when clients misbehave, and when it is stopped."""

import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from sample_requests import DATA, GOAWAY, PREFACE, RESET, SETTINGS, call_head, frame, frames_in
from serving import (
    FOREVER,
    PATIENCE,
    Server,
    arrays_of,
    eventually,
    is_listening,
    refused,
    request_for,
    zoo,
)

PREDICT = "/v1/models/zoo:predict"
ENDLESS = {"signature_name": "slow", "inputs": FOREVER}
LIMIT = 100_000


def serve(*flags):
    return Server(zoo(), "--threads=1", "--enable_model_warmup=false", *flags)


@pytest.fixture(scope="module")
def server():
    timeouts = "--slow_client_timeout_in_ms=500", "--idle_timeout_in_ms=1000"
    with serve(f"--max_request_bytes={LIMIT}", "--max_queued_requests=3", *timeouts) as started:
        yield started


def post(body):
    text = json.dumps(body)
    return f"POST {PREDICT} HTTP/1.1\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


def all_replies(server, sent, port=None):
    """What the server sends until it closes the connection."""
    with server.connect(port) as connection:
        connection.sendall(sent)
        return connection.makefile("rb").read()


def is_free(server):
    return server.rest("int32", inputs=1) == {"outputs": 1}


def test_large_requests_are_refused_before_they_are_read(server):
    head = f"POST {PREDICT} HTTP/1.1\r\n".encode()
    for rest in (
        b"Content-Length: 99999999999\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\nFFFFF\r\n",
    ):
        reply = all_replies(server, head + rest)
        assert reply.startswith(b"HTTP/1.1 413") and b"--max_request_bytes" in reply
    assert "limit" in server.json(PREDICT, " " * 5_000_000, 413)
    assert all_replies(server, head + b"X: " + b"x" * 70_000).startswith(b"HTTP/1.1 431")
    bomb = gzip.compress(b" " * 50_000_000)
    assert "unpacked" in server.json(PREDICT, bomb, 429, headers={"Content-Encoding": "gzip"})

    large = request_for("float32", x=np.zeros(LIMIT, "float32"))
    for compression in grpc.Compression.NoCompression, grpc.Compression.Gzip:
        with refused("RESOURCE_EXHAUSTED", "--max_request_bytes"):
            server.predictions.Predict(large, PATIENCE, compression=compression)
    assert is_free(server)


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01\x02\x00\r\n\r\n", 400),
        (PREFACE, 400),
        (b"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (b"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 501),
        (b"GET / HTTP/1.1\r\nHost: stalls", 408),
        (b"POST / HTTP/1.1\r\nContent-Length: 10\r\n\r\nshort", 408),
    ],
)
def test_a_request_that_is_not_http_or_never_ends(server, sent, status):
    assert all_replies(server, sent).startswith(f"HTTP/1.1 {status}".encode())


def test_idle_and_stalled_connections_are_closed(server):
    opening = PREFACE + frame(SETTINGS)
    with ThreadPoolExecutor(8) as pool:
        wait = lambda *arguments: pool.submit(all_replies, server, *arguments).result
        silent, idle = wait(b""), wait(b"GET /v2/health/live HTTP/1.1\r\n\r\n")
        grpc_silent, not_grpc = wait(b"", server.grpc_port), wait(post({}), server.grpc_port)
        stalled = wait(opening + call_head(1) + frame(DATA, b"\0\0", 1), server.grpc_port)
        assert silent() == b"" and idle().endswith(b'{"live": true}\n')
        assert (GOAWAY, 0) in frames_in(grpc_silent()) and b"HTTP" not in not_grpc()
        assert list(frames_in(stalled()))[-2:] == [(RESET, 1), (GOAWAY, 0)]


def test_streams_and_their_headers_are_limited():
    flags = "--grpc_channel_arguments=grpc.max_concurrent_streams=2", "--idle_timeout_in_ms=100"
    with serve(*flags, "--slow_client_timeout_in_ms=300") as server:
        sent = PREFACE + frame(SETTINGS) + b"".join(map(call_head, (1, 3, 5)))
        resets = [
            s for kind, s in frames_in(all_replies(server, sent, server.grpc_port)) if kind == RESET
        ]
        assert resets[0] == 5
        with pytest.raises(grpc.RpcError):
            padding = [(f"x{i}", "x" * 8000) for i in range(10)]
            server.predictions.Predict(request_for("int32", x=1), PATIENCE, metadata=padding)
        assert is_free(server)


def test_a_client_that_does_not_read_is_dropped():
    with serve("--slow_client_timeout_in_ms=200", "--max_connections=1") as server:
        with server.connect() as deaf:
            deaf.sendall(post({"signature_name": "string", "inputs": "x" * 30_000_000}))
            assert b"too many connections" in all_replies(server, b"")
            live = b"GET /v2/health/live HTTP/1.0\r\n\r\n"

            def is_served():
                try:
                    return b"200 OK" in all_replies(server, live)
                except ConnectionError:
                    return False

            eventually(is_served)


def test_a_full_queue_refuses_at_once_and_health_still_answers(server):
    endless = server.occupy()
    futures = server.send_all([request_for("int32", x=[i]) for i in range(4)])
    with refused("UNAVAILABLE", "queue is full"):
        futures[3].result()
    assert "queue is full" in server.rest("int32", 503, inputs=[1])
    assert server.json("/v2/health/ready") == {"ready": True}
    assert server.states("zoo") == {7: "AVAILABLE"}
    assert not any(future.done() for future in futures[:3])
    endless.cancel()
    assert [arrays_of(future.result())["y"][0] for future in futures[:3]] == [0, 1, 2]
    assert is_free(server)


def test_a_queue_that_would_outlast_a_deadline_refuses_the_request():
    long = request_for("slow", steps=np.int64(2_000_000))
    with serve() as server:
        for _ in range(30):  # From these the server learns what such a request costs.
            server.predictions.Predict(long, PATIENCE)
        futures = [server.occupy(), *server.send_all([long] * 900)]
        with refused("UNAVAILABLE", "too long for the request's deadline"):
            server.predictions.Predict(long, 3)
        for future in reversed(futures):
            future.cancel()
        assert is_free(server)


def test_requests_together_hold_bounded_memory():
    with serve("--max_request_bytes=20000000") as server:
        endless = server.occupy()
        stretched = request_for("total", x=[1.0])
        stretched.inputs["x"].tensor_shape.dim[0].size = 4_500_000
        futures = server.send_all([stretched] * 5)
        with refused("UNAVAILABLE", "too many large requests"):
            futures[4].result()
        endless.cancel()
        assert [arrays_of(future.result())["total"] for future in futures[:4]] == [4_500_000] * 4


def test_deadlines_and_dropped_connections_cancel_work(server):
    with refused("DEADLINE_EXCEEDED"):
        server.predictions.Predict(request_for("slow", steps=FOREVER), 0.2)
    assert is_free(server)
    before = server.calls()
    with server.connect() as connection:
        connection.sendall(post(ENDLESS))
        eventually(lambda: server.calls() > before)
    assert is_free(server)

    # A request that is given up while it waits never runs.
    count = server.predict("count")["count"]
    endless = server.occupy()
    with refused("DEADLINE_EXCEEDED"):
        server.predictions.Predict(request_for("count"), 0.1)
    endless.cancel()
    assert server.predict("count")["count"] == count + 1


def test_a_call_that_was_expected_to_be_quick_does_not_stop_the_network(server):
    for _ in range(50):
        server.rest("slow", inputs=1)
    endless = server.occupy()
    assert server.json("/v2/health/live") == {"live": True}
    endless.cancel()
    assert is_free(server)


def test_a_client_that_has_finished_sending_gets_its_answer(server):
    assert is_free(server)
    with server.connect() as connection:
        connection.sendall(post({"signature_name": "int32", "inputs": 5}))
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read().endswith(b'{"outputs": 5}\n')


def test_the_rest_timeout():
    with serve("--rest_api_timeout_in_ms=300") as server:
        assert "deadline" in server.json(PREDICT, ENDLESS, 504)
        eventually(lambda: server.metric('request_count{model_name="zoo",status="DEADLINE') == 1)


def test_sigterm_drains():
    with serve() as server, server.connect() as connection:
        endless = server.occupy()
        connection.sendall(post({"signature_name": "int32", "inputs": 5}))
        (waiting,) = server.send_all([request_for("int32", x=6)])
        server.process.terminate()
        eventually(lambda: not is_listening(server.rest_port))
        assert server.process.poll() is None
        endless.cancel()
        assert arrays_of(waiting.result())["y"] == 6
        reply = connection.makefile("rb").read()
        assert b"Connection: close" in reply and reply.endswith(b'{"outputs": 5}\n')
        assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_does_not_wait():
    with serve() as server:
        endless = server.occupy()
        server.process.terminate()
        eventually(lambda: "second signal" in server.log)
        server.process.terminate()
        assert server.process.wait(20) == 0
        assert endless.exception().code() == grpc.StatusCode.UNAVAILABLE
