"""headrace.ray on a real local cluster, which talks on loopback only."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from manual import run_page

pytestmark = pytest.mark.slow

LINEAR = Path(__file__).parents[2] / "examples" / "cpp" / "linear.pbtxt"


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    # Without a cluster file, Ray asks the clouds' metadata servers where it is, reporting or not.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps to loopback, on Linux too.
        patch.setenv("HEADRACE_THREADS", "2")  # What Ray assigns must win over this.
        ray = pytest.importorskip("ray")
        ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, resources={"TPU": 0})
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        import headrace.ray  # noqa: F401

        yield ray
        ray.shutdown()


def pricing_model(draw=lambda seed: tf.random.stateless_normal([1000], tf.stack([seed, 0]))):
    @hr.function
    def price(spot, seed):
        return {"mean": tf.reduce_mean(spot * tf.exp(0.2 * draw(seed)))}

    return price.to_model(tf.constant(100.0), tf.constant(0))


def killer(marker):
    """A function that kills the first process to call it. It is pickled by value."""

    def kill_once():
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

    return kill_once


def test_scoring_loses_and_doubles_no_row_when_a_worker_is_killed(ray, tmp_path):
    kill_once = killer(tmp_path / "killed")

    class Mortal(hr.ray.Scorer):
        def __call__(self, batch):
            assert hr.threads() == 1 and "tensorflow" not in sys.modules
            if 500 in batch["id"]:
                kill_once()
            return super().__call__(batch)

    features = np.random.default_rng(0).normal(size=(1000, 3)).astype("float32")
    items = [{"id": i, "features": row.tolist()} for i, row in enumerate(features)]
    model = hr.load(LINEAR)
    scored = ray.data.from_items(items, override_num_blocks=10).map_batches(
        Mortal,
        fn_constructor_args=(model, {"x": "features"}),
        batch_size=50,
        compute=ray.data.ActorPoolStrategy(size=2),
        num_cpus=1,
    )
    rows = sorted(scored.take_all(), key=lambda row: row["id"])
    assert (tmp_path / "killed").exists()
    assert [row["id"] for row in rows] == list(range(1000))
    expected = np.concatenate([model(x=part)["y"] for part in np.split(features, 20)])
    np.testing.assert_array_equal([row["y"] for row in rows], expected)


def test_scorer_names_what_is_wrong(ray):
    budget = hr.threads()
    scorer = hr.ray.Scorer(LINEAR)
    assert hr.threads() == budget
    assert scorer({"x": np.float32([[1, 2, 3]])})["y"] == 4.5
    with pytest.raises(hr.Error, match='no column "x"; it has "z"'):
        scorer({"z": np.zeros((1, 3))})
    with pytest.raises(hr.Error, match="differ in shape"):
        scorer({"x": np.array([[1, 2, 3], [1]], object)})
    with pytest.raises(hr.Error, match='no input "q"'):
        hr.ray.Scorer(LINEAR, {"q": "x"})
    with pytest.raises(hr.Error, match="one entry for each"):
        hr.ray.Scorer(LINEAR, inputs=["x"], outputs=["y", "weights"])({"x": np.zeros((2, 3))})


def test_simulation_equals_one_process_when_a_worker_is_killed(ray, tmp_path):
    kill_once = killer(tmp_path / "killed")

    class FatalSeed:
        def __array__(self, dtype=None, copy=None):
            kill_once()
            return np.array(20, "int32")

    model = pricing_model()
    seeds = [*range(20), FatalSeed(), *range(21, 40)]
    results = hr.ray.simulate(model, seeds, {"spot": 100.0})
    assert (tmp_path / "killed").exists()
    assert results == [model(spot=100.0, seed=seed) for seed in range(40)]
    assert hr.ray.simulate(model, [], {"spot": 100.0}) == []


def test_simulation_refuses_state_and_bad_inputs(ray):
    stateful = pricing_model(lambda seed: tf.random.normal([1000], seed=1) + tf.cast(seed, "float"))
    with pytest.raises(hr.Error, match="two results for one seed"):
        hr.ray.simulate(stateful, range(4), {"spot": 100.0})
    with pytest.raises(hr.Error, match="spot"):
        hr.ray.simulate(pricing_model(), range(4))
    with pytest.raises(hr.Error, match='no input "key"'):
        hr.ray.simulate(pricing_model(), range(4), seed_input="key")


def test_the_manuals_examples(ray, samples, tmp_path, monkeypatch):
    (tmp_path / "model").symlink_to(samples / "model")
    monkeypatch.chdir(tmp_path)
    page = run_page("docs/ray.md")
    assert sorted(row["y"][1] for row in page.scored) == list(range(3, 103))
    assert page.results == [page.model(spot=100.0, seed=seed) for seed in range(20)]
