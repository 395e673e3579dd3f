"""Models in tar and zip files, and the cache that they are unpacked into."""

import io
import os
import shutil
import stat
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from program import headrace, headrace_json
from sample_files import write_affine
from serving import Server


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/models"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The files of a SavedModel with a variable and an asset, by their paths."""
    folder = tmp_path_factory.mktemp("archived")
    (folder / "wörter.txt").write_text("a\nb\nc\n")
    module = tf.Module()
    module.scale = tf.Variable(10, dtype=tf.int64)
    lines = tf.lookup.TextFileInitializer(str(folder / "wörter.txt"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(lines, -1)
    serve = tf.function(lambda words: {"y": module.table[words] * module.scale}, autograph=False)
    signature = serve.get_concrete_function(tf.TensorSpec([None], tf.string))
    model = folder / "model"
    tf.saved_model.save(module, str(model), signatures=signature)
    return {str(p.relative_to(model)): p.read_bytes() for p in model.rglob("*") if p.is_file()}


def inside(prefix, files):
    return {prefix + name: data for name, data in files.items()}


def pack(path, files):
    """A zip, or a tar file compressed as its name says. A value may be a tar entry's fields."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w:" + path.suffix[1:]) as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            fields, data = (data, b"") if isinstance(data, dict) else ({"size": len(data)}, data)
            for field, value in fields.items():
                setattr(entry, field, value)
            archive.addfile(entry, io.BytesIO(data))
    return path


def assert_runs(path):
    assert hr.load(path)(words=["c", "b", "z"])["y"].tolist() == [20, 10, -10]


@pytest.mark.parametrize("prefix", ["", "./", "release/7/"])
@pytest.mark.parametrize("name", ["m.zip", "m.tar.gz", "m.tar", "m.tar.xz", "m.tar.bz2"])
def test_a_saved_model_at_any_depth(tmp_path, files, name, prefix):
    extras = {"README": b"Hello", "frozen.pb": b"?", "__MACOSX/._saved_model.pb": b"?"}
    assert_runs(pack(tmp_path / name, inside(prefix, files) | extras))


@pytest.mark.parametrize("name", ["m.zip", "m.tar"])
def test_backslashes_in_names_of_any_encoding(tmp_path, files, name):
    backslashed = lambda entries: {key.replace("/", "\\"): data for key, data in entries.items()}
    assert_runs(pack(tmp_path / name, backslashed(inside("m/", {"variables/": b""} | files))))
    model = write_affine(tmp_path / "affine")
    plain = {str(p.relative_to(model)): p.read_bytes() for p in model.rglob("*") if p.is_file()}
    path = pack(tmp_path / "windows.zip", backslashed(inside("modQle/", {"": b""} | plain)))
    path.write_bytes(path.read_bytes().replace(b"modQle", b"mod\x8ale"))  # "è" in code page 437
    x = np.ones([1, 3], np.float32)
    np.testing.assert_equal(hr.load(path)(x=x), hr.load(model)(x=x))
    with pytest.raises(hr.Error, match="leads out of its folder"):
        hr.load(pack(tmp_path / name, files | {"a\\..\\..\\escaped": b"x"}))


def test_copies_in_hidden_folders_and_among_assets_come_last(tmp_path, files):
    others = {f"{folder}/saved_model.pb": b"?" for folder in (".backup/m", "m/assets.extra/old")}
    assert_runs(pack(tmp_path / "m.zip", inside("m/", files) | others))
    assert_runs(pack(tmp_path / "hidden.zip", inside(".cache/m/", files)))


def test_the_highest_version_and_a_graph(tmp_path, files):
    assert_runs(pack(tmp_path / "m.zip", inside("10/", files) | {"9/saved_model.pb": b"old"}))
    with tf.Graph().as_default() as graph:
        tf.negative(tf.compat.v1.placeholder(tf.int32, name="x"), "y")
    path = pack(tmp_path / "g.tar.gz", {"g/frozen.pb": graph.as_graph_def().SerializeToString()})
    assert hr.load(path)(x=3)["y"] == -3


def test_the_commands(tmp_path, files):
    path = pack(tmp_path / "words.tar.gz", inside("words/", files))
    assert "serving_default" in headrace("show", path)
    np.save(tmp_path / "words.npy", np.array([b"b"]))
    headrace("run", path, "--input", f"words={tmp_path}/words.npy", "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["y"].tolist() == [10]
    assert "own file" in headrace("freeze", path, "-o", path, status=2)
    assert "words.tar.gz" in headrace("show", tmp_path, status=1)
    with Server(path) as server:
        assert server.json("/v1/models/words:predict", {"instances": ["c"]})["predictions"] == [20]


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_no_entry_leaves_its_folder(tmp_path, files, cache, suffix):
    for name in "../../../../../escaped", "a/../../escaped", str(tmp_path / "escaped"):
        with pytest.raises(hr.Error, match="leads out of its folder"):
            hr.load(pack(tmp_path / f"m{suffix}", files | {name: b"x"}))
    assert list(tmp_path.rglob("escaped")) == [] and list(cache.iterdir()) == []


def test_links_and_devices_are_refused(tmp_path, files):
    for kind, words in [(tarfile.SYMTYPE, "a link"), (tarfile.LNKTYPE, "a link")]:
        link = {"out": {"type": kind, "linkname": str(tmp_path)}, "out/escaped": b"x"}
        with pytest.raises(hr.Error, match=words):
            hr.load(pack(tmp_path / "m.tar", files | link))
    with pytest.raises(hr.Error, match="not a file or a folder"):
        hr.load(pack(tmp_path / "m.tar", files | {"pipe": {"type": tarfile.FIFOTYPE}}))
    link = zipfile.ZipInfo("out")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with pytest.raises(hr.Error, match="a link"):
        hr.load(pack(tmp_path / "m.zip", {link: str(tmp_path), "out/escaped": b"x"}))
    assert list(tmp_path.rglob("escaped")) == []


def test_limits(tmp_path, files, cache, monkeypatch):
    with pytest.raises(hr.Error, match="unpacks to more than 268435456 bytes"):
        hr.load(pack(tmp_path / "m.zip", files | {"zeros": bytes(257 << 20)}))
    with pytest.raises(hr.Error, match="more than 10000 files"):
        hr.load(pack(tmp_path / "m.tar", {f"{i}/{'a/' * 30}b": b"" for i in range(400)}))
    with pytest.raises(hr.Error, match="too deep"):
        hr.load(pack(tmp_path / "m.tar", {"a/" * 40 + "b": b""}))
    path, size = pack(tmp_path / "m.tar.gz", files), sum(map(len, files.values()))
    for limit, words in [(size - 1, "unpacks to more than"), ("lots", "must be a number")]:
        monkeypatch.setenv("HEADRACE_MAX_UNPACKED_BYTES", str(limit))
        with pytest.raises(hr.Error, match=words):
            hr.load(path)
    assert list(cache.iterdir()) == []
    monkeypatch.setenv("HEADRACE_MAX_UNPACKED_BYTES", str(size))
    assert_runs(path)


def test_archives_without_one_model(tmp_path, files):
    inner = pack(tmp_path / "inner.zip", files).read_bytes()
    for entries, words in [
        ({"notes.txt": b"?"}, "holds no model"),
        (inside("a/", files) | inside("b/", files), 'several models: "a", "b"'),
        ({"model.pb": inner}, "not a TensorFlow model"),
    ]:
        with pytest.raises(hr.Error, match=words):
            hr.load(pack(tmp_path / "m.zip", entries))


@pytest.mark.parametrize("name", ["m.zip", "m.tar.gz", "m.tar"])
def test_a_cut_or_changed_archive_gives_the_answer_or_an_error(tmp_path, files, name):
    path = pack(tmp_path / name, files)
    whole, draw, refusals = path.read_bytes(), np.random.default_rng(0), 0
    for trial, place in enumerate(draw.integers(len(whole), size=60)):
        rest = bytes([whole[place] ^ 0x55]) + whole[place + 1 :]
        # A plain tar file has no checksum of its contents.
        path.write_bytes(whole[:place] + (rest if trial % 2 and name != "m.tar" else b""))
        try:
            assert_runs(path)
        except hr.Error:
            refusals += 1
    assert refusals > 20


def test_an_entry_follows_the_files_contents(tmp_path, files, cache):
    path = pack(tmp_path / "m.zip", files)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(assert_runs, [path] * 4))
    (entry,) = cache.iterdir()
    made = entry.stat().st_ino
    assert_runs(shutil.copy(path, tmp_path / "copy"))
    assert [each.stat().st_ino for each in cache.iterdir()] == [made]
    pack(path, files | {"assets/wörter.txt": b"z\nc\nb\n"})
    assert hr.load(path)(words=["b"])["y"] == [20]


def test_a_damaged_or_writable_entry_is_made_again(tmp_path, files, cache):
    path = pack(tmp_path / "m.zip", files)
    assert_runs(path)
    (words,) = cache.glob("*/model/assets/*")
    words.unlink()
    assert_runs(path)
    words.write_text("c\nb\na\n")
    words.chmod(0o666)
    assert_runs(path)


def test_a_private_file_has_a_private_entry(tmp_path, files, cache):
    path = pack(tmp_path / "m.zip", files)
    path.chmod(0o600)
    assert_runs(path)
    assert [stat.S_IMODE(entry.stat().st_mode) for entry in cache.iterdir()] == [0o700]


def test_old_entries_make_room(tmp_path, files, cache):
    for name, is_old in [("1-old", True), ("1-recent", False), ("headrace-scratch-left", True)]:
        (cache / name).mkdir(parents=True)
        with open(cache / name / "files.txt", "w") as sparse:
            sparse.truncate(9 << 30)
        os.utime(cache / name, (0, 0) if is_old else None)
    assert_runs(pack(tmp_path / "m.zip", files))
    names = {entry.name for entry in cache.iterdir()}
    assert len(names) == 2 and "1-recent" in names


@pytest.mark.parametrize("folder", ["off", "/dev/null/cache"])
def test_without_a_cache_nothing_is_left(tmp_path, files, folder):
    (tmp_path / "temporary").mkdir()
    settings = os.environ | {"HEADRACE_CACHE_DIR": folder, "TMPDIR": str(tmp_path / "temporary")}
    shown = headrace_json("show", pack(tmp_path / "m.zip", files), env=settings)
    assert shown["file"].startswith(str(tmp_path / "temporary"))
    assert list((tmp_path / "temporary").iterdir()) == []
