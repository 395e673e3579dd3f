"""The README's examples run as they stand, and the manual's links lead somewhere."""

import re
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from oracle import assert_same

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def readme_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)


@pytest.fixture
def encoder(tmp_path, monkeypatch):
    """A small model with BERT's signature, saved as bert/ in the working folder."""
    monkeypatch.chdir(tmp_path)
    module = tf.Module()
    module.table = tf.Variable(tf.random.stateless_normal([30522, 8], [1, 2]))

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)] * 2)
    def serve(input_ids, attention_mask):
        weights = tf.cast(attention_mask[..., None], tf.float32)
        return {"pooled": tf.reduce_sum(tf.gather(module.table, input_ids) * weights, 1)}

    tf.saved_model.save(module, "bert", signatures=serve)
    return serve


def test_the_python_examples(encoder):
    Path("examples.py").write_text("\n".join(readme_blocks("python")))
    names = runpy.run_path("examples.py")

    assert_same(names["outputs"]["pooled"], encoder(names["ids"], [[1] * 4])["pooled"].numpy())
    arguments = tf.constant(100.0), tf.constant(7)
    expected = tf.function(names["price"].python_function)(*arguments)
    np.testing.assert_allclose(names["price"](*arguments), expected, rtol=1e-4)
    losses = names["history"].history["loss"]
    assert len(losses) == 3 and losses[-1] < losses[0] / 10


def test_the_commands(encoder):
    ids, mask = np.int32([[5, 6, 7]]), np.int32([[1, 1, 0]])
    np.save("ids.npy", ids)
    np.save("mask.npy", mask)
    Path("train.py").write_text("open('trained', 'w')")
    (commands,) = (block for block in readme_blocks("sh") if block.startswith("headrace "))
    subprocess.run(["sh", "-ec", commands], check=True, capture_output=True)

    assert_same(np.load("out.npz")["pooled"], encoder(ids, mask)["pooled"].numpy())
    assert "<html" in Path("profile.html").read_text()
    assert Path("trained").exists()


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
