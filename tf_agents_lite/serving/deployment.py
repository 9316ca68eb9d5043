"""The commands and the configuration that serve model directories with TF Serving. Needs no TensorFlow."""

import csv
import io
import pathlib
import posixpath
import re
import shlex

from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.serving import model_directory

_MAX_INLINE_REQUEST_BYTES = 400


def get_model_name(model_dir: pathlib.Path) -> str:
    """Returns the directory's name, in characters that are safe in a URL and in the Docker image's unquoted script."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", model_dir.name).strip("_-") or "policy"


def build_model_url(model_dir: pathlib.Path) -> str:
    return f"http://localhost:8501/v1/models/{get_model_name(model_dir)}"


def build_docker_command(model_dir: pathlib.Path) -> str:
    """Publishes the ports on loopback only, as TF Serving has no authentication."""
    name, mount = get_model_name(model_dir), io.StringIO()
    # Docker reads --mount as one row of CSV.
    csv.writer(mount).writerow(["type=bind", f"source={model_dir}", f"target=/models/{name}", "readonly"])
    ports = ["-p", "127.0.0.1:8500:8500", "-p", "127.0.0.1:8501:8501"]
    model = ["--mount", mount.getvalue().removesuffix("\r\n"), "-e", f"MODEL_NAME={name}"]
    return shlex.join(["docker", "run", "--rm", *ports, *model, "tensorflow/serving"])


def build_curl_command(version_dir: pathlib.Path) -> str:
    path = version_dir / model_directory.EXAMPLE_REQUEST
    body = path.read_text() if path.stat().st_size <= _MAX_INLINE_REQUEST_BYTES else f"@{path}"
    return shlex.join(["curl", "-d", body, f"{build_model_url(version_dir.parent)}:predict"])


def build_models_config(models_dir: pathlib.Path, mounted_at: str) -> str:
    """Returns a models.config for the model directories in `models_dir`, whose server-side path is `mounted_at`."""
    if not posixpath.isabs(mounted_at):
        raise UsageError(f"mounted_at must be an absolute path, such as /models, received {mounted_at!r}.")
    directories: dict[str, pathlib.Path] = {}
    for directory in sorted(models_dir.glob("*")):
        if any(map(model_directory.is_version_directory, model_directory.list_versions(directory))):
            if duplicate := directories.get(name := get_model_name(directory)):
                raise UsageError(f"{duplicate} and {directory} would both be served as {name!r}. Rename one.")
            directories[name] = directory
    if not directories:
        raise UsageError(f"{models_dir} contains no model. For models/pendulum/1, pass models_dir=models.")
    config = model_server_config_pb2.ModelServerConfig()
    for name, directory in directories.items():
        path = posixpath.join(mounted_at, directory.name)
        config.model_config_list.config.add(name=name, base_path=path, model_platform="tensorflow")
    return text_format.MessageToString(config, as_utf8=False)
