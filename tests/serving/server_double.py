"""A test double of tensorflow_model_server on loopback: its protos, URLs and JSON rules, over C++ sessions."""

import concurrent.futures
import contextlib
import http.server
import json
import re
import threading

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from tests.serving.cpp_session import SessionError

_PATH_PATTERN = re.compile(r"/v1/models/([^/:]+)(?:/versions/(\d+)|/labels/([^/:]+))?(?::predict|/metadata)")
_JSON_TYPES = {"f": (int, float), "i": (int,), "u": (int,), "O": (str,)}


class ServerDouble:
    """Tests can change the attributes while it runs.

    Attributes:
        models: {name: {version number: CppSession}}.
        labels: {label: version number}.
        reports_version: False imitates a proxy that forwards only the outputs of predictions.
        transform_outputs: Applied to the outputs of each signature except `describe`.
        requests: The (peer address, Authorization header) of each prediction.
    """

    def __init__(self, models):
        self.models, self.labels, self.reports_version, self.transform_outputs, self.requests = (
            models,
            {},
            True,
            dict,
            [],
        )

    def find_version(self, name, version, label):
        if label and label not in self.labels:
            raise SessionError(f"Unrecognized servable version label: {label}")
        versions = self.models.get(name, {})
        number = self.labels[label] if label else int(version or max(versions, default=0))
        if number not in versions:
            servable = f"Specific({name}, {number})" if number else f"Latest({name})"
            raise LookupError(f"Servable not found for request: {servable}")
        return number, versions[number]

    def run_signature(self, session, signature, inputs):
        outputs = session.run_signature(signature, inputs)
        return outputs if signature == "describe" else self.transform_outputs(outputs)


def _decode_json_tensor(values, tensor_info):
    """The dtype comes from the signature, and the shape from the request."""
    dtype, array = np.dtype(tf.as_dtype(tensor_info.dtype).as_numpy_dtype), np.array(values, object)
    for value in array.flat:
        if type(value) not in _JSON_TYPES[dtype.kind]:
            raise SessionError(f"JSON Value: {value} is not of expected type: {dtype}")
    return array.astype(dtype)


class QuietHandler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def send_json(self, status, content):
        body = json.dumps(content, default=bytes.decode).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve_http(handler_class):
    """Yields the port."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler_class) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextlib.contextmanager
def serve_double(double):
    """Yields the REST port and the gRPC port."""

    class RestHandler(QuietHandler):
        def do_GET(self):
            if double.reports_version:
                self.send_result(lambda number, _: {"model_spec": {"version": str(number)}, "metadata": {}})
            else:
                self.send_json(405, {})

        def do_POST(self):
            request = json.loads(self.read_body())
            double.requests.append((self.client_address, self.headers["Authorization"]))

            def predict(_, session):
                signature = request.get("signature_name", "serving_default")
                tensor_infos = session.signatures[signature].inputs
                inputs = {name: _decode_json_tensor(x, tensor_infos[name]) for name, x in request["inputs"].items()}
                outputs = {name: x.tolist() for name, x in double.run_signature(session, signature, inputs).items()}
                return {"outputs": outputs if len(outputs) > 1 else outputs.popitem()[1]}

            self.send_result(predict)

        def send_result(self, compute_content):
            try:
                self.send_json(200, compute_content(*double.find_version(*_PATH_PATTERN.fullmatch(self.path).groups())))
            except (LookupError, SessionError) as error:
                self.send_json(404 if isinstance(error, LookupError) else 400, {"error": str(error)})

    class GrpcServicer(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            double.requests.append((context.peer(), None))
            spec, inputs = request.model_spec, {name: tf.make_ndarray(x) for name, x in request.inputs.items()}
            try:
                number, session = double.find_version(spec.name, spec.version.value, spec.version_label)
                outputs = double.run_signature(session, spec.signature_name, inputs)
            except LookupError as error:
                context.abort(grpc.StatusCode.NOT_FOUND, str(error))
            except SessionError as error:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
            return predict_pb2.PredictResponse(
                model_spec={"version": {"value": number}} if double.reports_version else None,
                outputs={name: tf.make_tensor_proto(array) for name, array in outputs.items()},
            )

    grpc_server = grpc.server(concurrent.futures.ThreadPoolExecutor(2))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(GrpcServicer(), grpc_server)
    grpc_port = grpc_server.add_insecure_port("127.0.0.1:0")
    with serve_http(RestHandler) as rest_port:
        grpc_server.start()
        try:
            yield rest_port, grpc_port
        finally:
            grpc_server.stop(None).wait()
