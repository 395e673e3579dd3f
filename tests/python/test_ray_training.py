"""`headrace.ray.train` on a real local cluster of two nodes, which talks on loopback only."""

import json

import pytest

import headrace as hr

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    # Without a cluster file, Ray asks the clouds' metadata servers where it is, reporting or not.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps to loopback, on Linux too.
        patch.setenv("OMPI_MCA_oob_tcp_if_include", "lo")
        patch.setenv("OMPI_MCA_btl_tcp_if_include", "lo")
        ray = pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        from headrace.ray import train

        cluster = Cluster()
        try:
            for cpus in 2, 1:
                options = {"num_gpus": 0, "include_dashboard": False, "resources": {"TPU": 0}}
                cluster.add_node(num_cpus=cpus, node_ip_address="127.0.0.1", **options)
            ray.init(cluster.address)
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
            yield train
        finally:
            ray.shutdown()
            cluster.shutdown()


SCRIPT = """
import json, os, sys, keras, numpy as np
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
model.compile(keras.optimizers.SGD(0.01), "mse")
x = np.float32([[1], [2], [3], [4]])
model.fit(x, 0 * x, verbose=0)
print(json.dumps([sys.argv[1:], os.getcwd(), model.get_weights()[0].item()]))
"""


def test_trains_on_two_nodes(train, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my script.py").write_text(SCRIPT)
    train("my script.py", ["a b; $c", ":", 5], ranks=3)
    out, err = capsys.readouterr()
    assert json.loads(out) == [["a b; $c", ":", "5"], str(tmp_path), pytest.approx(1 - 0.01 * 15)]
    assert "(3 ranks, of which this has 1 thread); no fallback" in err


def test_starts_again_and_then_gives_up(train, tmp_path, capsys):
    (tmp_path / "failing.py").write_text("print('started')\nraise SystemExit(3)")
    with pytest.raises(hr.Error, match="mpirun ended with status 3"):
        train(tmp_path / "failing.py", ranks=2, retries=1)
    assert capsys.readouterr().out.count("started") == 2
    with pytest.raises(hr.Error, match="ranks must be an integer of at least 1"):
        train(tmp_path / "failing.py", ranks=0)
