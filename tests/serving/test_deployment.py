import csv
import pathlib
import subprocess

import pytest
import yaml
from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2

import tf_agents_lite as tfal
from export import models_config
from tf_agents_lite.serving import deployment

EXPORT_DIRECTORY = pathlib.Path(__file__).parents[2] / "export"
SPECIAL_NAME = 'it\'s $(echo x), "né" ;1'


def add_model(directory):
    (directory / "1").mkdir(parents=True)
    (directory / "1" / "saved_model.pb").touch()


def test_docker_command_quotes_special_characters(tmp_path):
    command = deployment.build_docker_command(tmp_path / SPECIAL_NAME)
    arguments = subprocess.check_output(f"printf '%s\\n' {command}", shell=True, text=True).splitlines()
    mount = next(csv.reader([arguments[arguments.index("--mount") + 1]]))
    assert mount == ["type=bind", f"source={tmp_path / SPECIAL_NAME}", "target=/models/it_s_echo_x_n_1", "readonly"]
    assert arguments[-3:] == ["-e", "MODEL_NAME=it_s_echo_x_n_1", "tensorflow/serving"]


def test_models_config_lists_each_model_directory(tmp_path, run_binary):
    assert "contains no model" in run_binary(models_config, f"--models_dir={tmp_path}").stderr
    add_model(tmp_path / "pendulum"), add_model(tmp_path / SPECIAL_NAME), (tmp_path / "notes").mkdir()
    stdout = run_binary(models_config, f"--models_dir={tmp_path}").stdout
    entries = text_format.Parse(stdout, model_server_config_pb2.ModelServerConfig()).model_config_list.config
    assert [(entry.name, entry.base_path, entry.model_platform) for entry in entries] == [
        ("it_s_echo_x_n_1", f"/models/{SPECIAL_NAME}", "tensorflow"),
        ("pendulum", "/models/pendulum", "tensorflow"),
    ]
    with pytest.raises(tfal.UsageError, match="absolute"):
        deployment.build_models_config(tmp_path, "models")
    add_model(tmp_path / "pendulum!")
    with pytest.raises(tfal.UsageError, match="both be served as 'pendulum'"):
        deployment.build_models_config(tmp_path, "/models")


def test_compose_file_mounts_paths_in_its_flags():
    service = yaml.safe_load((EXPORT_DIRECTORY / "compose.yaml").read_text())["services"]["policies"]
    flags = dict(flag.split("=") for flag in service["command"])
    sources = {volume["target"]: volume["source"] for volume in service["volumes"]}
    assert (EXPORT_DIRECTORY / sources[flags["--batching_parameters_file"]]).is_file()
    assert str(pathlib.PurePosixPath(flags["--model_config_file"]).parent) in sources
    assert all(port.startswith("127.0.0.1:") for port in service["ports"])
