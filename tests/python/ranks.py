"""Starts scripts on several ranks, which talk on loopback or in their own network namespaces."""

import contextlib
import os
import re
import subprocess
import sys

import pytest

HEADRACE = [sys.executable, "-m", "headrace"]


def mpirun(count, *options, network="lo"):
    """The words that start `count` ranks. The program and its arguments follow them."""
    words = ["mpirun", "-n", count, "--allow-run-as-root", "--oversubscribe", *options]
    words += ["--mca", "oob_tcp_if_include", network, "--mca", "btl_tcp_if_include", network]
    return [str(word) for word in words]


def run(launcher, *words, cwd, status=0, **settings):
    command = [*launcher, *HEADRACE, *(["--distributed"] if launcher else []), *map(str, words)]
    environment = os.environ | {"HEADRACE_GUARD": ""} | settings
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1200
    )
    assert done.returncode == status if status is not None else done.returncode, done.stderr
    # mpirun mentions it when a job is stopped and continued.
    done.stderr = re.sub("mpirun: Forwarding signal .*\n", "", done.stderr)
    return done


@contextlib.contextmanager
def machines(count, folder):
    """Gives the words that start one rank in each of `count` new network namespaces.

    A further namespace holds the bridge that joins them, and mpirun. None leads anywhere else.
    """
    hub, *hosts = names = [f"headrace-{os.getpid()}-{n}" for n in range(count + 1)]

    def ip(namespace, words):
        subprocess.run(["ip", "-n", namespace, *words.split()], check=True)

    made = []
    try:
        for name in names:
            if subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
                pytest.skip("this user may not make network namespaces")
            made.append(name)
            ip(name, "link set lo up")
        ip(hub, "link add name bridge0 type bridge")
        ip(hub, "address add 10.7.0.254/24 dev bridge0")
        ip(hub, "link set bridge0 up")
        for n, host in enumerate(hosts, 1):
            ip(hub, f"link add port{n} type veth peer name wire netns {host}")
            ip(hub, f"link set port{n} master bridge0 up")
            ip(host, f"address add 10.7.0.{n}/24 dev wire")
            ip(host, "link set wire up")
        # mpirun calls this in place of ssh. Each machine gets a host name of its own, too.
        agent = folder / "agent"
        agent.write_text(
            '#!/bin/sh\nn="${1##*.}"\nshift\n'
            f'exec ip netns exec "headrace-{os.getpid()}-$n" unshare --uts'
            ' sh -c "hostname machine$n; $*"\n'
        )
        agent.chmod(0o700)
        addresses = ",".join(f"10.7.0.{n}" for n in range(1, count + 1))
        options = ["--host", addresses, "--mca", "plm_rsh_agent", agent, "--mca", "btl", "self,tcp"]
        options += ["--mca", "plm_rsh_no_tree_spawn", 1, "--bind-to", "none"]
        yield ["ip", "netns", "exec", hub, *mpirun(count, *options, network="10.7.0.0/24")]
    finally:
        for name in made:
            subprocess.run(["ip", "netns", "delete", name], check=True)
