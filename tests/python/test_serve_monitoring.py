"""The server's metrics, its log and its page."""

import re
import shutil
import urllib.parse

import pytest
import tensorflow as tf

from reports import MARKUP
from serving import METRICS, Server, refused, save, scaler, signature, written, zoo

SAMPLE = re.compile(r'([:\w]+)\{((?:\w+="(?:[^"\\\n]|\\[\\"n])*",?)*)\} (\S+)')
HOSTILE = MARKUP + '"} 1\n\\\x1b'


def samples(server, path=METRICS):
    """By name and labels. Each line must be well formed, and each metric in one piece."""
    found, declared = {}, []
    for line in server.fetch(path).data.decode().splitlines():
        if line.startswith("# TYPE "):
            declared.append(line.split()[2])
            continue
        name, labels, value = SAMPLE.fullmatch(line).groups()
        assert re.fullmatch(re.escape(declared[-1]) + "(_bucket|_sum|_count)?", name)
        key = name.removeprefix(":tensorflow:serving:"), labels
        assert key not in found
        found[key] = float(value)
    assert len(set(declared)) == len(declared)
    return found


def test_metrics_have_tensorflow_servings_names():
    with Server(zoo(), "--enable_model_warmup=false") as server:
        server.rest(instances=[[1, 2], [3, 4]])
        server.rest(status=400, instances=[])
        server.predict(x=[[1.0, 2.0]])
        server.rest("regress", verb="regress", examples=[{"x": 1.0}] * 3)
        with refused("NOT_FOUND"):
            server.predict(model="any name at all")
        found = samples(server)
    model, path = 'model_name="zoo"', f'model_path="{zoo()}/007"'
    rest = f'{model},API="predict",entrypoint="REST"'
    expected = {
        ("request_count", f'{model},status="OK"'): 3,
        ("request_count", f'{model},status="INVALID_ARGUMENT"'): 1,
        ("request_count", 'model_name="",status="NOT_FOUND"'): 1,
        ("request_latency_count", rest): 1,
        ("request_latency_count", f'{model},API="Predict",entrypoint="GRPC"'): 1,
        ("runtime_latency_count", f'{model},API="Predict",runtime="TF1"'): 2,
        ("request_example_count_total", 'model="zoo"'): 3,
        ("request_example_counts_count", 'model="zoo"'): 1,
        ("batching_session:input_batch_size_sum", ""): 6,
        ("batching_session:processed_batch_size_count", ""): 3,
        ("batching_session:queuing_latency_count", ""): 3,
        (":tensorflow:cc:saved_model:load_attempt_count", f'{path},status="success"'): 1,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert found[":tensorflow:cc:saved_model:load_latency", path] > 0
    buckets = [
        (k[1], n) for k, n in found.items() if k[0] == "request_latency_bucket" and rest in k[1]
    ]
    bounds = [float(labels.split('le="')[1][:-1]) for labels, _ in buckets]
    assert bounds == pytest.approx([10 * 1.8**k for k in range(33)] + [float("inf")], rel=1e-5)
    latency = found["request_latency_sum", rest]
    assert [count for _, count in buckets] == [latency <= bound for bound in bounds]


def test_a_monitoring_file_moves_or_hides_the_metrics(tmp_path):
    config = written(
        tmp_path / "monitoring", 'prometheus_config { enable: true, path: "/metrics" }'
    )
    with Server(scaler(2), f"--monitoring_config_file={config}") as server:
        assert samples(server, "/metrics") and server.fetch(METRICS).status == 404
    written(config, "prometheus_config {}")
    with Server(scaler(2), f"--monitoring_config_file={config}") as server:
        assert server.fetch(METRICS).status == 404


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A server whose model, folder and output have names that would be markup."""

    def layers(x):
        with tf.name_scope("hidden"):
            return {MARKUP: tf.tanh(x @ tf.ones([2, 8]))}

    folder = tmp_path_factory.mktemp("hostile") / HOSTILE.replace("/", "")
    with Server(save(folder, signature(layers, x=[None, 2])), f"--model_name={HOSTILE}") as server:
        server.call = lambda: server.rest(model=urllib.parse.quote(HOSTILE, ""), instances=[[1, 2]])
        yield server


def test_names_stay_text_in_the_metrics_and_the_log(hostile):
    hostile.call()
    assert any(MARKUP in labels for name, labels in samples(hostile) if name == "request_count")
    assert all(re.match(r"\d{4}-\S+Z headrace: ", line) for line in hostile.log.splitlines())
    assert "\x1b" not in hostile.log + hostile.output


def test_the_page_follows_the_traffic(hostile):
    from playwright.sync_api import expect, sync_playwright

    program = shutil.which("chromium")
    if program is None:
        pytest.skip("Chromium is not installed")
    problems, requests = [], set()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: requests.add(request.url))
        page.goto(hostile.url)
        tile = lambda label: page.locator(f'.tile:has(span:text-is("{label}")) b')
        before = int(tile("Requests").inner_text())
        for _ in range(20):
            hostile.call()
        expect(tile("Requests")).to_have_text(str(before + 20), timeout=30_000)
        expect(tile("Requests a second")).not_to_have_text("0.0", timeout=30_000)
        for label in "Median", "99th percentile":
            expect(tile(label)).to_have_text(re.compile(r"[\d.]+ [µm]?s"))
        assert page.locator("h2").text_content() == HOSTILE
        text = page.locator(".signature").inner_text()
        assert all(words in text for words in ("serving_default", MARKUP, "[?, 2]", "joined"))
        expect(page.locator(".layers td.name")).to_have_text(["hidden"])
        assert page.locator("img").count() == 0
    assert problems == []
    assert requests == {hostile.url + "/", hostile.url + "/status.json"}
