"""Runs the `headrace` program as a user would."""

import json
import os
import pty
import subprocess


def command_line(*words):
    return ["headrace", *map(str, words)]


def headrace(*words, status=0, **options):
    """Checks the exit status. Only a failure prints to standard error, and only there."""
    done = subprocess.run(command_line(*words), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    quiet, loud = (done.stderr, done.stdout) if status == 0 else (done.stdout, done.stderr)
    assert quiet == ""
    return loud


def headrace_json(*words, **options):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(headrace(*words, "--json", **options), parse_constant=refuse)


def at_terminal(*words, **environment):
    """All that a terminal receives."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | environment
    with subprocess.Popen(command_line(*words), stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        received = b""
        try:
            while chunk := os.read(ours, 4096):
                received += chunk
        except OSError:  # How a terminal reports that the program has closed it.
            pass
    os.close(ours)
    return received.decode()
