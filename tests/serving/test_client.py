"""Tests that use `base_urls` run against tensorflow_model_server if it is on PATH, and otherwise the double."""

import base64
import concurrent.futures
import contextlib
import json
import pathlib
import shlex
import shutil
import socket
import subprocess
import threading
import traceback

import numpy as np
import pytest
import requests
import urllib3

import tf_agents_lite as tfal
from experiments import evaluate
from export import query_policy
from tests.serving import run_forked, server_double, small_policies
from tests.serving.cpp_session import CppSession
from tf_agents_lite.serving import deployment
from tf_agents_lite.serving.client import ServerError

RECURRENT = "hybrid-vector-lstm"
SERVED = RECURRENT, "hybrid-nested-plain", "masked-in-observation", "masked-dqn", "ddpg", "nature_cnn"
SERVER_BINARY = shutil.which("tensorflow_model_server")
BATCHING_CONFIG = pathlib.Path(__file__).parents[2] / "export" / "batching.config"
OBSERVATION = [1000.5] * 5
PASSWORD = "hunter2hunter2"


@pytest.fixture(scope="module", autouse=True)
def disable_proxy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@contextlib.contextmanager
def start_real_server(models_dir, names):
    with socket.create_server(("127.0.0.1", 0)) as rest_socket, socket.create_server(("127.0.0.1", 0)) as grpc_socket:
        rest_port, grpc_port = rest_socket.getsockname()[1], grpc_socket.getsockname()[1]
    (config := models_dir / "models.config").write_text(deployment.build_models_config(models_dir, str(models_dir)))
    flags = [f"--port={grpc_port}", f"--rest_api_port={rest_port}", f"--model_config_file={config}"]
    flags += ["--enable_batching=true", f"--batching_parameters_file={BATCHING_CONFIG}"]
    with subprocess.Popen([SERVER_BINARY, *flags]) as server:
        try:
            retries = urllib3.Retry(120, backoff_factor=0.1, backoff_max=0.5, status_forcelist=[404, 503])
            for name in names:
                urllib3.request("GET", f"http://127.0.0.1:{rest_port}/v1/models/{name}/metadata", retries=retries)
            yield rest_port, grpc_port
        finally:
            server.kill()


def format_base_urls(rest_port, grpc_port):
    return {"http": f"http://127.0.0.1:{rest_port}/v1/models", "grpc": f"grpc://127.0.0.1:{grpc_port}/v1/models"}


@pytest.fixture(scope="module")
def versions(get_export, cartpole_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    sources = {name: get_export(name)[1] for name in SERVED} | {"cartpole": cartpole_run / "export" / "1"}
    return {name: shutil.copytree(source, directory / name / "1") for name, source in sources.items()}


@pytest.fixture(scope="module")
def sessions(versions):
    return {name: CppSession(directory) for name, directory in versions.items()}


@pytest.fixture
def double(sessions):
    double = server_double.ServerDouble({name: {1: session} for name, session in sessions.items()})
    with server_double.serve_double(double) as ports:
        double.base_urls = format_base_urls(*ports)
        yield double


@pytest.fixture(scope="module")
def real_base_urls(versions):
    with start_real_server(versions["cartpole"].parents[1], versions) as ports:
        yield format_base_urls(*ports)


@pytest.fixture
def base_urls(request):
    return request.getfixturevalue("real_base_urls") if SERVER_BINARY else request.getfixturevalue("double").base_urls


@pytest.fixture(params=["http", "grpc"])
def scheme(request):
    return request.param


@pytest.fixture(scope="module")
def second_version(tmp_path_factory):
    """Differs from version 1 of RECURRENT only in its weights."""
    policy = small_policies.build_policy(RECURRENT)
    policy.set_weights([weight * 1.0001 for weight in policy.get_weights()])
    return CppSession(tfal.export_policy(policy, tmp_path_factory.mktemp("second")))


def compute_next_state(session, state):
    inputs = {"observation": np.float32([OBSERVATION]), "state": np.zeros((1, 8)) if state is None else state[None]}
    return session.run_signature("serving_default", inputs)["state"][0]


@pytest.mark.parametrize("name", SERVED)
def test_client_matches_export(base_urls, scheme, get_export, sessions, name):
    policy = get_export(name)[0]
    with tfal.load_policy(f"{base_urls[scheme]}/{name}") as client:
        assert (client.observation_space, client.action_space) == (policy.observation_space, policy.action_space)
        for signature in "serving_default", "sample":
            inputs = small_policies.sample_inputs(policy, 3, signature == "sample")
            small_policies.assert_outputs_close(
                client.run_signature(inputs), sessions[name].run_signature(signature, inputs)
            )


def test_act_passes_state_to_pinned_version(base_urls, scheme, sessions):
    with tfal.load_policy(f"{base_urls[scheme]}/{RECURRENT}/versions/1") as client:
        state = expected_state = None
        for _ in range(3):
            action, state, _ = client.act(OBSERVATION, state)
            expected_state = compute_next_state(sessions[RECURRENT], expected_state)
            assert action in client.action_space
        np.testing.assert_allclose(state, expected_state, atol=1e-5)


@pytest.mark.parametrize("selector", ["", "/labels/stable"])
def test_episode_stays_on_its_version(double, scheme, sessions, second_version, selector):
    double.labels["stable"] = 1
    with tfal.load_policy(f"{double.base_urls[scheme]}/{RECURRENT}{selector}") as client:
        old_state = client.act(OBSERVATION).state
        double.models[RECURRENT][2], double.labels["stable"] = second_version, 2
        new_state = client.act(OBSERVATION).state
        np.testing.assert_array_equal(new_state, compute_next_state(second_version, None))
        for session, state in (sessions[RECURRENT], old_state), (second_version, new_state):
            np.testing.assert_array_equal(client.act(OBSERVATION, state).state, compute_next_state(session, state))
        for states in [old_state, new_state], [old_state + 1] * 2:
            with pytest.raises(ServerError, match="not all from one known version"):
                client.act([OBSERVATION] * 2, states)
        del double.models[RECURRENT][1]
        with pytest.raises(ServerError, match=r"version of this episode is not loaded.*state=None"):
            client.act(OBSERVATION, old_state)
        double.models[RECURRENT][3], double.labels["stable"] = sessions["ddpg"], 3
        with pytest.raises(ServerError, match="incompatible policy"):
            client.act(OBSERVATION)


def test_version_change_is_detected_without_version_numbers(double, scheme, second_version):
    double.reports_version = False
    with tfal.load_policy(f"{double.base_urls[scheme]}/{RECURRENT}") as client:
        state = client.act(OBSERVATION, client.act(OBSERVATION).state).state
        double.models[RECURRENT][2] = second_version
        with pytest.raises(ServerError, match="switched to another version"):
            client.act(OBSERVATION, state)
        np.testing.assert_array_equal(client.act(OBSERVATION).state, compute_next_state(second_version, None))


def test_evaluate_binary_runs_served_policy(base_urls, scheme, cartpole_run, run_binary):
    stdout = run_binary(evaluate, f"--policy={base_urls[scheme]}/cartpole", "--episodes=2", "--sample").stdout
    assert json.loads(stdout)["returns"] == tfal.evaluate(cartpole_run, episodes=2, sample=True).returns


def test_server_error_text_is_reported(base_urls, scheme):
    for path, pattern in {
        "missing": r"Latest\(missing\)|any versions of model missing",
        "cartpole/versions/7": r"Specific\(cartpole, 7\)|version 7 of model cartpole",
        "cartpole/labels/stable": "responded.*label",
    }.items():
        with pytest.raises(ServerError, match=pattern):
            tfal.load_policy(f"{base_urls[scheme]}/{path}")
    with (
        tfal.load_policy(f"{base_urls[scheme]}/cartpole") as client,
        pytest.raises(ServerError, match=r"\[1,1\].*\[\?,4\]"),
    ):
        client.run_signature({"observation": np.zeros((1, 1), np.float32)})


@pytest.mark.parametrize(
    ("name", "output_name", "value", "pattern"),
    [
        (RECURRENT, "action_move", [[400.0]], "does not match"),
        (RECURRENT, "action_move", [[400.0, np.nan]], "action_move contains NaN"),
        (RECURRENT, "action_move", [[400.0, 3.001]], "action_move is outside Box"),
        (RECURRENT, "action_tool", [3], "action_tool is outside Discrete"),
        (RECURRENT, "action_tool", [-(2**63)], "action_tool is outside Discrete"),
        (RECURRENT, "action_tool", [1.5], "non-int64"),
        (RECURRENT, "action_tool", ["1"], "expected numbers"),
        (RECURRENT, "state", [[np.inf] * 8], "state contains NaN, infinity"),
        ("masked-dqn", "action", [0], "forbidden by the action mask"),
    ],
)
def test_client_rejects_invalid_response(double, scheme, name, output_name, value, pattern):
    double.transform_outputs = lambda outputs: outputs | {output_name: np.array(value)}
    arguments = {"observation": OBSERVATION} if name == RECURRENT else {"observation": (0, 0), "mask": [1, 0, 1]}
    with tfal.load_policy(f"{double.base_urls[scheme]}/{name}") as client, pytest.raises(ServerError, match=pattern):
        client.act(**arguments)


def test_closed_port_and_unresponsive_server_raise_server_error(scheme):
    for is_listening, pattern in (False, "Is the server running"), (True, r"no response within 0\.1 seconds"):
        with socket.socket() as server_socket:
            server_socket.bind(("127.0.0.1", 0))
            if is_listening:
                server_socket.listen()
            url = f"{scheme}://127.0.0.1:{server_socket.getsockname()[1]}/v1/models/any"
            with pytest.raises(ServerError, match=pattern):
                tfal.load_policy(url, timeout=0.1 if is_listening else 60)


@pytest.mark.parametrize("prefix", [b"HTTP/1.1 200 OK\r\nPadding: ", b"HTTP/1.1 200 OK\r\nContent-Length: 900\r\n\r\n"])
def test_timeout_covers_slow_headers_and_body(prefix):
    """No single read reaches the timeout. The response ends after 900 bytes, or when the client has raised."""
    client_raised, response_ended = threading.Event(), threading.Event()

    class SlowHandler(server_double.QuietHandler):
        def do_POST(self):
            self.read_body()
            self.wfile.write(prefix)
            for _ in range(900):
                if client_raised.wait(0.01):
                    break
                self.wfile.write(b" ")
            response_ended.set()
            self.close_connection = True

    with server_double.serve_http(SlowHandler) as port:
        with pytest.raises(ServerError, match=r"no response within 0\.2 seconds"):
            tfal.load_policy(f"http://127.0.0.1:{port}/v1/models/any", timeout=0.2)
        assert not response_ended.is_set()
        client_raised.set()


def test_threads_share_client(double, scheme):
    with tfal.load_policy(f"{double.base_urls[scheme]}/ddpg") as client:
        observations = np.linspace(999, 1001, 100).reshape(20, 5)
        with concurrent.futures.ThreadPoolExecutor(4) as executor:
            actions = [step.action for step in executor.map(client.act, observations)]
        np.testing.assert_allclose(actions, client.act(observations).action, atol=1e-5)


def test_forked_children_open_own_connections_and_loaded_policy_does_not_hang(double, sessions, cartpole_run, python):
    """The process also cannot import tensorflow-probability or the agents, which `load_policy` must not need."""
    urls = [f"{base_url}/ddpg" for base_url in double.base_urls.values()]
    process = python("-m", "tests.serving.run_forked", cartpole_run, *urls)
    assert process.returncode == 0, process.stderr[-2000:]
    results, inputs = json.loads(process.stdout), {"observation": np.float32(run_forked.OBSERVATIONS)}
    expected_actions = sessions["ddpg"].run_signature("serving_default", inputs)["action"]
    for url in urls:
        for actions, expected in zip(results[url], expected_actions[[0, 1, 2, 0]], strict=True):
            assert isinstance(actions, list), actions
            np.testing.assert_allclose(actions, [expected] * len(actions), atol=1e-5)
    assert len({peer for peer, _ in double.requests}) >= 8
    assert results["parent"] in (0, 1)
    for result, batch_size in zip(results["children"], [1, 4, 1], strict=True):
        assert result == [results["parent"]] * batch_size or ("UsageError" in result and "spawn" in result)


@pytest.mark.parametrize("suffix", ["", "/pendulum", "/v1/models/", "/v1/models/a/versions/x", "/v1/models/a?b"])
def test_malformed_url_error_shows_expected_form(double, suffix):
    with pytest.raises(tfal.UsageError, match="/v1/models/NAME"):
        tfal.load_policy(double.base_urls["http"].removesuffix("/v1/models") + suffix)


@pytest.mark.parametrize(
    "template",
    [
        "http://alice:{password}@{server}/v1/models/a",
        "https://{password}@{server}/v1/models/a",
        "grpc://alice:{password}@{server}/v1/models/a",
        "HTTP://alice:{password}@{server}/v1/models/a",
        "http:/alice:{password}@{server}/v1/models/a",
        "alice:{password}@{server}/v1/models/a",
        "http://alice:{password}@{server}/a",
        "http://{server}/{password}@{server}/v1/models/a",
        "http://alice:#{password} @{server}/v1/models/a",
        "http://{server}/v1/models/a?token={password}",
    ],
)
def test_errors_omit_url_credentials(template, run_binary):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = template.format(password=PASSWORD, server=f"127.0.0.1:{closed_socket.getsockname()[1]}")
        for checkpoint in "latest", "best":
            with pytest.raises(tfal.UsageError) as error_info:
                tfal.load_policy(url, checkpoint)
            assert PASSWORD not in "".join(traceback.format_exception(error_info.value))
        for binary, *flags in [query_policy], [evaluate], [evaluate, "--agent=dqn"]:
            process = run_binary(binary, f"--policy={url}", *flags)
            assert process.returncode and PASSWORD not in process.stdout + process.stderr


def test_credentials_are_sent_but_not_exposed(double):
    token = base64.b64encode(f"alice:{PASSWORD}/".encode()).decode()
    with tfal.load_policy(f"{double.base_urls['http']}/ddpg".replace("//", f"//alice:{PASSWORD}%2F@")) as client:
        assert double.requests[0][1] == f"Basic {token}"
        assert PASSWORD not in repr(client) + client.url

        def echo_credentials(_):
            raise LookupError(f"Denied: {PASSWORD}/ in {token}")

        double.transform_outputs = echo_credentials
        with pytest.raises(ServerError, match=r"Denied: \*\*\* in \*\*\*$"):
            client.act(OBSERVATION)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize("name", ["ddpg", "nature_cnn"])
def test_printed_curl_command_returns_action(base_urls, versions, sessions, get_export, name):
    command = deployment.build_curl_command(versions[name]).replace(
        "http://localhost:8501/v1/models", base_urls["http"]
    )
    assert ("@" in shlex.split(command)[2]) == (name == "nature_cnn")
    response = json.loads(subprocess.run(command, shell=True, check=True, capture_output=True).stdout)
    expected = sessions[name].run_signature("serving_default", get_export(name)[0].build_example_inputs())
    np.testing.assert_allclose(response["outputs"], expected["action"], atol=1e-4)


def test_rest_rejects_float_for_integer_input(base_urls):
    request = {"inputs": {"observation_0": [1.0], "observation_1": [0], "action_mask": [[1, 1, 1]]}}
    response = requests.post(f"{base_urls['http']}/masked-dqn:predict", json=request, timeout=60)
    assert response.status_code == 400 and "not of expected type" in response.json()["error"]


def test_query_binary_sends_flags_file_or_example(base_urls, scheme, tmp_path, run_binary):
    def query_model(name, *flags):
        return run_binary(query_policy, f"--policy={base_urls[scheme]}/{name}", *flags)

    assert json.loads(query_model("masked-dqn", "--observation=[14, 1]", "--mask=[1, 0, 0]").stdout) == {"action": -1}
    (path := tmp_path / "request.json").write_text('{"observation": [14, 1], "mask": [0, 0, 1]}', encoding="utf-16")
    assert json.loads(query_model("masked-dqn", f"--request_file={path}").stdout) == {"action": 1}
    assert json.loads(query_model("masked-in-observation", "--sample").stdout).keys() == {"action", "state", "log_prob"}
    assert json.loads(query_model("hybrid-nested-plain").stdout)["action"].keys() == {"move", "Tool"}
    assert "sent to version 1" in query_model(RECURRENT, f"--state={[0.5] * 8}").stderr
    assert "--observation is not JSON" in query_model("cartpole", "--observation=1,2").stderr
    path.write_text('{"observations": [0]}')
    assert "Did you mean 'observation'" in query_model("cartpole", f"--request_file={path}").stderr
