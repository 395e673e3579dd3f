"""`headrace hotspots` on programs whose behaviour is known."""

import contextlib
import fcntl
import json
import os
import platform
import pty
import shutil
import signal
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

import pytest

from reports import MARKUP, by_name, headrace, opened

PROGRAMS = Path(__file__).parent / "programs"
CPUS = sorted(os.sched_getaffinity(0))[:2]
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")


@pytest.fixture(autouse=True)
def no_thread_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OMP_", "KMP_", "GOMP_", "MKL_", "OPENBLAS_", "TF_NUM_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")

    def program(source, *flags):
        path = folder / "".join(flags).replace("/", "") / Path(source).stem
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            compiler = "cc" if source.endswith(".c") else "c++"
            options = ["-O1", "-fomit-frame-pointer", "-pthread", "-o", path]
            subprocess.run([compiler, PROGRAMS / source, *options, *flags], check=True)
        return path

    return program


@pytest.fixture(scope="module")
def target(build):
    return build("target.c")


def require_sampler(name):
    words = ["headrace", "hotspots", "--sampler", name, "true"]
    result = subprocess.run(words, capture_output=True, text=True)
    if result.returncode == 1 and "seccomp" in result.stderr or "paranoid=2" in result.stderr:
        pytest.skip(f"the kernel forbids it: {result.stderr}")


@pytest.fixture(scope="module", params=["perf", "ptrace"])
def sampler(request):
    require_sampler(request.param)
    return f"--sampler={request.param}"


@pytest.fixture
def sample(tmp_path):
    def run(*words, cpus=CPUS, env=None, **options):
        output, folded = tmp_path / "report.json", tmp_path / "stacks.folded"
        result = headrace(
            *("hotspots", "--json", "-o", output, "--folded", folded, *words),
            env=os.environ | (env or {}),
            preexec_fn=lambda: os.sched_setaffinity(0, cpus),
            **options,
        )
        lines = [line.rsplit(" ", 1) for line in folded.read_text().splitlines()]
        heaviest = max(lines, key=lambda line: int(line[1]), default=[""])[0].split(";")
        return json.loads(output.read_text()) | {"stdout": result.stdout, "heaviest": heaviest}

    return run


@contextlib.contextmanager
def started(*words, **options):
    process = subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def share(report, name, time="total_seconds"):
    return by_name(report["functions"])[name][time] / report["cpu_seconds"]


def findings(report):
    return by_name(report["findings"], "id")


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {line.split(":")[0]: line.split()[1] for line in lines if len(line.split()) > 1}


@pytest.mark.parametrize("flags", [(), ("-static",)], ids=["dynamic", "static"])
def test_shares_of_three_functions(sample, sampler, build, flags):
    report = sample(sampler, "--rate=500", build("target.c", *flags), "shares", 0.7)
    for name, expected in {"sixty": 0.6, "thirty": 0.3, "ten": 0.1}.items():
        assert share(report, name, "self_seconds") == pytest.approx(expected, abs=0.05)
    assert share(report, "main") > 0.95
    assert report["heaviest"][:2] == ["target", "_start"]
    assert report["heaviest"][-3:] == ["main", "shares", "sixty"]


def test_a_stripped_program_is_still_split_into_functions(sample, build):
    report = sample("--rate=500", build("target.c", "-s"), "shares", 0.4)
    top = sorted(report["functions"], key=lambda f: -f["self_seconds"])[:2]
    assert all(function["name"].startswith("target+0x") for function in top)
    shares = [function["self_seconds"] / report["cpu_seconds"] for function in top]
    assert shares == pytest.approx([0.6, 0.3], abs=0.08)


def test_threads_and_child_processes(sample, sampler, target):
    script = '"$0" fork 0.3; "$0" threads 0.1 2'
    report = sample(sampler, "--rate=500", "sh", "-c", script, target)
    seconds = {name: row["total_seconds"] for name, row in by_name(report["functions"]).items()}
    assert min(seconds["sixty"], seconds["thirty"], seconds["work"]) > 0.04
    assert report["processes"] >= 3
    assert by_name(report["pools"])["other threads (worker)"]["threads"] == 2


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other signal frames have no tables")
def test_a_stack_leads_through_a_signal_handler(sample, sampler, target):
    stack = sample(sampler, target, "handler", 0.15)["heaviest"]
    assert "main" in stack and stack[-2:] == ["on_alarm", "work"]


def test_generated_code_is_named_and_unwound(sample, sampler, target):
    report = sample(sampler, target, "generated", 0.2, "model/dense;1 matmul")
    assert report["heaviest"][-3:] == ["main", "call_generated", "model/dense:1 matmul"]
    assert not Path(f"/tmp/perf-{int(report['stdout'])}.map").exists()


def test_the_target_keeps_its_streams_and_status(sampler):
    script = "cat; echo complaint >&2; exit 7"
    result = headrace("hotspots", sampler, "--", "sh", "-c", script, input="hello", status=7)
    assert result.stdout == "hello"
    assert result.stderr.startswith("complaint\n") and "Hotspots of sh" in result.stderr


def test_a_crash_still_gives_a_report(sample, sampler, target, tmp_path):
    report = sample(sampler, target, "crash", 0.1, status=128 + signal.SIGSEGV, cwd=tmp_path)
    assert report["exit_status"] == 128 + signal.SIGSEGV
    assert report["heaviest"][-1] == "work"


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["group", "profiler"])
def test_an_interrupt_still_gives_a_report(sampler, target, send):
    words = ["headrace", "hotspots", sampler, "--json", target, "serve", 100]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with started(*words, start_new_session=True, preexec_fn=restore) as profiler:
        pid = int(profiler.stdout.readline())
        send(profiler.pid, signal.SIGINT)
        assert json.load(profiler.stdout)["exit_status"] == 128 + signal.SIGINT
        assert profiler.wait() == 128 + signal.SIGINT
        assert not Path(f"/proc/{pid}").exists()


def test_a_second_ctrl_c_gets_a_report_from_a_target_that_ignores_it(sampler):
    terminal, device = pty.openpty()

    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    script = "trap 'echo interrupted' INT; echo ready; until read word; do :; done; exit 5"
    words = ["headrace", "hotspots", sampler, "--json", "sh", "-c", script]
    with started(*words, stdin=device, start_new_session=True, preexec_fn=take_terminal) as run:
        assert run.stdout.readline() == "ready\n"
        keys = threading.Thread(target=press_until, args=(terminal, reported := threading.Event()))
        keys.start()
        try:
            while (line := run.stdout.readline()) == "interrupted\n":
                pass
        finally:
            reported.set()
            keys.join()
        assert line == "{\n" and run.poll() is None
        os.write(terminal, b"enough\n")
        assert '"exit_status": null' in run.stdout.read() and run.wait() == 5
    os.close(terminal)
    os.close(device)


def press_until(terminal, event):
    while not event.wait(0.2):
        os.write(terminal, b"\x03")


def test_attaching_leaves_the_target_running(sampler, target):
    with started(target, "serve", 100) as server:
        server.stdout.readline()
        words = ["headrace", "hotspots", sampler, "--json", "--duration=1", "--rate=500"]
        result = subprocess.run([*words, f"--pid={server.pid}"], capture_output=True, text=True)
        if "ptrace_scope" in result.stderr:
            pytest.skip(f"the kernel forbids it: {result.stderr}")
        assert "work" in by_name(json.loads(result.stdout)["functions"])
        assert status_of(server.pid)["TracerPid"] == "0"
        assert status_of(server.pid)["State"] in "RS"


def test_killing_the_profiler_leaves_the_target_running(target):
    require_sampler("ptrace")
    words = ["headrace", "hotspots", "--sampler=ptrace", "--rate=5000", target, "serve", 2]
    with started(*words) as profiler:
        pid = int(profiler.stdout.readline())
        assert status_of(pid)["TracerPid"] != "0"
        profiler.kill()
        assert profiler.stdout.read() == ""  # It is closed when the target reaches its end.


def test_job_control_works_under_ptrace(target):
    require_sampler("ptrace")
    with started("headrace", "hotspots", "--sampler=ptrace", "--json", target, "serve", 100) as run:
        pid = int(run.stdout.readline())
        os.kill(pid, signal.SIGSTOP)
        time.sleep(0.2)
        os.kill(pid, signal.SIGTERM)  # A stopped process takes it only when continued.
        time.sleep(0.2)
        assert status_of(pid)["State"] != "Z" and run.poll() is None
        os.kill(pid, signal.SIGCONT)
        assert json.load(run.stdout)["exit_status"] == 128 + signal.SIGTERM


def test_without_perf_it_uses_ptrace_and_without_both_says_why(build, target, tmp_path):
    require_sampler("ptrace")
    forbid = build("forbid.c")
    words = [forbid, "perf", "headrace", "hotspots", "--json", target, "shares", "0.1"]
    report = json.loads(subprocess.check_output(words))
    assert report["sampler"] == "ptrace" and "sixty" in by_name(report["functions"])

    words = [forbid, "both", "headrace", "hotspots", "touch", tmp_path / "ran"]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 1 and not (tmp_path / "ran").exists()
    assert "perf_event_paranoid" in result.stderr and "SYS_PTRACE" in result.stderr


def test_bad_requests_are_explained(tmp_path):
    assert "No such file" in headrace("hotspots", tmp_path / "none", status=1).stderr
    assert "no process" in headrace("hotspots", "--pid", 2**31 - 1, status=1).stderr
    headrace("hotspots", "--html", tmp_path / "no/page.html", "touch", tmp_path / "ran", status=1)
    assert not (tmp_path / "ran").exists()
    for words in [], ["--pid=1", "true"], ["--sampler=dtrace", "true"], ["--rate=0", "true"]:
        headrace("hotspots", *words, status=2)


@pytest.mark.parametrize("cpus", [CPUS[:1], CPUS], ids=["one", "two"])
def test_a_healthy_program_has_no_findings(sample, target, cpus):
    # Its threads end together, however unevenly a busy machine serves them.
    report = sample("timeout", 1, target, "threads", 60, len(cpus), cpus=cpus, status=124)
    assert report["cores"] == len(cpus)
    assert report["findings"] == []


def test_finding_oversubscription(sample, sampler, target):
    report = sample(sampler, target, "threads", 0.1, 5, cpus=CPUS[:1])
    assert list(findings(report)) == ["oversubscription"]


@needs_two_cpus
def test_finding_a_serial_run_in_the_interpreter(sample):
    script = "import time\nwhile time.process_time() < 0.6: sum(i * i for i in range(10000))"
    report = sample(sys.executable, "-S", "-c", script)
    assert list(findings(report)) == ["serial"]
    assert "Python interpreter" in findings(report)["serial"]["advice"]
    assert report["activities"]["python"] > 0.8 * report["cpu_seconds"]
    assert report["activities"]["startup"] < 0.2 * report["cpu_seconds"]


@needs_two_cpus
@pytest.mark.parametrize(
    "flags, setting, cure",
    [
        ((), {"OMP_WAIT_POLICY": "active"}, {"OMP_WAIT_POLICY": "passive"}),
        (("-l:libomp.so.5",), {"KMP_USE_YIELD": "0"}, {"KMP_BLOCKTIME": "0"}),
    ],
    ids=["gnu", "llvm"],
)
def test_finding_spinning_and_its_cure(sample, build, flags, setting, cure):
    program = build("openmp.c", "-fopenmp", *flags)
    report = sample(program, env=setting)
    assert "=".join(*cure.items()) in findings(report)["spinning"]["advice"]
    assert report["spin"][0]["name"] == "OpenMP" and "OpenMP" in by_name(report["pools"])
    assert "ignored-setting" not in findings(report)
    assert sample(program, env=cure)["activities"]["spin"] < 0.2 * report["activities"]["spin"]


def test_finding_competing_pools(sample, build):
    report = sample(build("two_pools.cc", "-fopenmp", "-I/usr/include/eigen3"))
    assert "competing-pools" in findings(report)
    pools = by_name(report["pools"])
    assert pools["OpenMP"]["busy_threads"] == pools["Eigen"]["busy_threads"] == 2


def test_finding_a_setting_that_nothing_obeys(sample, target):
    report = sample("env", "OMP_NUM_THREADS=4", target, "shares", 0.4, cpus=CPUS[:1])
    assert list(findings(report)) == ["ignored-setting"]
    assert "OMP_NUM_THREADS=4" in findings(report)["ignored-setting"]["evidence"]


@pytest.fixture
def small_quota():
    """A new cgroup below this process's own, which allows a twentieth of a core."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    v1 = next((name for name in groups if "cpu" in name.split(",")), "")
    group = Path(f"/sys/fs/cgroup/{v1}/{groups[v1]}/headrace-test-{os.getpid()}")
    try:
        group.mkdir()
        (group / ("cpu.cfs_quota_us" if v1 else "cpu.max")).write_text("5000")
    except OSError as error:
        if group.exists():
            group.rmdir()
        pytest.skip(f"the kernel forbids making a cgroup with a quota: {error}")
    yield group
    group.rmdir()


def test_finding_throttling(sample, target, small_quota):
    script = 'echo $$ > "$0/cgroup.procs"; exec "$1" shares 0.1'
    report = sample("sh", "-c", script, small_quota, target)
    assert list(findings(report)) == ["throttled"]
    assert report["quota"]["cores"] == 0.05


def test_python_functions_appear_from_3_12(sample, sampler):
    newer = [sys.executable] if sys.version_info >= (3, 12) else []
    python = os.environ.get("HEADRACE_TEST_NEW_PYTHON") or next(iter(newer), None)
    if python is None:
        pytest.skip("HEADRACE_TEST_NEW_PYTHON does not name a Python of 3.12 or later")
    script = """
import time
def inner():
    for i in range(20000): i * i
def outer():
    while time.process_time() < 0.4: inner()
outer()
"""
    report = sample(sampler, python, "-S", "-c", script)
    assert report["python_functions"][0]["name"] == "inner (<string>)"
    in_python = [frame.split()[0] for frame in report["heaviest"] if "<string>" in frame]
    assert in_python == ["<module>", "outer", "inner"]


def test_the_page(sample, target, tmp_path):
    path = tmp_path / "page.html"
    sample("--html", path, target, "generated", 0.3, MARKUP)
    with opened(path) as page:
        assert MARKUP in page.inner_text(".subject")
        assert page.locator("#functions tbody td.name").first.inner_text() == MARKUP
        assert page.locator("#timeline rect").count() > 0
        bar = page.locator(".flame div", has_text=MARKUP)
        bar.hover()
        assert MARKUP in page.inner_text("#tip")
        bar.click()
        assert bar.bounding_box()["width"] == page.locator(".flame").bounding_box()["width"]
        page.fill("#flame input", "call_gen")
        assert page.locator(".flame div:not(.dim)").all_inner_texts() == ["call_generated"]


TRAINING = """
import keras, numpy as np
layers = keras.layers
model = keras.Sequential([layers.Dense(1024, "relu"), layers.Dense(1024, "relu"), layers.Dense(10)])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
x = np.random.rand(8192, 784).astype("float32")
model.fit(x, np.zeros(len(x)), batch_size=256, epochs=4, verbose=0)
"""


@pytest.mark.slow
def test_keras_on_tensorflow(sample):
    report = sample(sys.executable, "-c", TRAINING, env={"OMP_NUM_THREADS": "2"})
    assert {"TensorFlow intra-op", "TensorFlow inter-op"} <= set(by_name(report["pools"]))
    assert "TF_NUM_INTRAOP_THREADS" in findings(report)["ignored-setting"]["advice"]
    assert min(report["activities"].values()) > 0
    assert share(report, "PyImport_ImportModuleLevelObject") > 0.05


@pytest.mark.slow
def test_keras_on_headrace(sample, tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    report = sample("headrace", "python", tmp_path / "train.py", env={"OMP_NUM_THREADS": "2"})
    kernels = [row["name"] for row in report["functions"] if row["library"] == "[generated]"]
    assert any("dense" in name for name in kernels)
    assert "ignored-setting" not in findings(report)


@pytest.mark.slow
def test_agrees_with_linux_perf(target, tmp_path):
    require_sampler("perf")
    if shutil.which("perf") is None:
        pytest.skip("Linux perf is not installed")
    data, output = tmp_path / "perf.data", tmp_path / "report.json"
    record = ["perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-F", "997", "-o", data, "--"]
    words = ["headrace", "hotspots", "--json", "-o", output, target, "shares", "2"]
    subprocess.run([*record, *words], check=True)
    words = ["perf", "script", "-i", data, "--comms", "target", "-F", "comm,ip,sym"]
    theirs = [line.split()[-1] for line in subprocess.check_output(words, text=True).splitlines()]
    ours = json.loads(output.read_text())
    for name in "sixty", "thirty", "ten":
        expected = theirs.count(name) / len(theirs)
        assert share(ours, name, "self_seconds") == pytest.approx(expected, abs=0.03)
