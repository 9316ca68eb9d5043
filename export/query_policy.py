"""Sends one request to a served policy, and prints the response as JSON.

tfal-query --policy=http://localhost:8501/v1/models/pendulum --observation='[1, 0, 0.5]'
"""

import collections
import json
import pathlib
from typing import Any

from absl import flags

from tf_agents_lite.cli import main as binary
from tf_agents_lite.core.errors import UsageError, format_suggestion, log_warning
from tf_agents_lite.core.spaces import MASK, assemble_nest
from tf_agents_lite.serving import client

FLAGS = flags.FLAGS
_REQUEST_KEYS = ("observation", "state", "mask")


def define_flags() -> None:
    flags.DEFINE_string("policy", None, "http://HOST:8501/v1/models/NAME or grpc://HOST:8500/v1/models/NAME.")
    flags.DEFINE_string("observation", None, "One observation or a batch, as JSON; by default an example.")
    flags.DEFINE_string("state", None, "The previous response's state, as JSON; by default the start of an episode.")
    flags.DEFINE_string("mask", None, "For a policy with action masks: 1 for each allowed action, as JSON.")
    flags.DEFINE_string(
        "request_file", None, 'A JSON object with "observation", "state" and "mask"; flags override it.'
    )
    flags.DEFINE_bool("sample", False, "Sample the action as in training, instead of the greedy action.")
    binary.define_count("seed", None, "For --sample; by default a random one.", minimum=0)
    flags.DEFINE_float("timeout", client.DEFAULT_TIMEOUT, "The limit in seconds for connecting, and for the request.")


def parse_json(text: str | bytes, origin: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{origin} is not JSON, such as [1, 0, 0.5]: {error}.") from None


def read_request(path: str) -> dict[str, Any]:
    try:
        request = parse_json(pathlib.Path(path).expanduser().read_bytes(), path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if not isinstance(request, dict):
        raise UsageError(f'{path} must be a JSON object, such as {{"observation": [1, 0, 0.5]}}.')
    for key in request:
        if key not in _REQUEST_KEYS:
            raise UsageError(
                f"{path} has key {key!r}; expected {', '.join(_REQUEST_KEYS)}.{format_suggestion(key, _REQUEST_KEYS)}"
            )
    return request


def build_example_request(policy: client.ServedPolicy) -> dict[str, Any]:
    inputs, leaves = policy.build_example_inputs(), policy.space_spec.observations
    values = collections.defaultdict(list, {leaf.path: inputs[leaf.name][0] for leaf in leaves})
    return {"observation": assemble_nest(policy.observation_space, values), "mask": inputs.get(MASK, [None])[0]}


def query_server() -> None:
    url = binary.get_required_flag("policy")
    request = read_request(FLAGS.request_file) if FLAGS.request_file else {}
    request |= {name: parse_json(getattr(FLAGS, name), f"--{name}") for name in _REQUEST_KEYS if FLAGS[name].present}
    if url.startswith("grpc"):
        binary.load_tensorflow()
    with client.ServedPolicy(url, FLAGS.timeout) as policy:
        if "observation" not in request:
            log_warning(f"{policy}\nThere is no --observation, so this is the response to an example.")
            request = build_example_request(policy) | request
        if request.get("state") is not None and "/versions/" not in policy.url:
            log_warning(
                f"The state is sent to version {policy.version or 'unknown'}, and is valid only if that version "
                "returned it. Append /versions/N to --policy for all steps of an episode."
            )
        step = policy.act(**request, sample=FLAGS.sample, seed=FLAGS.seed)
    response = {name: value for name, value in step._asdict().items() if value is not None}
    print(json.dumps(response, default=lambda array: array.tolist()))


def main() -> None:
    binary.run_binary(query_server, __doc__, define_flags)


if __name__ == "__main__":
    main()
