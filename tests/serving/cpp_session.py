"""Runs a SavedModel as TF Serving does: in a session from the C++ loader, with no checks in Python.

It depends only on TensorFlow, so it also runs in an environment with an older release.
"""

import ctypes
import functools
import pathlib
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2

_TSTRING_BYTES = 24  # sizeof(TF_TString), in tensorflow/c/tf_tstring.h.


class SessionError(Exception):
    pass


class _Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p))


class _Output(ctypes.Structure):
    _fields_ = (("oper", c_void_p), ("index", c_int))


# From tensorflow/c/c_api.h and its includes. Name: (result type, *argument types).
_PROTOTYPES = {
    "TF_NewStatus": (c_void_p,),
    "TF_NewGraph": (c_void_p,),
    "TF_NewSessionOptions": (c_void_p,),
    "TF_Message": (c_char_p, c_void_p),
    "TF_LoadSessionFromSavedModel": (c_void_p, *[c_void_p] * 4, c_int, *[c_void_p] * 3),
    "TF_GraphOperationByName": (c_void_p, c_void_p, c_char_p),
    "TF_SessionRun": (None, *[c_void_p] * 4, c_int, c_void_p, c_void_p, c_int, c_void_p, c_int, c_void_p, c_void_p),
    "TF_AllocateTensor": (c_void_p, c_int, c_void_p, c_int, c_size_t),
    "TF_DeleteTensor": (None, c_void_p),
    "TF_TensorData": (c_void_p, c_void_p),
    "TF_NumDims": (c_int, c_void_p),
    "TF_Dim": (c_int64, c_void_p, c_int),
    "TF_StringGetDataPointer": (c_void_p, c_void_p),
    "TF_StringGetSize": (c_size_t, c_void_p),
}


@functools.cache
def load_library():
    library = ctypes.CDLL(next(pathlib.Path(tf.sysconfig.get_lib()).glob("libtensorflow_cc.*")))
    for name, (result_type, *argument_types) in _PROTOTYPES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result_type, argument_types
    return library


def disable_xla():
    """Calls tensorflow::DisableXlaCompilation(), as TF Serving does at start-up. It cannot be undone."""
    load_library()["_ZN10tensorflow21DisableXlaCompilationEv"]()


def _call_with_status(function, *arguments):
    status = load_library().TF_NewStatus()
    result = function(*arguments, status)
    if message := load_library().TF_Message(status):
        raise SessionError(message.decode())
    return result


def _encode_tensor(array, dtype):
    """A string tensor's elements are all empty: zeroed memory is an empty TF_TString."""
    content = bytes(array.size * _TSTRING_BYTES) if dtype == tf.string else array.astype(dtype.as_numpy_dtype).tobytes()
    shape = np.array(array.shape, np.int64)
    tensor = load_library().TF_AllocateTensor(dtype.as_datatype_enum, shape.ctypes.data, array.ndim, len(content))
    ctypes.memmove(load_library().TF_TensorData(tensor), content, len(content))
    return tensor


def _decode_tensor(tensor, dtype):
    api = load_library()
    array = np.empty([api.TF_Dim(tensor, axis) for axis in range(api.TF_NumDims(tensor))], dtype.as_numpy_dtype)
    address = api.TF_TensorData(tensor)
    if dtype == tf.string:
        elements = range(address, address + array.size * _TSTRING_BYTES, _TSTRING_BYTES)
        array.flat = [ctypes.string_at(api.TF_StringGetDataPointer(x), api.TF_StringGetSize(x)) for x in elements]
    else:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)
    return array


class CppSession:
    def __init__(self, version_directory):
        api, buffer = load_library(), _Buffer()
        self._graph, tags = api.TF_NewGraph(), (c_char_p * 1)(b"serve")
        arguments = api.TF_NewSessionOptions(), None, bytes(version_directory), tags, 1, self._graph
        self._session = _call_with_status(api.TF_LoadSessionFromSavedModel, *arguments, ctypes.byref(buffer))
        meta_graph = meta_graph_pb2.MetaGraphDef.FromString(ctypes.string_at(buffer.data, buffer.length))
        self.signatures = {name: value for name, value in meta_graph.signature_def.items() if not name.startswith("_")}

    def run_signature(self, name, inputs):
        api, signature = load_library(), self.signatures[name]
        if set(inputs) != set(signature.inputs):
            raise SessionError(f"input size does not match signature: {sorted(inputs)} != {sorted(signature.inputs)}")
        feeds, fetches = dict(signature.inputs), dict(signature.outputs)
        tensors = (c_void_p * len(feeds))(
            *(_encode_tensor(inputs[key], tf.as_dtype(feeds[key].dtype)) for key in feeds)
        )
        results = (c_void_p * len(fetches))()
        feed_arguments = self._find_outputs(feeds), tensors, len(feeds)
        fetch_arguments = self._find_outputs(fetches), results, len(fetches)
        try:
            _call_with_status(api.TF_SessionRun, self._session, None, *feed_arguments, *fetch_arguments, None, 0, None)
            return {
                key: _decode_tensor(x, tf.as_dtype(fetches[key].dtype)) for key, x in zip(fetches, results, strict=True)
            }
        finally:
            for tensor in *tensors, *results:
                api.TF_DeleteTensor(tensor)

    def _find_outputs(self, tensor_infos):
        outputs = (_Output * len(tensor_infos))()
        for output, tensor_info in zip(outputs, tensor_infos.values(), strict=True):
            operation_name, index = tensor_info.name.split(":")
            output.oper = load_library().TF_GraphOperationByName(self._graph, operation_name.encode())
            output.index = int(index)
        return outputs
