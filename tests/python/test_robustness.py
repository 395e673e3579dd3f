"""Kills, forks, signals and lack of memory. Most cases need a process of their own."""

import itertools
import os
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr

KEYS = [f"{name}/.ATTRIBUTES/VARIABLE_VALUE" for name in "ab"]
USUAL_FILES = ["ckpt.data-00000-of-00001", "ckpt.index"]
FILE_SYSTEMS = pytest.mark.parametrize(
    "file_system", [{}, {"PLAIN_FILE_SYSTEM": "1"}], ids=["with_links", "without_links"]
)

PRELUDE = """
import os, signal, sys, threading
import numpy as np, headrace as hr
signal.alarm(200)

def in_child(work):
    '''The exit status of a forked child that does `work`. One that hangs is ended by an alarm.'''
    if (child := os.fork()) == 0:
        signal.alarm(30)
        try:
            work()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def fork_during(background, work, forks=15):
    stop, started = threading.Event(), threading.Semaphore(0)
    def repeat():
        while not stop.is_set():
            started.release()
            background()
    threads = [threading.Thread(target=repeat, daemon=True) for _ in range(2)]
    for thread in threads:
        thread.start()
    for _ in range(forks):
        started.acquire()
        assert in_child(work) == 0
    stop.set()
    for thread in threads:
        thread.join()
"""


def run(command, **variables):
    """Guard pages are off, since they hide what is written in place and where memory comes from."""
    settings = {"HEADRACE_GUARD": "", "HEADRACE_CACHE_DIR": "off", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        list(map(str, command)),
        env=os.environ | settings | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=600,
    )


def python(source, *arguments, **variables):
    result = run([sys.executable, "-c", PRELUDE + textwrap.dedent(source), *arguments], **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


def saved(folder, module, function, *specs):
    tf.saved_model.save(module, str(folder), tf.function(function, specs, autograph=False))
    return folder


@pytest.fixture(scope="module")
def interfere(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "interfere.so"
    source = Path(__file__).parent / "programs" / "interfere.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """Adds its input to every element of two variables, and gives the least and the greatest."""
    module = tf.Module()
    module.a, module.b = tf.Variable(tf.zeros([400_000])), tf.Variable(tf.zeros([300_000]))

    def add(step):
        both = tf.concat(
            [module.a.assign_add(module.a * 0 + step), module.b.assign(module.b + step)], 0
        )
        return {"least": tf.reduce_min(both), "most": tf.reduce_max(both)}

    return saved(tmp_path_factory.mktemp("counter"), module, add, tf.TensorSpec([], name="step"))


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    """Many weights, each small enough to come from the C library's heap."""
    module, random = tf.Module(), np.random.default_rng(0)
    module.weights = [tf.Variable(random.normal(0, 0.1, (120, 120)).astype("f")) for _ in range(60)]

    def apply(x):
        for weight in module.weights:
            x = tf.tanh(x @ weight)
        return {"y": tf.nn.softmax(x)}

    spec = tf.TensorSpec([None, 120], name="x")
    return saved(tmp_path_factory.mktemp("layers"), module, apply, spec)


def count_in(prefix):
    """The one number that fills a checkpoint of `counter`, as TensorFlow reads it."""
    reader = tf.train.load_checkpoint(str(prefix))
    values = [reader.get_tensor(key) for key in KEYS]
    (count,) = np.unique(np.concatenate(values))
    return count


@FILE_SYSTEMS
@pytest.mark.parametrize("old_shards", [1, 2])
def test_a_kill_at_each_step_of_a_save_leaves_a_checkpoint(
    counter, interfere, tmp_path, file_system, old_shards
):
    script = """
    import itertools, shutil
    model, root = hr.load(sys.argv[1]), sys.argv[2]
    model(step=1.0)
    def save_until(step, folder):
        os.environ.update(SIGNAL_AT=str(step), SIGNAL="9")
        model.save_checkpoint(f"{root}/{folder}/ckpt")
    for step in itertools.count(1):
        shutil.copytree(f"{root}/old", f"{root}/killed/{step}")
        status = in_child(lambda: save_until(step, f"killed/{step}"))
        shutil.copytree(f"{root}/killed/{step}", f"{root}/twice/{step}")
        in_child(lambda: save_until(step, f"twice/{step}"))
        shutil.copytree(f"{root}/twice/{step}", f"{root}/mended/{step}")
        model.save_checkpoint(f"{root}/mended/{step}/ckpt")
        if status != -9:
            sys.exit(status)
    """
    parts = [str(tmp_path / f"part{i}") for i in range(old_shards)]
    for part, keys in zip(parts, np.array_split(KEYS, old_shards), strict=True):
        zeros = [tf.zeros([9])] * len(keys)
        tf.raw_ops.SaveV2(
            prefix=part, tensor_names=keys, shape_and_slices=[""] * len(keys), tensors=zeros
        )
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=parts,
        destination_prefix=str(tmp_path / "old/ckpt"),
        delete_old_dirs=False,
    )
    assert len(os.listdir(tmp_path / "old")) == old_shards + 1
    python(script, counter, tmp_path, LD_PRELOAD=interfere, **file_system)

    steps = sorted(os.listdir(tmp_path / "killed"), key=int)
    counts = [count_in(tmp_path / "killed" / step / "ckpt") for step in steps]
    assert counts == sorted(counts) and (counts[0], counts[-2]) == (0, 1)
    for step, count in zip(steps, counts, strict=True):
        assert count_in(tmp_path / "twice" / step / "ckpt") >= count
        assert count_in(tmp_path / "mended" / step / "ckpt") == 1
        assert sorted(os.listdir(tmp_path / "mended" / step)) == USUAL_FILES


def test_a_model_loads_after_a_kill_at_each_step_of_saving_over_it(counter, interfere, tmp_path):
    script = """
    import itertools, shutil
    folder = shutil.copytree(sys.argv[1], sys.argv[2] + "/model")
    for step in itertools.count(1):
        model = hr.load(folder)
        model.save_checkpoint(folder + "/variables/variables")
        new = model(step=1.0)["most"]
        def save():
            os.environ.update(SIGNAL_AT=str(step), SIGNAL="9")
            model.save_checkpoint(folder + "/variables/variables")
        status = in_child(save)
        found = hr.load(folder)(step=0.0)
        assert found["least"] == found["most"] and found["most"] in (new - 1, new)
        if status != -9:
            assert status == 0 and step > 5
            break
    """
    python(script, counter, tmp_path, LD_PRELOAD=interfere)


def test_saves_to_one_prefix_take_turns_and_spare_other_files(counter, tmp_path):
    others = ["ckpt-1.data-00000-of-00002", "ckpt.data-00000-of-00002.bak", "notes.tmp"]
    for name in others:
        (tmp_path / name).touch()
    models = [hr.load(counter) for _ in range(3)]
    for step, model in enumerate(models):
        model(step=float(step))
    for _ in range(10):
        threads = [
            threading.Thread(target=model.save_checkpoint, args=[tmp_path / "ckpt"])
            for model in models
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert count_in(tmp_path / "ckpt") in (0, 1, 2)
        assert sorted(os.listdir(tmp_path)) == sorted(USUAL_FILES + others)


@FILE_SYSTEMS
@pytest.mark.parametrize(
    ("words", "number"),
    [
        (["freeze", "-o", "{}/frozen.pb"], signal.SIGINT),
        (["run", "--input", "x=" + str([[1] * 120] * 3), "-o", "{}/y.npz"], signal.SIGTERM),
    ],
    ids=["freeze", "run"],
)
def test_a_signal_leaves_no_temporary_file(layers, interfere, tmp_path, file_system, words, number):
    for step in itertools.count(1):
        folder = tmp_path / str(step)
        folder.mkdir()
        command = ["headrace", words[0], layers, *(word.format(folder) for word in words[1:])]
        variables = {"SIGNAL_AT": step**2 // 2 + 1, "SIGNAL": int(number), **file_system}
        result = run(command, LD_PRELOAD=interfere, **variables)
        assert set(os.listdir(folder)) <= {Path(words[-1]).name}
        if result.returncode != -number:
            break
    assert result.returncode == 0 and step > 1, result.stderr


def test_a_child_sees_all_of_another_threads_writes_or_none(counter):
    script = """
    model = hr.load(sys.argv[1])
    def check():
        found = model(step=1.0)
        assert found["least"] == found["most"], found
    check()
    fork_during(check, check, forks=60)
    """
    python(script, counter, HEADRACE_FORCE_THREADS=3)


def test_a_child_can_save_while_its_parent_was_saving(counter, tmp_path):
    script = """
    model = hr.load(sys.argv[1])
    def save():
        model(step=1.0)
        model.save_checkpoint(sys.argv[2])
    fork_during(save, save, forks=8)
    """
    python(script, counter, tmp_path / "ckpt")
    assert count_in(tmp_path / "ckpt") > 0
    assert sorted(os.listdir(tmp_path)) == USUAL_FILES


def test_a_child_can_use_tables_and_random_state(tmp_path):
    module = tf.Module()
    module.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)

    def store(keys):
        module.table.insert(keys, 2 * keys)
        return {"found": module.table.lookup(keys), "noise": tf.random.uniform([1000])}

    script = """
    model, keys = hr.load(sys.argv[1]), np.arange(50_000)
    def check():
        assert (model(keys=keys)["found"] == 2 * keys).all()
    fork_during(check, check)
    """
    python(script, saved(tmp_path, module, store, tf.TensorSpec([None], tf.int64, name="keys")))


def test_a_child_can_load_compile_and_profile_while_its_parent_did(layers):
    script = """
    import itertools
    model, rows = hr.load(sys.argv[1]), itertools.count(1)
    def call(count):
        with hr.profile():
            y = model(x=np.ones((count, 120), "f"))["y"]
        assert np.allclose(y.sum(1), 1)
    def in_each_child():
        newest = next(rows)
        for count in newest - 1, newest - 2:
            call(max(count, 1))
        hr.load(sys.argv[1])
    fork_during(lambda: call(next(rows)), in_each_child, forks=6)
    """
    python(script, layers, HEADRACE_FORCE_THREADS=3)


def test_a_child_can_load_while_its_parent_made_its_first_load(counter):
    """A process's first load fills static variables, each under a lock of the compiler's."""
    script = """
    import time
    def fork_after(seconds):
        loader = threading.Thread(target=hr.load, args=[sys.argv[1]])
        loader.start()
        time.sleep(seconds)
        assert in_child(lambda: hr.load(sys.argv[1])) == 0
        loader.join()
    for step in range(25):
        assert in_child(lambda: fork_after(step * 1e-4)) == 0
    """
    python(script, counter)


def test_a_fork_does_not_wait_for_a_call_that_needs_python(tmp_path):
    """A long call holds its variables while it asks Python about signals, which takes the GIL."""
    module = tf.Module()
    module.total = tf.Variable(0.0)

    def spin(trips):
        start = [tf.constant(0, tf.int64), module.total + 0]
        _, x = tf.while_loop(lambda i, _: i < trips, lambda i, x: (i + 1, tf.sin(x)), start)
        return {"total": module.total.assign(x + 1)}

    script = """
    import time
    model = hr.load(sys.argv[1])
    def check():
        assert model(trips=0)["total"] == 2
    model(trips=0)
    endless = threading.Thread(target=lambda: model(trips=2**62), daemon=True)
    endless.start()
    while time.clock_gettime(time.pthread_getcpuclockid(endless.ident)) < 0.05:
        time.sleep(0.01)
    os._exit(in_child(check))
    """
    python(script, saved(tmp_path, module, spin, tf.TensorSpec([], tf.int64, name="trips")))


@pytest.mark.parametrize("threads", [1, 3])
def test_lack_of_memory_in_a_first_call_is_an_error(layers, threads):
    script = """
    import resource
    model, x = hr.load(sys.argv[1]), np.ones((37, 120), "f")
    def starve(spare):
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        before = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + spare, before[1]))
        try:
            model(x=x)
        except MemoryError:
            pass
        except hr.Error as error:
            assert error.code == hr.ErrorCode.RESOURCE_EXHAUSTED
        else:
            assert spare > 0
        resource.setrlimit(resource.RLIMIT_AS, before)
        assert np.allclose(model(x=x)["y"].sum(1), 1)
    for megabytes in 0, 1, 26, 27, 28, 30, 36, 45, 60, 62, 70:
        assert in_child(lambda: starve(megabytes << 20)) == 0, megabytes
    """
    python(script, layers, HEADRACE_FORCE_THREADS=threads)


def test_an_allocation_that_fails_inside_llvm_is_an_error(interfere, tmp_path):
    script = """
    import ctypes
    fail_allocation = ctypes.CDLL(None).fail_allocation
    fail_allocation.argtypes, fail_allocation.restype = [ctypes.c_long], ctypes.c_long
    model, x = hr.load(sys.argv[1]), np.ones((5, 301), "f")
    model(x=x[:1, :3])
    def call_failing(nth):
        fail_allocation(nth)
        try:
            model(x=x)
        except (hr.Error, MemoryError) as error:
            print(error, flush=True)
        fail_allocation(0)
        assert np.allclose(model(x=x)["y"], 1 / 301)
    for nth in np.geomspace(500, 60_000, 16).astype(int).tolist():
        assert in_child(lambda: call_failing(nth)) == 0, nth
    """
    spec = tf.TensorSpec([None, None], name="x")
    model = saved(tmp_path, tf.Module(), lambda x: {"y": tf.nn.softmax(x)}, spec)
    said = python(script, model, LD_PRELOAD=interfere, HEADRACE_FORCE_THREADS=1)
    assert "memory ran out while a kernel was being compiled" in said


@pytest.mark.parametrize("threads", [1, 3])
def test_dropped_models_give_their_memory_back(layers, threads):
    script = """
    def resident():
        return int(open("/proc/self/statm").read().split()[1])
    def used():
        model = hr.load(sys.argv[1])
        model(x=np.ones((1, 120), "f"))
        return model
    used()
    before, models, in_the_way = resident(), [], []
    for _ in range(12):
        models.append(used())
        in_the_way.append(bytearray(100_000))
    peak = resident()
    models.clear()
    assert resident() - before < (peak - before) / 5, (before, peak, resident())
    """
    python(script, layers, HEADRACE_FORCE_THREADS=threads)


def plans_in(folder):
    return [path.read_text() for path in sorted(folder.glob("stage*.plan.txt"))]


def test_threads_that_make_a_first_call_together_share_one_build(layers, tmp_path):
    script = """
    import concurrent.futures
    model, together = hr.load(sys.argv[1]), threading.Barrier(6)
    def call(rows):
        together.wait()
        return model(x=np.ones((rows, 120), "f"))["y"][0].tobytes()
    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(call, [8] * 6))) == 1
        list(threads.map(call, [1, 10] * 3))  # One row has a plan of its own.
    """
    python(script, layers, HEADRACE_DUMP=tmp_path, HEADRACE_FORCE_THREADS=6)
    assert len(plans_in(tmp_path)) == 2


def test_a_plan_follows_the_budget(layers, tmp_path):
    script = """
    model, results = hr.load(sys.argv[1]), set()
    for count in sys.argv[2]:
        os.environ["HEADRACE_FORCE_THREADS"] = count
        hr.set_threads(None)
        results.add(model(x=np.ones((64, 120), "f"))["y"].tobytes())
    assert len(results) == 1
    """
    for budgets in "1414", "41":
        python(script, layers, budgets, HEADRACE_DUMP=tmp_path / budgets)
    for_one, for_four = plans_in(tmp_path / "1414")
    assert for_one != for_four
    assert plans_in(tmp_path / "41") == [for_four, for_one]


def test_a_fork_while_a_regular_expression_matches(tmp_path):
    # The pattern has millions of states, so RE2 holds its locks for most of a match.
    def match(text):
        return {"y": tf.strings.regex_full_match(text, "[ab]*a[ab]{22}")}

    saved(tmp_path, tf.Module(), match, tf.TensorSpec([], tf.string, name="text"))
    script = """
    model = hr.load(sys.argv[1])
    letters = np.random.default_rng(0).choice(np.frombuffer(b"ab", "u1"), 300_000).tobytes()
    def match():
        assert model(text=letters[-5000:] + b"a" * 23)["y"]
        assert not model(text=letters[-5000:] + b"b" * 23)["y"]
    match()
    fork_during(lambda: model(text=letters), match)
    """
    python(script, tmp_path)


def test_a_child_asks_for_a_signature_that_writes(tmp_path):
    module = tf.Module()
    module.count = tf.Variable(1.0)

    def read(x):
        return {"y": tf.reduce_max(tf.sort(x)) + module.count}

    signatures = {
        "serving_default": tf.function(read, [tf.TensorSpec([None], name="x")], autograph=False),
        "add": tf.function(lambda: {"y": module.count.assign_add(1.0)}, [], autograph=False),
    }
    tf.saved_model.save(module, str(tmp_path), signatures)
    script = """
    model, x = hr.load(sys.argv[1]), np.zeros(100_000, "f")
    def add():
        model.signatures["add"]()
        assert model(x=x)["y"] == 2
    model(x=x)
    fork_during(lambda: model(x=x), add, forks=4)
    """
    python(script, tmp_path)


def test_one_huge_request_does_not_keep_its_memory(tmp_path):
    def spread(x):
        return {"y": tf.reduce_max(tf.cumsum(x[:, None] + tf.range(2000.0), 1))}

    saved(tmp_path, tf.Module(), spread, tf.TensorSpec([None], name="x"))
    script = """
    def megabytes():
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
    model = hr.load(sys.argv[1])
    model(x=np.ones(2, "f"))
    model(x=np.ones(10_000, "f"))
    after_huge = megabytes()
    for _ in range(20):
        model(x=np.ones(2, "f"))
    assert megabytes() < after_huge - 60
    """
    python(script, tmp_path)
