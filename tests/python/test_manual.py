"""The manual's examples run as they stand, and its links lead somewhere. See manual.py."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from manual import ROOT, blocks, run_page, shell
from oracle import assert_same

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
Y = [[4.75, 6]]  # What the sample model makes of [[1, 2, 3]].

# These pages have one example that can run, and their subject's own test file runs it.
FIRST_EXAMPLE_RUNS_IN = {
    "c-api": "test_c_clients.py",
    "datasets": "test_datasets.py",
    "distributed": "test_distributed.py",
    "model-files": "test_keras_files.py",
    "text": "test_text.py",
}


@pytest.fixture
def run(samples, tmp_path, monkeypatch):
    """Runs a page of docs/ in a copy of the samples."""
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return lambda name: run_page(f"docs/{name}.md")


def tensorflows_embeddings():
    tokens = {key: tf.constant(value) for key, value in np.load("tokens.npz").items()}
    encoder = tf.saved_model.load("encoder")
    return encoder.signatures["serving_default"](**tokens)["embedding"].numpy()


def test_readme(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    page = run_page("README.md")
    assert re.search("1 Keras model ran on headrace .*; no fallback", page.printed)
    assert page.outputs["y"].tolist() == Y
    expected = tf.function(page.price.python_function)(tf.constant(100.0), tf.constant(7))
    np.testing.assert_allclose(page.value, expected, rtol=1e-4)


def test_cache(run):
    assert run("cache").printed.count("first call") == 2
    assert list(Path("kernels").rglob("*.hrk"))


def test_cli(run):
    run("cli")
    assert np.load("out.npz")["y"].tolist() == [*Y, [0.25, -1]]
    assert hr.load("frozen.pb")(x=[[1, 2, 3]])["y"].tolist() == Y


def test_cpp(run):
    printed = list(map(float, run("cpp").printed.split()))
    assert printed == pytest.approx([4.75, 6, 0.25, 1, 2.8, 42], rel=1e-4)
    assert tf.train.load_variable("./slope", "slope") == pytest.approx(2.8)
    assert tf.train.list_variables("./trained")


def test_functions(run):
    page = run("functions")
    with tf.GradientTape() as tape:
        tape.watch(page.spot)
        value = tf.function(page.price.python_function)(page.spot, page.seed)
    expected = [value, value, tape.gradient(value, page.spot)]
    np.testing.assert_allclose([page.value, page.result, page.delta], expected, rtol=1e-3)


@pytest.mark.slow
def test_generation(run):
    page = run("generation")
    expected = page.serve(page.ids, page.mask)["tokens"].numpy()
    assert len(np.unique(expected)) > 6, "the model must have something to say"
    assert_same(page.tokens.numpy(), expected)
    assert_same(page.exported, expected)


def test_hotspots(run):
    assert "Python interpreter" in run("hotspots").printed
    assert "<html" in Path("report.html").read_text()


def test_install(run):
    assert "threads" in run("install").printed.lower()


def test_keras(run):
    page = run("keras")
    losses = page.history.history["loss"]
    assert len(losses) == 5 and losses[-1] < losses[0] / 10
    assert page.optimizer.iterations.numpy() == 40 and page.loss < losses[0] / 10


def test_migrating(run):
    printed = run("migrating").printed
    assert "signature train" in printed and "first call" in printed


def test_models(run):
    page = run("models")
    assert page.model.inputs["x"].shape == (None, 3) and page.outputs["y"].tolist() == Y
    theirs = tf.saved_model.load("model")
    x = tf.constant([[1.0, 2, 3]])
    theirs.signatures["train"](x=x, y=tf.zeros([1, 2]))
    assert_same(page.trained["y"], theirs.signatures["serving_default"](x=x)["y"].numpy())


def test_numerics(run):
    page = run("numerics")
    assert page.ours.numpy() == pytest.approx(np.exp(page.x.numpy().astype(float)).sum(), rel=1e-5)


def test_ops(run):
    assert "attention_mask" in run("ops").printed


def test_precision(run):
    page = run("precision")
    expected = tensorflows_embeddings()
    assert 0 < np.linalg.norm(page.embeddings - expected) < 0.1 * np.linalg.norm(expected)
    page.careful.run(dict(np.load("tokens.npz")))
    kept = set(page.model.reduced_layers) - set(page.careful.reduced_layers)
    assert page.careful.reduced_layers and kept and all("pooler" in name for name in kept)


def test_profiling(run):
    page = run("profiling")
    assert "pooler" in page.printed and "matmul" in page.printed
    assert "pooler" in Path("profile.html").read_text()
    assert json.loads(Path("trace.json").read_text())["traceEvents"]
    assert page.report.to_dict()["seconds"]["kernels"] > 0


def test_scripts(tmp_path, monkeypatch):
    """The script switches TensorFlow 2 off, so it runs only through the page's commands."""
    monkeypatch.chdir(tmp_path)
    (_, script), (_, commands) = blocks("docs/scripts.md")
    Path("line.py").write_text(script)
    assert shell(commands)[0].count("no fallback") == len(commands.splitlines())
    assert tf.train.load_variable("./line", "Variable") == pytest.approx(3, rel=1e-3)


def test_serving(run):
    assert "predict" in blocks("docs/serving.md")[0][1]
    run("serving")  # It compares the server's reply with the one that the page shows.


def test_threads(run):
    before = hr.threads()
    assert run("threads").budget == 1 and hr.threads() == before


def test_no_example_is_left_out():
    for page in ROOT.glob("docs/*.md"):
        examples = blocks(page)
        if page.stem in FIRST_EXAMPLE_RUNS_IN:
            test = Path(__file__).with_name(FIRST_EXAMPLE_RUNS_IN[page.stem])
            assert len(examples) == 1 and page.name in test.read_text(), page.name
        elif page.stem == "ray":
            assert "docs/ray.md" in Path(__file__).with_name("test_ray.py").read_text()
        elif examples:
            assert f"test_{page.stem}" in globals(), f"no test runs the examples of {page.name}"


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to #{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
