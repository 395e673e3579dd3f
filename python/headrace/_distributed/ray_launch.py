"""Starts Open MPI on the machines that Ray reserves, without ssh.

mpirun reaches another machine by giving an agent, normally ssh, a command to run there. Our agent
only writes that command to a file. The driver picks it up, and has that machine's actor run it.
"""

from __future__ import annotations

import codecs
import collections
import ctypes
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, Any

import ray
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from headrace._types import Error, ErrorCode

_AGENT = """#!/bin/sh
file="$(dirname "$0")/$1"
shift
printf '%s' "$*" > "$file.part" && mv "$file.part" "$file.command"
"""
# Two of Ray's machines may be one host, so each keeps MPI's shared memory in a folder of its own.
# The folder has a variable of ours, since mpirun would pass its value of MPI's to every machine.
_MEMORY = "HEADRACE_MPI_MEMORY"
_USE_MEMORY = f'export OMPI_MCA_btl_vader_backing_directory="${_MEMORY}"'
_SECONDS_BETWEEN_POLLS = 0.1
_PR_SET_PDEATHSIG = 1


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


class _Machine:
    """An actor on one machine. The processes that it starts end when it does."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="headrace-")
        self._memory = tempfile.TemporaryDirectory(prefix="headrace-", dir="/dev/shm")
        self._process: subprocess.Popen[bytes] | None = None
        self._outputs: list[IO[bytes]] = []
        self._sent = [0, 0]

    def start_mpirun(self, options: list[str], script_command: list[str]) -> str | None:
        """Returns why it could not, or None."""
        mpirun = shutil.which("mpirun", path=self._environment()["PATH"])
        version = mpirun and subprocess.run([mpirun, "--version"], capture_output=True).stdout
        if not mpirun or not version or b"Open MPI" not in version:
            return "headrace.ray.train needs Open MPI's mpirun on every machine"
        agent = Path(self._folder.name, "agent")
        agent.write_text(_AGENT)
        agent.chmod(0o700)
        ours = ["--mca", "plm_rsh_agent", str(agent)]
        # mpirun would take an argument of the script such as ":" for its own.
        rank = shlex.join(["exec", sys.executable, "-m", "headrace", *script_command])
        self._start([mpirun, *ours, *options, "sh", "-c", f"{_USE_MEMORY}; {rank}"])
        return None

    def start_daemon(self, command: str) -> None:
        self._start(["sh", "-c", command])

    def poll(self) -> tuple[int | None, list[bytes], dict[str, str]]:
        """The exit status if there is one, the new output, and new commands by their host."""
        status = self._process.poll() if self._process else None
        texts = []
        for i, output in enumerate(self._outputs):
            size = os.fstat(output.fileno()).st_size
            texts.append(os.pread(output.fileno(), size - self._sent[i], self._sent[i]))
            self._sent[i] += len(texts[i])
        commands = {}
        for path in Path(self._folder.name).glob("*.command"):
            commands[path.stem] = path.read_text()
            path.unlink()
        return status, texts, commands

    def stop(self) -> None:
        if self._process and self._process.poll() is None:
            self._process.terminate()
            self._process.wait()
        self._folder.cleanup()
        self._memory.cleanup()

    def _start(self, command: list[str]) -> None:
        self._outputs = [tempfile.TemporaryFile(), tempfile.TemporaryFile()]
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=self._outputs[0],
            stderr=self._outputs[1],
            env=self._environment(),
            preexec_fn=_end_with_parent,
        )

    def _environment(self) -> dict[str, str]:
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
        return os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1", _MEMORY: self._memory.name}


def launch(command: list[str], ranks: int, cpus_per_rank: int) -> str | None:
    """Runs a script with its arguments once. Returns how it failed, or None."""
    group = placement_group([{"CPU": cpus_per_rank}] * ranks, strategy="PACK")
    machines: dict[str, Any] = {}
    try:
        ray.get(group.ready())
        bundles = collections.defaultdict(list)
        for bundle, node in placement_group_table(group)["bundles_to_node_id"].items():
            bundles[node].append(bundle)
        slots = []
        for number, held in enumerate(bundles.values()):
            host = f"ray-machine-{number}" if number else "localhost"
            place = PlacementGroupSchedulingStrategy(group, held[0])
            actor_class: Any = ray.remote(num_cpus=cpus_per_rank, scheduling_strategy=place)
            machines[host] = actor_class(_Machine).remote()
            slots.append(f"{host}:{len(held)}")
        options = ["-n", str(ranks), "--host", ",".join(slots), "--wdir", os.getcwd()]
        options += ["--bind-to", "none", "--allow-run-as-root"]
        # The hosts' names are made up, and each daemon must stay a child of its actor.
        for name in (
            "if_base_do_not_resolve",
            "plm_rsh_no_tree_spawn",
            "orte_leave_session_attached",
        ):
            options += ["--mca", name, "1"]
        script_command = ["--distributed", f"--threads={cpus_per_rank}", "--", *command]
        if problem := ray.get(machines["localhost"].start_mpirun.remote(options, script_command)):
            raise Error(problem, ErrorCode.FAILED_PRECONDITION)
        return _follow(machines)
    except ray.exceptions.RayActorError:
        return "Ray lost one of its machines"
    finally:
        if stops := [machine.stop.remote() for machine in machines.values()]:
            ray.wait(stops, num_returns=len(stops), timeout=10)
        remove_placement_group(group)


def _follow(machines: dict[str, Any]) -> str | None:
    """Passes on mpirun's commands and output until it ends."""
    decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2)]
    while True:
        (status, texts, commands), *others = ray.get([m.poll.remote() for m in machines.values()])
        for stream, decoder, text in zip((sys.stdout, sys.stderr), decoders, texts):
            print(decoder.decode(text), end="", file=stream, flush=True)
        for host, command in commands.items():
            machines[host].start_daemon.remote(command)
        if status is not None:
            return f"mpirun ended with status {status}" if status else None
        for their_status, their_texts, _ in others:
            print(b"".join(their_texts).decode(errors="replace"), end="", file=sys.stderr)
            if their_status:
                return f"MPI's daemon on another machine ended with status {their_status}"
        time.sleep(_SECONDS_BETWEEN_POLLS)
