"""The server under too much load, and under a long one while its versions change."""

import asyncio
import collections
import json
import re
import resource
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from server_race import files
from server_race.loads import rest_load
from server_race.servers import PREDICT, Server, headrace_server
from server_race.speed import http_request

SWAP_SECONDS = 5


class OpenLoad:
    """Sends requests at a steady rate, whether or not the earlier ones have been answered."""

    def __init__(self, server: Server):
        self.port = server.port
        self.idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def ask(self, request: bytes) -> tuple[int, float]:
        """The status, and the milliseconds until it came."""
        connection = (
            self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
        )
        reader, writer = connection
        start = time.perf_counter()
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
        self.idle.append(connection)
        return int(head.split()[1]), 1e3 * (time.perf_counter() - start)

    async def run(self, request: bytes, rate: float, seconds: float) -> dict[int, list[float]]:
        """The times of the answers, by status."""
        start, asked, times = time.perf_counter(), [], collections.defaultdict(list)
        for i in range(round(rate * seconds)):
            await asyncio.sleep(start + i / rate - time.perf_counter())
            asked.append(asyncio.create_task(self.ask(request)))
        for status, milliseconds in await asyncio.gather(*asked):
            times[status].append(milliseconds)
        return times


def print_times(name: str, times: dict[int, list[float]]) -> None:
    for status, values in sorted(times.items()):
        median, tail = np.percentile(values, [50, 99])
        print(f"  {name:12}{len(values):7} gave {status}: p50 {median:7.2f} ms, p99 {tail:7.2f} ms")


def overload(seconds: int) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    ids = json.loads(files.SENTENCE_REQUESTS.read_text())["8 tokens"][0]["ids"]
    request = http_request(PREDICT, json.dumps({"instances": [ids]}))

    async def phases(server: Server, capacity: float) -> None:
        load = OpenLoad(server)
        print_times("before", await load.run(request, capacity / 10, 2))
        start = time.perf_counter()
        flood, health = await asyncio.gather(
            load.run(request, 5 * capacity, 2 * seconds),
            OpenLoad(server).run(http_request("/v2/health/ready"), 50, 2 * seconds),
        )
        taken = time.perf_counter() - start
        print_times("five times", flood)
        print_times("health", health)
        rate, late = len(flood[200]) / taken, taken - 2 * seconds
        print(f"  it answered {rate:.0f} a second, and was done {late:.1f} s after the flood")
        print_times("after", await load.run(request, capacity / 10, 2))

    with headrace_server(files.SENTENCES) as server:
        capacity = rest_load(server, [ids], 64, seconds).per_second
        print(f"  the capacity is {capacity:.0f} a second")
        asyncio.run(phases(server, capacity))


def copy_version(base: Path, number: int) -> None:
    """Copies in place, file by file. Every third version is broken, in one of three ways."""
    folder = Path(shutil.copytree(files.STAMPED[1 + number % 5], base / str(number)))
    data = folder / "variables/variables.data-00000-of-00001"
    if number % 9 == 0:
        data.write_bytes(data.read_bytes()[:100_000])
    elif number % 9 == 3:
        data.write_bytes(data.read_bytes()[::-1])
    elif number % 9 == 6:
        (folder / "saved_model.pb").write_bytes(b"\x08\x01\x12\xff")
    shutil.rmtree(base / str(number - 4), ignore_errors=True)


def answering_version(server: Server) -> int:
    """The Open Inference Protocol names the version, whose own answer must have come."""
    width = files.STAMPED_WIDTH
    x = {"name": "x", "datatype": "FP32", "shape": [1, width], "data": [1] * width}
    reply = json.loads(server.fetch("/v2/models/model/infer", json.dumps({"inputs": [x]})))
    number = int(reply["model_version"])
    assert number % 3 != 0 and reply["outputs"][0]["data"] == [1001 * (1 + number % 5)], reply
    return number


def soak(seconds: int) -> None:
    is_one_version = 'tonumber(body:match("[%d.]+") or 1) % 1001 == 0'
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        base, served, memory = Path(name), set(), []
        copy_version(base, 1)
        with headrace_server(base) as server:
            row = [1] * files.STAMPED_WIDTH
            load = pool.submit(rest_load, server, [row], 32, seconds, is_one_version)
            start = time.monotonic()
            for swap in range(1, seconds // SWAP_SECONDS):
                copy_version(base, swap + 1)
                while time.monotonic() < start + swap * SWAP_SECONDS:
                    served.add(answering_version(server))
                    time.sleep(0.01)
                memory.append(server.resident_megabytes())
            requests, failures = load.result().requests, server.failures()
            broken = server.metric(r'load_attempt_count\S*status="fail')
    print(f"  {requests:,} requests, {failures} failed, none mixed")
    print(
        f"  {len(served)} versions served, and {broken:.0f} loads of the last 100 versions failed"
    )
    fifths = (statistics.median(part) for part in np.array_split(memory, min(5, len(memory))))
    print("  resident memory, by fifths of the run:", ", ".join(f"{mb:.1f} MB" for mb in fifths))
