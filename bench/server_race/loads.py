"""Runs wrk and h2load. Each client sends a request when its last one has been answered."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from server_race.files import GRPC_REQUEST
from server_race.servers import PREDICT, Server

# The clients take the bodies in turn. `wrong` counts the answers that `is_right` refuses.
SCRIPT = """
local requests, turn, threads = {}, 0, {}
wrong = 0
function setup(thread) table.insert(threads, thread) end
function init()
  for i, body in ipairs({%(bodies)s}) do requests[i] = wrk.format("POST", nil, nil, body) end
end
function request() turn = turn %% #requests + 1; return requests[turn] end
%(check)s
function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, summary.duration, latency:percentile(50), failed, threads[1]:get("wrong"))
end
"""
CHECK = "function response(_, _, body) if not (%s) then wrong = wrong + 1 end end"


class Load(NamedTuple):
    requests: int
    per_second: float
    median_microseconds: float


def rest_load(
    server: Server, instances: Sequence, clients: int, seconds: int, is_right: str | None = None
) -> Load:
    """Each request has one of `instances`. `is_right` is a condition in Lua on a reply's `body`."""
    bodies = ", ".join(f"'{json.dumps({'instances': [row]})}'" for row in instances)
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(SCRIPT % {"bodies": bodies, "check": CHECK % is_right if is_right else ""})
        script.flush()
        command = ["wrk", "-t1", f"-c{clients}", f"-d{seconds}", "--timeout=30", "-s", script.name]
        report = subprocess.check_output([*command, f"http://127.0.0.1:{server.port}{PREDICT}"])
    requests, microseconds, median, failed, wrong = map(float, report.splitlines()[-1].split())
    if failed or wrong:
        sys.exit(f"of {requests:.0f} requests, {failed:.0f} failed and {wrong:.0f} were wrong")
    return Load(int(requests), requests / microseconds * 1e6, median)


def grpc_load(server: Server, clients: int, seconds: int, *flags: str) -> Load:
    """Each client has a connection of its own, and sends small_mlp's request."""
    url = f"http://127.0.0.1:{server.grpc_port}/tensorflow.serving.PredictionService/Predict"
    headers = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    with tempfile.NamedTemporaryFile() as log:
        command = ["h2load", f"-c{clients}", f"-D{seconds}", "-d", GRPC_REQUEST, *headers, *flags]
        report = subprocess.check_output([*command, f"--log-file={log.name}", url], text=True)
        times = [int(line.split()[2]) for line in Path(log.name).read_text().splitlines()]
    # h2load cannot see a call's status, which is in a trailer.
    if server.failures() or " 0 failed, 0 errored" not in report:
        sys.exit(f"some requests failed:\n{report}")
    return Load(
        len(times), float(re.search(r"([\d.]+) req/s", report)[1]), statistics.median(times)
    )
