"""Starts servers on loopback, on a core of their own."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from catalogue import CACHE, PEERS, SOURCES

SERVER_CPU, LOAD_CPU = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
ON_SERVER_CPU = ["taskset", "--cpu-list", str(SERVER_CPU)]
PREDICT = "/v1/models/model:predict"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    grpc_port: int

    def fetch(self, path: str, body: str | None = None) -> str:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != 200:
            sys.exit(f"{path} gave {response.status}: {text}")
        return text

    def predict(self, rows: list) -> list:
        return json.loads(self.fetch(PREDICT, json.dumps({"instances": rows})))["predictions"]

    def metric(self, pattern: str) -> float:
        text = self.fetch("/monitoring/prometheus/metrics")
        return sum(map(float, re.findall(rf"^\S*:{pattern}\S* (\S+)$", text, re.M)))

    def failures(self) -> int:
        """Of the requests that a client waited for."""
        return round(self.metric(r'request_count\S*status="(?!OK|CANCELLED)'))

    def resident_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024


@contextlib.contextmanager
def started(command: Sequence, port: int, grpc_port: int = 0, **options) -> Iterator[Server]:
    with tempfile.TemporaryFile("w+") as log:
        words = [*ON_SERVER_CPU, *map(str, command)]
        process = subprocess.Popen(words, stdout=log, stderr=log, **options)
        try:
            while True:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(log.read())
                time.sleep(0.05)
            yield Server(process, port, grpc_port)
        finally:
            process.terminate()
            process.wait()


def headrace_server(model: Path, *flags: str) -> contextlib.AbstractContextManager[Server]:
    port, grpc_port = free_port(), free_port()
    ports = f"--rest_api_port={port}", f"--port={grpc_port}"
    return started(
        ["headrace", "serve", model, "--model_name=model", *ports, *flags], port, grpc_port
    )


def fastapi_server() -> contextlib.AbstractContextManager[Server]:
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "server_race.peer:app", "--port", port]
    path = os.pathsep.join(map(str, [SOURCES, CACHE / "serving-peer", PEERS]))
    return started([*command, "--no-access-log"], port, env=os.environ | {"PYTHONPATH": path})
