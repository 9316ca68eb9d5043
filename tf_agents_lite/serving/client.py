"""A policy that runs on a TF Serving server."""

import collections
import math
import numbers
import os
import re
import time
from typing import Any, NamedTuple, override

import numpy as np

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.spaces import MASK, STATE, Arrays, SpaceSpec
from tf_agents_lite.policies.base import GREEDY_SIGNATURE, LOG_PROB, SAMPLE_SIGNATURE, SEED, BasePolicy
from tf_agents_lite.serving import model_directory, transports
from tf_agents_lite.serving.transports import ServerError as ServerError

DEFAULT_TIMEOUT = 10.0
# The client remembers the version of at least this many recent state rows.
_STATE_HISTORY_SIZE = 100_000
_RESTART_REMEDY = "A state is valid only for the version that returned it. Start a new episode with state=None."


class _Version(NamedTuple):
    """Identifies a served version. `number` is None if the server does not report it."""

    number: int | None
    description_json: str


def is_address(source: object) -> bool:
    """Whether `source` is meant as a URL. Malformed ones count, so that no error prints their password as a path."""
    text = str(source)
    has_scheme = re.match(r"\s*(https?|grpcs?):/", text, re.IGNORECASE)
    return bool(has_scheme or (re.search(r":.*@", text, re.DOTALL) and not os.path.exists(os.path.expanduser(text))))


class ServedPolicy(BasePolicy):
    """Has the same `act()` as a local policy. It reads the spaces from the export's `describe` signature.

    A recurrent policy starts each episode on the version that `url` then selects, and sends each state only to the
    version that returned it.

    Args:
        url: `http://HOST:8501/v1/models/NAME` or `grpc://HOST:8500/v1/models/NAME`. To pin a version, append
            `/versions/N` or `/labels/LABEL`.
        timeout: The limit in seconds for the constructor and for each `act()`, including all their requests.

    Attributes:
        url: The address, without credentials.
    """

    def __init__(self, url: str, timeout: float = DEFAULT_TIMEOUT) -> None:
        if not (isinstance(timeout, numbers.Real) and 0 < timeout < math.inf):
            raise UsageError(f"timeout must be a positive number of seconds, received {timeout!r}.")
        self._transport: transports.Transport = transports.build_transport(url, timeout)
        self.url: str = self._transport.url
        deadline = self._compute_deadline()
        try:
            self._version: _Version = _Version(None, self._transport.fetch_description(None, deadline))
            self.description = model_directory.parse_description(self._version.description_json, self.url)
            self.space_spec, self.state_size = SpaceSpec.from_json(self.description), self.description["state_size"]
            if self.state_size:
                self._update_version(deadline)
        except UsageError:
            self.close()
            raise
        self._initial_version: _Version = self._version
        self._has_switched_version: bool = False
        self._state_versions: collections.ChainMap[int, _Version] = collections.ChainMap()

    @property
    def version(self) -> int | None:
        """For a recurrent policy, the version on which the latest episode started, if the server reports it."""
        return self._version.number

    @override
    def run_signature(self, inputs: Arrays) -> Arrays:
        deadline = self._compute_deadline()
        if not self.state_size:
            return self._predict(inputs, None, deadline)
        version = self._select_version(inputs[STATE], deadline)
        try:
            outputs = self._predict(inputs, version.number, deadline)
        except transports.ModelNotFoundError as error:
            raise ServerError(f"{error}. The version of this episode is not loaded. {_RESTART_REMEDY}") from None
        # Without a number the request cannot be pinned, so check that the version has not changed since.
        if version.number is None and self._transport.fetch_description(None, deadline) != version.description_json:
            raise ServerError(f"{self.url} switched to another version during the episode. {_RESTART_REMEDY}")
        if len(recent := self._state_versions.maps[0]) >= _STATE_HISTORY_SIZE:
            self._state_versions = collections.ChainMap({}, recent)
        self._state_versions.update((hash(row.tobytes()), version) for row in outputs[STATE])
        return outputs

    @override
    def close(self) -> None:
        self._transport.close()

    def _compute_deadline(self) -> float:
        return time.monotonic() + self._transport.timeout

    def _select_version(self, state: np.ndarray, deadline: float) -> _Version:
        """Returns the version that computed the non-zero rows of `state`, or the current one if there are none."""
        if not state.any():
            version = self._update_version(deadline)
            if version != self._initial_version:
                self._has_switched_version = True
            return version
        default = None if self._has_switched_version else self._initial_version
        version_or_none, *others = {
            self._state_versions.get(hash(row.tobytes()), default) for row in state if row.any()
        }
        if version_or_none is None or others:
            raise ServerError(
                f"{self.url} has switched versions, and the rows of state are not all from one known version. "
                f"{_RESTART_REMEDY}"
            )
        return version_or_none

    def _update_version(self, deadline: float) -> _Version:
        version, number = self._version, self._transport.fetch_version_number(deadline)
        if number is None or number != version.number:
            version = _Version(number, self._transport.fetch_description(number, deadline))
            description = model_directory.parse_description(version.description_json, self.url)
            if difference := model_directory.find_signature_difference(self, description):
                raise ServerError(f"{self.url} now serves an incompatible policy: {difference}. Load it again.")
            self._version, self.description = version, description
        return version

    def _predict(self, inputs: Arrays, version_number: int | None, deadline: float) -> Arrays:
        signature = SAMPLE_SIGNATURE if SEED in inputs else GREEDY_SIGNATURE
        response = self._transport.predict(signature, inputs, version_number, deadline)
        if not isinstance(response, dict):  # REST omits the name of a single output.
            response = {self.space_spec.actions[0].name: response}
        layout = {leaf.name: (leaf.shape, leaf.dtype) for leaf in self.space_spec.actions}
        if self.state_size:
            layout[STATE] = (self.state_size,), np.dtype(np.float32)
        if LOG_PROB in response:
            layout[LOG_PROB] = (), np.dtype(np.float32)
        batch_size = len(inputs[self.space_spec.observations[0].name])
        outputs = {
            name: self._convert_output(name, response.get(name), (batch_size, *shape), dtype)
            for name, (shape, dtype) in layout.items()
        }
        if validation_error := self.space_spec.find_action_error(outputs, inputs.get(MASK)):
            raise ServerError(f"The response from {self.url} is invalid: {validation_error}.")
        return outputs

    def _convert_output(self, name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        try:
            received = np.asarray(value)
        except ValueError:
            received = np.asarray(None)
        if received.shape != shape or received.dtype.kind not in "iuf":
            raise ServerError(
                f"The response from {self.url} does not match {self.action_space}: expected numbers of shape {shape} "
                f"for {name}. If the server has switched to a policy with other spaces, load it again."
            )
        with np.errstate(all="ignore"):
            array = received.astype(dtype)
        if not (np.isfinite(array) if dtype.kind == "f" else array == received).all():
            raise ServerError(
                f"The response from {self.url} is invalid: {name} contains NaN, infinity or a non-{dtype}."
            )
        return array
