"""Requests to TF Serving, over REST or gRPC. REST needs no TensorFlow."""

import abc
import base64
import concurrent.futures
import json
import os
import re
import threading
import time
import urllib.parse
from collections.abc import Callable
from typing import Any, override

import numpy as np
import requests

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.secrets import redact_url
from tf_agents_lite.core.spaces import Arrays
from tf_agents_lite.policies.base import DESCRIBE_SIGNATURE, GREEDY_SIGNATURE

_MAX_RESPONSE_BYTES = 2**28
_DESCRIBE_INPUTS = {"text": np.array([""], object)}
# An `@` after the host is refused: it would be the end of a password that contains an unescaped `/`.
_URL_PATTERN = re.compile(
    r"(?P<scheme>https?|grpc)://(?:(?P<credentials>[^/?#\s]*)@)?"
    r"(?P<server>(?:\[[^]/@\s]+\]|[^/:?#@\s]+)(?::[0-9]{1,5})?(?:/[^?#@\s]*?)??)/v1/models/(?P<name>[^/:?#@]+)"
    r"(?P<selector>/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:?#@]+)|)(?::predict|/)?"
)


class ServerError(UsageError):
    """A request to a served policy failed.

    The server was unreachable, exceeded `timeout`, returned an error or an invalid action, or no longer serves the
    version of a recurrent policy's episode. The message includes the server's error text, and never the credentials
    in the URL. The request is not retried.
    """


class ModelNotFoundError(ServerError):
    """The server has not loaded the requested model or version."""


def format_request_json(inputs: Arrays, signature: str = GREEDY_SIGNATURE) -> str:
    """Returns the body of a REST request, in TF Serving's columnar format."""
    body: dict[str, Any] = {} if signature == GREEDY_SIGNATURE else {"signature_name": signature}
    body["inputs"] = {name: array.tolist() for name, array in inputs.items()}
    return json.dumps(body, separators=(",", ":"))


def build_transport(url: str, timeout: float) -> Transport:
    if not (match := _URL_PATTERN.fullmatch(url)):
        raise UsageError(
            f"{redact_url(url)!r} is not the URL of a served model. Expected http://HOST:8501/v1/models/NAME or "
            "grpc://HOST:8500/v1/models/NAME, optionally followed by /versions/N. Percent-encode any credentials."
        )
    address = match.groupdict()
    if address["scheme"] != "grpc":
        return _RestTransport(address, timeout)
    if address["credentials"] is not None:
        raise UsageError(f"A gRPC address cannot contain credentials, received {redact_url(url)!r}. Use https://.")
    return _GrpcTransport(address, timeout)


class Transport(abc.ABC):
    """Thread-safe, with separate connections in each process.

    A `version` of None means the one that the URL selects. A `deadline` is a value of `time.monotonic()`.
    """

    def __init__(self, address: dict[str, Any], timeout: float) -> None:
        self._address, self.timeout = address, min(float(timeout), 1e6)  # Larger values overflow system timers.
        self._model_url = f"{address['scheme']}://{address['server']}/v1/models/{address['name']}"
        self.url = self._model_url + address["selector"]
        self._secrets: list[str] = []
        # By process ID. A forked child neither uses nor closes its parent's connection.
        self._connections: dict[int, Any] = {}

    @abc.abstractmethod
    def predict(self, signature: str, inputs: Arrays, version: int | None, deadline: float) -> Any:
        """Returns the outputs by name, or for REST a single output without its name."""

    @abc.abstractmethod
    def fetch_version_number(self, deadline: float) -> int | None:
        """Returns the version that the URL selects now, or None if the server does not report it."""

    @abc.abstractmethod
    def _connect(self) -> Any: ...

    def fetch_description(self, version: int | None, deadline: float) -> str:
        """Returns the JSON of the `describe` signature, or an empty string if the response has none."""
        outputs = self.predict(DESCRIBE_SIGNATURE, _DESCRIBE_INPUTS, version, deadline)
        descriptions = outputs.get("description") if isinstance(outputs, dict) else outputs
        match descriptions.tolist() if isinstance(descriptions, np.ndarray) else descriptions:
            case [str(text)]:
                return text
            case [bytes(encoded)]:
                return encoded.decode(errors="replace")
        return ""

    def close(self) -> None:
        if connection := self._connections.pop(os.getpid(), None):
            connection.close()

    def _get_connection(self) -> Any:
        return self._connections.get(os.getpid()) or self._connections.setdefault(os.getpid(), self._connect())

    def _build_error(self, cause: str, is_not_found: bool = False) -> ServerError:
        for secret in self._secrets:  # A proxy's error page can echo the request.
            cause = cause.replace(secret, "***")
        cause = "".join(filter(str.isprintable, " ".join(cause[:1000].split())))  # No terminal escape sequences.
        cause = re.sub(r"//\S*@", "//***@", cause)
        return (ModelNotFoundError if is_not_found else ServerError)(f"{self.url}: {cause}")

    def _build_timeout_error(self) -> ServerError:
        return self._build_error(f"no response within {self.timeout:g} seconds. Check the server, or raise timeout.")


class _RestTransport(Transport):
    def __init__(self, address: dict[str, Any], timeout: float) -> None:
        super().__init__(address, timeout)
        self._auth: Any = None  # Bytes, as requests would encode text as Latin-1.
        if address["credentials"]:
            user, _, password = address["credentials"].partition(":")
            self._auth = urllib.parse.unquote_to_bytes(user), urllib.parse.unquote_to_bytes(password)
            secret = password or user  # A user name alone is a token.
            encoded = base64.b64encode(b":".join(self._auth)).decode()
            self._secrets = [text for text in (encoded, secret, urllib.parse.unquote(secret)) if text]

    @override
    def predict(self, signature: str, inputs: Arrays, version: int | None, deadline: float) -> Any:
        url = self.url if version is None else f"{self._model_url}/versions/{version}"
        body = format_request_json(inputs, signature).encode()
        status, content = self._send_request("POST", f"{url}:predict", body, deadline)
        match status, _parse_json(content):
            case 200, {"outputs": outputs}:
                return outputs
            case _, {"error": str(message)}:
                pass
            case _:
                message = content.decode(errors="replace")
        raise self._build_error(f"the server responded with HTTP {status}: {message}", status == 404)

    @override
    def fetch_version_number(self, deadline: float) -> int | None:
        """A REST prediction contains only the outputs, but the model's metadata names its version."""
        if self._address["version"]:
            return int(self._address["version"])
        match _parse_json(self._send_request("GET", f"{self.url}/metadata", None, deadline)[1]):
            case {"model_spec": {"version": number}} if re.fullmatch(r"[0-9]{1,18}", str(number)):
                return int(number)
        return None

    @override
    def _connect(self) -> requests.Session:
        session = requests.Session()
        session.headers["Content-Type"], session.auth = "application/json", self._auth
        return session

    def _send_request(self, method: str, url: str, body: bytes | None, deadline: float) -> tuple[int, bytearray]:
        session = self._get_connection()

        def read_response() -> tuple[int, bytearray]:
            content = bytearray()
            options: Any = {"data": body, "timeout": self.timeout, "allow_redirects": False, "stream": True}
            with session.request(method, url, **options) as response:
                for chunk in response.iter_content(2**16):
                    content += chunk
                    if time.monotonic() > deadline:
                        raise TimeoutError
                    if len(content) > _MAX_RESPONSE_BYTES:
                        raise self._build_error(f"the response exceeds {_MAX_RESPONSE_BYTES:,} bytes.")
            return response.status_code, content

        try:
            return _call_with_deadline(read_response, deadline)
        except TimeoutError, requests.Timeout:
            raise self._build_timeout_error() from None
        except requests.RequestException as error:
            cause: BaseException = error
            while cause.__context__:  # The innermost says "Connection refused"; the others only wrap it.
                cause = cause.__context__
            raise self._build_error(
                f"the connection failed ({cause}). Is the server running, with REST on this port?"
            ) from None


class _GrpcTransport(Transport):
    @override
    def predict(self, signature: str, inputs: Arrays, version: int | None, deadline: float) -> Any:
        import tensorflow as tf

        outputs = self._send_request(signature, inputs, version, deadline).outputs
        try:
            return {name: tf.make_ndarray(tensor) for name, tensor in outputs.items()}
        except (TypeError, ValueError, MemoryError) as error:
            raise self._build_error(f"the response contains a malformed tensor ({error}).") from None

    @override
    def fetch_version_number(self, deadline: float) -> int | None:
        model_spec = self._send_request(DESCRIBE_SIGNATURE, _DESCRIBE_INPUTS, None, deadline).model_spec
        return model_spec.version.value if model_spec.HasField("version") else None

    @override
    def _connect(self) -> Any:
        import grpc

        # With the global subchannel pool, a forked child's channel would reuse its parent's socket.
        options = [("grpc.max_receive_message_length", _MAX_RESPONSE_BYTES), ("grpc.use_local_subchannel_pool", 1)]
        return grpc.insecure_channel(self._address["server"], options)

    def _send_request(self, signature: str, inputs: Arrays, version: int | None, deadline: float) -> Any:
        import grpc
        import tensorflow as tf
        from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

        request = predict_pb2.PredictRequest(
            model_spec={"name": urllib.parse.unquote(self._address["name"]), "signature_name": signature},
            inputs={name: tf.make_tensor_proto(array) for name, array in inputs.items()},
        )
        if version is not None or self._address["version"]:
            request.model_spec.version.value = int(self._address["version"] if version is None else version)
        elif self._address["label"]:
            request.model_spec.version_label = urllib.parse.unquote(self._address["label"])

        def call_predict() -> Any:
            stub = prediction_service_pb2_grpc.PredictionServiceStub(self._get_connection())
            return stub.Predict(request, timeout=deadline - time.monotonic())

        try:  # gRPC's own timer needs its threads, which can be lost in a fork.
            return _call_with_deadline(call_predict, deadline)
        except TimeoutError:
            code, details = grpc.StatusCode.DEADLINE_EXCEEDED, None
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            raise self._build_timeout_error()
        if code == grpc.StatusCode.UNAVAILABLE:
            raise self._build_error(f"{details}. Is the server running, with gRPC on this port?")
        raise self._build_error(f"the server responded with {code.name}: {details}", code == grpc.StatusCode.NOT_FOUND)


def _call_with_deadline[T](function: Callable[[], T], deadline: float) -> T:
    """Raises TimeoutError at `deadline`. A socket's timeout limits each read, but not their sum or a DNS lookup."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def set_result() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    # An executor's threads would not survive a fork, and would delay the interpreter's exit.
    threading.Thread(target=set_result, daemon=True).start()
    return future.result(deadline - time.monotonic())


def _parse_json(content: bytearray) -> Any:
    try:
        return json.loads(content)
    except ValueError, RecursionError:
        return None
