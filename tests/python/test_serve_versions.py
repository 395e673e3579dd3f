"""How the server starts, and how it follows versions and configurations."""

import json
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis import model_management_pb2, prediction_log_pb2

import headrace as hr
from program import headrace
from serving import (
    METRICS,
    PATIENCE,
    Server,
    config_text,
    eventually,
    failed_start,
    is_listening,
    publish,
    refused,
    request_for,
    save,
    scaler,
    signature,
    written,
    zoo,
)

SPECIFIC = "model_version_policy { specific { versions: 1 versions: 2 versions: 9 } }"
ALL = "model_version_policy { all {} }"


def label(name, version):
    return f'version_labels {{ key: "{name}" value: {version} }}'


def factor(server, model="m"):
    return server.rest(model=model, instances=[1])["predictions"][0]


def reload(server, text):
    request = model_management_pb2.ReloadConfigRequest()
    text_format.Parse(text, request.config)
    assert server.models.HandleReloadConfigRequest(request, PATIENCE).status.error_code == 0


@pytest.fixture
def base(tmp_path):
    publish(tmp_path / "m", 1)
    return tmp_path / "m"


def test_versions_come_and_go_without_a_failed_request(base):
    (base / "not-a-version").mkdir()
    with Server(base) as server, ThreadPoolExecutor() as pool:
        seen, is_done = set(), False

        def call_all_along():
            while not is_done:
                response = server.predictions.Predict(request_for(model="m", x=[1.0]), PATIENCE)
                seen.add((response.model_spec.version.value, response.outputs["y"].float_val[0]))
                time.sleep(0.002)

        caller = pool.submit(call_all_along)
        try:
            # Version 2 is only half copied, until its checkpoint is whole.
            broken = shutil.copytree(scaler(2), base / "2")
            data = broken / "variables/variables.data-00000-of-00001"
            whole = data.read_bytes()
            data.write_bytes(whole[:2])
            eventually(lambda: server.states("m") == {2: "END", 1: "AVAILABLE"})
            status = server.json("/v1/models/m")["model_version_status"][0]["status"]
            assert status["error_code"] == "DATA_LOSS" and data.name in status["error_message"]
            assert factor(server) == 1
            data.write_bytes(whole)
            eventually(lambda: server.states("m") == {2: "AVAILABLE", 1: "END"})
            assert list(server.states("m")) == [2, 1]
            shutil.rmtree(base / "2")
            eventually(lambda: server.states("m") == {2: "END", 1: "AVAILABLE"})
        finally:
            is_done = True
        caller.result()
    assert seen == {(1, 1), (2, 2)}


def test_a_version_is_read_again_if_its_assets_were_still_being_copied(tmp_path):
    words = written(tmp_path / "words", "a\nb\n")
    source = tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1)
    table = tf.lookup.StaticHashTable(source, -1)
    find = signature(lambda x: {"y": table.lookup(x)}, x=([None], tf.string))
    asset = save(tmp_path / "zoo/1", find, table) / "assets/words"
    asset.write_text("a\n")
    with Server(tmp_path / "zoo") as server:
        asset.write_text("a\nb\n")
        eventually(lambda: server.rest(instances=["b"]) == {"predictions": [1]})


def test_a_missing_folder_keeps_a_model_and_an_empty_one_unloads_it(base, tmp_path):
    other = publish(tmp_path / "other", 1).parent
    config = written(tmp_path / "models", config_text(m=base, other=other))
    with Server(f"--model_config_file={config}") as server:
        shutil.copytree(scaler(3), base / "1", dirs_exist_ok=True)  # A loaded version is not read.
        base.rename(tmp_path / "away")
        publish(other, 2)
        eventually(lambda: factor(server, "other") == 2)
        assert factor(server) == 1 and "cannot read the folder" in server.log
        base.mkdir()
        eventually(lambda: server.states("m") == {1: "END"})
        assert "Latest(m)" in server.rest(model="m", status=404, instances=[1])
        assert server.json("/v2/health/ready", status=503) == {"ready": False}
        assert server.json("/v2/models/m/ready", status=503) == {"name": "m", "ready": False}


def test_a_request_in_flight_keeps_its_version(tmp_path):
    base = shutil.copytree(zoo(), tmp_path / "zoo")
    with Server(base, "--enable_model_warmup=false") as server:
        endless = server.occupy()
        publish(base, 8)
        eventually(lambda: server.states("zoo") == {8: "AVAILABLE", 7: "UNLOADING"})
        assert not endless.done()
        endless.cancel()
        eventually(lambda: server.states("zoo") == {8: "AVAILABLE", 7: "END"})


def test_policies_and_labels(base, tmp_path):
    for version in 2, 3:
        publish(base, version)
    text = config_text(
        latest=(base, "model_version_policy { latest {} } logging_config { sampling_config {} }"),
        two=(base, "model_version_policy { latest { num_versions: 2 } }"),
        all=(base, ALL + label("old stable", 1)),
        specific=(base, SPECIFIC),
    ).replace('model_platform: "tensorflow"', "model_type: TENSORFLOW", 1)
    with Server(f"--model_config_file={written(tmp_path / 'models', text)}") as server:
        served = {name: list(server.states(name)) for name in ("latest", "two", "all", "specific")}
        assert served == {"latest": [3], "two": [3, 2], "all": [3, 2, 1], "specific": [2, 1]}
        assert [factor(server, f"all{rest}") for rest in ("", "/versions/2")] == [3, 2]
        assert factor(server, "all/labels/old%20stable") == 1
        request = request_for(model="all", x=[1.0])
        request.model_spec.version_label = "old stable"
        named = server.predictions.Predict(request, PATIENCE).model_spec
        assert named.WhichOneof("version_choice") == "version" and named.version.value == 1
        assert "lacks a version" in server.log and "logging_config" in server.log


def test_a_reload_replaces_the_list(base, tmp_path):
    publish(base, 2)
    other = publish(tmp_path / "other", 3).parent
    with Server(base, "--file_system_poll_wait_seconds=0") as server:
        with refused("FAILED_PRECONDITION", "load the version first"):
            reload(server, config_text(m=(base, ALL + label("old", 1))))
        reload(server, config_text(m=(base, ALL), other=other))
        assert factor(server, "other") == 3
        reload(server, config_text(m=(base, ALL + label("old", 1))))
        assert factor(server, "m/labels/old") == 1
        eventually(lambda: server.states("other") == {3: "END"})
        with refused("INVALID_ARGUMENT", "absolute"):
            reload(server, config_text(m="relative"))
        with refused("NOT_FOUND", "cannot read the folder"):
            reload(server, config_text(m=base, lost=tmp_path / "lost"))
        assert factor(server) == 2 and server.json("/v2/health/ready") == {"ready": True}
        reload(server, config_text(m=publish(tmp_path / "moved", 2, factor=3).parent))
        assert factor(server) == 3


def test_only_a_new_label_may_name_an_unavailable_version(base, tmp_path):
    config = written(tmp_path / "models", config_text(m=(base, label("next", 2))))
    assert "which is not available" in failed_start(f"--model_config_file={config}")
    flag = "--allow_version_labels_for_unavailable_models"
    with Server(f"--model_config_file={config}", flag) as server:
        assert "Specific(m, 2)" in server.rest(model="m/labels/next", status=404, instances=[1])
        reload(server, config_text(m=(base, label("next", 2) + label("later", 3))))
        with refused("FAILED_PRECONDITION"):
            reload(server, config_text(m=(base, label("next", 3))))


def test_the_polled_file_undoes_a_reload_and_survives_damage(base, tmp_path):
    config = written(tmp_path / "models", config_text(m=base))
    flags = f"--model_config_file={config}", "--model_config_file_poll_wait_seconds=1"
    with Server(*flags, "--model_base_path=/ignored") as server:
        reload(server, config_text(m=base, extra=base))
        eventually(lambda: server.states("extra") == {1: "END"})
        written(config, "")
        eventually(lambda: "no model_config_list" in server.log)
        assert factor(server) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("not a config", "Error parsing text-format tensorflow.serving.ModelServerConfig"),
        (config_text(m=("/m", "base_pth: ''")), 'did you mean "base_path"'),
        (config_text(m=("/m", "model_type: TENSORFLOW")), "both model_type and model_platform"),
        (config_text(m="/m").replace("tensorflow", "other"), "needs model_platform"),
        (config_text(m="/m", n="/n").replace('"n"', '"m"'), "two models"),
        (config_text(m="gs://bucket/m"), "only local folders"),
    ],
)
def test_a_bad_configuration_stops_the_start(tmp_path, text, words):
    assert words in failed_start(f"--model_config_file={written(tmp_path / 'models', text)}")


def test_the_ports_open_once_a_model_has_come(tmp_path):
    with Server(f"--model_base_path={tmp_path}/late", "--json", waits=False) as server:
        eventually(lambda: "cannot read the folder" in server.log)
        assert not is_listening(server.grpc_port) and not is_listening(server.rest_port)
        publish(tmp_path / "late", 2)
        server.wait_until_ready()
        assert factor(server, "default") == 2
        assert json.loads(server.output)["rest"] == f"http://localhost:{server.rest_port}"


def test_a_start_that_cannot_succeed(base, tmp_path):
    assert "no file or folder" in failed_start(tmp_path / "missing")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in failed_start(base, f"--rest_api_port={taken.getsockname()[1]}")
    (base / "1/variables/variables.index").unlink()
    assert "variables.index" in failed_start(base)
    retries = "--max_num_load_retries=2", "--load_retry_interval_micros=1"
    assert failed_start(f"--model_base_path={base}", *retries).count("Z headrace: cannot load") == 3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "give MODEL"),
        (["m", "--model_base_path=/m"], "both"),
        (["m", "--prot=1"], 'did you mean "--port"'),
        (["m", "--port=70000"], "from 0 to 65535"),
        (["m", "--port=9000", "--rest_api_port=9000"], "the same"),
        (["m", "--enable_batching=maybe"], "true or false"),
        (["m", "--enable_batching=false", "--batching_parameters_file=b"], "--enable_batching"),
        (["m", "--use_alts_credentials"], "ALTS"),
        (
            [
                "m",
                *(f"--tensorflow_{k}_parallelism=1" for k in ("session", "intra_op", "inter_op")),
            ],
            "all",
        ),
    ],
)
def test_bad_usage(flags, words):
    assert words in headrace("serve", *flags, status=2)


def listening_addresses(port):
    """In the kernel's hexadecimal."""
    tables = (open(f"/proc/net/{name}").read() for name in ("tcp", "tcp6"))
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return {row[1][:-5] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "0A"}


def test_flags_without_meaning_get_one_note_and_the_host_is_loopback(base):
    ignored = "--flush_filesystem_caches", "--grpc_max_threads=8", "--use_alts_credentials=false"
    channel = "--grpc_channel_arguments=grpc.max_connection_age_ms=100,grpc.lb_policy_name=grpclb"
    named = "--model_name=first", "--model_name", "m", "--ssl_config_file="
    with Server(base, *ignored, channel, *named, "--tensorflow_session_parallelism=1") as server:
        (note,) = (line for line in server.log.splitlines() if "no meaning" in line)
        assert "--grpc_max_threads" in note and "grpc.lb_policy_name" in note
        for port in server.grpc_port, server.rest_port:
            assert set() < listening_addresses(port) <= {"0100007F", "0" * 24 + "01000000"}
        for _ in range(30):  # The client moves to a new connection every 100 ms.
            assert server.predict(model="m", x=[1.0])["y"] == [1]
            time.sleep(0.01)


def test_every_flag_of_tensorflow_model_server_is_taken(base):
    numbers = """num_load_threads num_unload_threads rest_api_num_threads num_tflite_pools
        num_tflite_interpreters_per_pool per_process_gpu_memory_fraction
        tensorflow_intra_op_parallelism tensorflow_inter_op_parallelism"""
    switches = """enable_profiler remove_unused_fields_from_bundle_metagraph prefer_tflite_model
        xla_cpu_compilation_enabled xla_gpu_compilation_enabled skip_initialize_tpu
        enable_grpc_healthcheck_service"""
    texts = """platform_config_file tensorflow_session_config_file thread_pool_factory_config_file
        mixed_precision"""
    flags = [f"--{name}=1" for name in numbers.split()] + [f"--{s}" for s in switches.split()]
    flags += [f"--{name}=unread" for name in texts.split()]
    with Server(base, *flags, "--saved_model_tags=serve") as server:
        assert factor(server) == 1 and server.log.count("no meaning") == 1
    assert 'its tag sets are "serve"' in failed_start(base, "--saved_model_tags=serve,gpu")


def test_a_link_named_tensorflow_model_server_has_its_defaults(base, tmp_path):
    link = tmp_path / "tensorflow_model_server"
    link.symlink_to(shutil.which("headrace"))
    flags = "--host=127.0.0.1", f"--model_base_path={base}", "--from_a_later_release=1"
    with Server(*flags, program=[link]) as server:
        assert factor(server, "default") == 1 and "--from_a_later_release" in server.log
        assert server.fetch(METRICS).status == 404
        with refused("UNIMPLEMENTED"):
            server.channel.unary_unary("/grpc.health.v1.Health/Check")(b"")
    log = failed_start(*flags, "--batching_parameters_file=b", program=[link], status=255)
    assert "--enable_batching" in log
    run = lambda flag: subprocess.check_output([link, flag], text=True)
    assert "every interface (*)" in run("--help") and "REST port; 0 is none (0)" in run("--help")
    assert run("--version") == headrace("--version")


def write_records(version, logs):
    path = version / "assets.extra/tf_serving_warmup_requests"
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for log in logs:
            writer.write(prediction_log_pb2.PredictionLog(**log).SerializeToString())
    return path


def test_warm_up_records(tmp_path):
    model = shutil.copytree(zoo() / "007", tmp_path / "zoo")
    count = {"predict_log": {"request": request_for("count", model="ignored")}}
    example = {"features": {"feature": {"x": tf.train.Feature(float_list={"value": [1]})}}}
    given = {"input": {"example_list": {"examples": [example]}}}
    spec = lambda name: {"model_spec": {"signature_name": name}}
    task = spec("regress") | {"method_name": "tensorflow/serving/regress"}
    path = write_records(
        model,
        [
            count,
            {"classify_log": {"request": spec("classify") | given}},
            {"regress_log": {"request": spec("regress") | given}},
            {"multi_inference_log": {"request": {"tasks": [task]} | given}},
        ],
    )
    with Server(model, "--num_request_iterations_for_warmup=3") as server:
        assert server.predict("count")["count"] == 4
        assert server.metric("model_warmup_latency_count") == 1

    path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert "checksum" in failed_start(model)
    with Server(model, "--enable_model_warmup=false") as server:
        assert server.predict("count")["count"] == 1
    for logs, words in [
        ([count] * 1001, "more than 1000"),
        ([{"predict_log": {"request": request_for("pick", i=[9])}}], "cannot warm up"),
        ([{"session_run_log": {"request": {}}}], "not a predict_log"),
    ]:
        write_records(model, logs)
        assert words in failed_start(model)


def test_a_version_is_compiled_before_it_serves(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_DUMP", str(tmp_path / "dump"))
    plans = lambda: len(list(tmp_path.glob("dump/*.plan.txt")))
    with Server(scaler(2), "--model_name=m") as server:
        before = plans()
        for rows in 1, 5:
            assert server.rest(model="m", instances=[1] * rows) == {"predictions": [2] * rows}
        assert plans() == before > 0


def test_the_precision_applies(tmp_path):
    weights = tf.Variable(tf.random.stateless_normal([256, 256], [1, 2]))
    model = save(tmp_path / "zoo", signature(lambda x: {"y": x @ weights}, x=[None, 256]), weights)
    x = np.random.default_rng(0).normal(size=(2, 256)).astype("float32")
    with Server(model, "--precision", "int8-weights", "--threads", "1") as server:
        y = server.predict(x=x)["y"]
    assert np.array_equal(y, hr.load(model, precision="int8-weights")(x=x)["y"])
    assert not np.array_equal(y, hr.load(model)(x=x)["y"])


def test_tensorflow_servings_own_models(shared, tmp_path):
    data = shared / "serving"
    text = (data / "good_model_config.txt").read_text()
    text = text.replace("${TEST_HALF_PLUS_TWO_DIR}", f"{data}/saved_model_half_plus_two_cpu")
    text = text.replace("${TEST_HALF_PLUS_THREE_DIR}", f"{data}/saved_model_half_plus_three")
    flags = [
        f"--model_config_file={written(tmp_path / 'models', text)}",
        f"--batching_parameters_file={data}/batching_config.txt",
        f"--monitoring_config_file={data}/monitoring_config.txt",
    ]
    with Server(*flags) as server:
        assert server.predict(model="half_plus_three", x=[2.0])["y"] == [4]
        assert server.metric("request_count") == 1
        expected = json.loads((data / "half_plus_two_model_metadata.json").read_text())
        assert server.json("/v1/models/half_plus_two/metadata")["metadata"] == expected["metadata"]
        reload(server, config_text(tf2=data / "saved_model_half_plus_two_tf2_cpu"))
        reply = server.rest("regress_x_to_y", model="tf2", verb="regress", examples=[{"x": 2.0}])
        assert reply == {"results": [3]}
        reload(server, config_text(counter=data / "saved_model_counter"))
        server.predict("incr_counter", "counter")
        assert server.predict("get_counter", "counter")["output"] == 1
    failed_start(f"--model_base_path={data}/bad_half_plus_two", "--max_num_load_retries=0")


def test_the_containers_entrypoint_takes_the_images_variables(base, tmp_path, monkeypatch):
    (tmp_path / "tensorflow_model_server").symlink_to(shutil.which("headrace"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("MODEL_BASE_PATH", str(base.parent))
    monkeypatch.setenv("MODEL_NAME", "m")
    entrypoint = Path(__file__).parents[2] / "docker/entrypoint.sh"
    with Server("--host=127.0.0.1", program=[entrypoint]) as server:
        assert factor(server) == 1
