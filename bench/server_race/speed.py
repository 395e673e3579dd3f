"""Throughput, the cost of a lone request, and what batching gains."""

import json
import socket
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from catalogue import STREAM_TOLERANCE
from server_race import files
from server_race.loads import grpc_load, rest_load
from server_race.servers import ON_SERVER_CPU, PREDICT, Server, fastapi_server, headrace_server

SMALL_MODEL = files.SMALL_MLP / "saved_model"
CLIENTS = 64
PAUSE = 0.01  # Seconds between lone requests, in which the server falls asleep.


def small_row(server: Server) -> list[float]:
    """small_mlp's input, once the server has given TensorFlow's answer for it."""
    rows = np.load(files.SMALL_MLP / "inputs.npz")["input_0"].tolist()
    expected = np.load(files.SMALL_MLP / "outputs.npz")["output_0"]
    np.testing.assert_allclose(server.predict(rows), expected, rtol=1e-5)
    return rows[0]


def throughput(seconds: int) -> None:
    with fastapi_server() as server:
        peer = rest_load(server, [small_row(server)], CLIENTS, seconds)
    with headrace_server(SMALL_MODEL) as server:
        rest = rest_load(server, [small_row(server)], CLIENTS, seconds)
        grpc = grpc_load(server, CLIENTS, seconds)
    for name, load in (
        ("FastAPI, ONNX Runtime", peer),
        ("headrace, REST", rest),
        ("headrace, gRPC", grpc),
    ):
        print(
            f"  {name:24}{load.per_second:9,.0f} a second{load.per_second / peer.per_second:7.1f}x"
        )


def http_request(path: str, body: str = "") -> bytes:
    head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


def paused_rest_median(server: Server, row: list[float], seconds: int) -> float:
    request, times = http_request(PREDICT, json.dumps({"instances": [row]})), []
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        for _ in range(round(seconds / PAUSE)):
            time.sleep(PAUSE)
            start = time.perf_counter()
            connection.sendall(request)
            reply = connection.recv(4096)
            times.append(time.perf_counter() - start)
            assert reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"}\n"), reply
    return statistics.median(times) * 1e6


def latency(seconds: int) -> None:
    """The times are whole round trips, so they include the client and the kernel."""
    command = [*ON_SERVER_CPU, "headrace", "bench", SMALL_MODEL, "--json"]
    call = json.loads(subprocess.check_output(command))["latency_ms"]["p50"] * 1e3
    print(f"  {'Model::run':24}{call:9.1f} µs")
    with headrace_server(SMALL_MODEL) as server:
        row = small_row(server)
        medians = {
            "REST, back to back": rest_load(server, [row], 1, seconds).median_microseconds,
            "gRPC, back to back": grpc_load(server, 1, seconds).median_microseconds,
            "REST, 10 ms apart": paused_rest_median(server, row, seconds),
            "gRPC, 10 ms apart": grpc_load(
                server, 1, seconds, f"--rps={1 / PAUSE}"
            ).median_microseconds,
        }
    for name, median in medians.items():
        print(f"  {name:24}{median - call:+9.1f} µs")


def check_sentences(server: Server, requests: list[dict]) -> None:
    """Under load, so that the answers come from batches. This also compiles for every length."""
    with ThreadPoolExecutor(32) as clients:
        answers = clients.map(lambda request: server.predict([request["ids"]])[0], requests)
        for request, answer in zip(requests, answers):
            limit = STREAM_TOLERANCE * np.abs(request["expected"]).max()
            np.testing.assert_allclose(answer, request["expected"], rtol=0, atol=limit)


def batching(seconds: int) -> None:
    mixtures = json.loads(files.SENTENCE_REQUESTS.read_text())
    with (
        headrace_server(files.SENTENCES, "--enable_batching=false") as alone,
        headrace_server(files.SENTENCES) as joined,
    ):
        for name, requests in mixtures.items():
            rates = []
            for server in alone, joined:
                check_sentences(server, requests)
                rates.append(
                    rest_load(server, [r["ids"] for r in requests], 32, seconds).per_second
                )
            off, on = rates
            print(f"  {name:18}{off:6.0f} a second alone,{on:6.0f} batched{on / off:7.2f}x")
