"""Runs exports with TensorFlow alone and XLA disabled, and prints their outputs as JSON.

python -I run_standalone.py OUTPUT_DIRECTORY VERSION_DIRECTORY...

`saved_model_cli` runs the first version, and writes its outputs to OUTPUT_DIRECTORY.
"""

import contextlib
import json
import pathlib
import runpy
import sys


def run_example_request(cpp_session, version_directory):
    import numpy as np
    import tensorflow as tf

    request = json.loads((version_directory / "assets.extra/request.json").read_text())["inputs"]
    session = cpp_session["CppSession"](version_directory)
    arrays = {name: np.array(values) for name, values in request.items()}
    model = tf.saved_model.load(str(version_directory))
    function = model.signatures["serving_default"]
    specs = function.structured_input_signature[1]
    python_outputs = function(**{name: tf.constant(values, specs[name].dtype) for name, values in request.items()})
    session.run_signature("sample", arrays | {"seed": np.array([1])})
    return [
        {name: np.asarray(tensor).tolist() for name, tensor in outputs.items()}
        for outputs in (session.run_signature("serving_default", arrays), python_outputs)
    ]


def get_xla_model_error(cpp_session, directory):
    """Shows that XLA is disabled: a `jit_compile=True` function must fail."""
    import numpy as np
    import tensorflow as tf

    function = tf.function(lambda x: {"y": x + 1}, [tf.TensorSpec([None], name="x")], autograph=False, jit_compile=True)
    tf.saved_model.save(tf.Module(), str(directory), function)
    try:
        cpp_session["CppSession"](directory).run_signature("serving_default", {"x": np.zeros(1)})
    except cpp_session["SessionError"] as error:
        return str(error)
    return None


def main():
    sys.modules.update(dict.fromkeys(["tf_agents_lite", "tensorflow_probability", "gymnasium", "keras", "jax"]))
    output_directory, *version_directories = map(pathlib.Path, sys.argv[1:])
    cpp_session = runpy.run_path(str(pathlib.Path(__file__).with_name("cpp_session.py")))
    cpp_session["disable_xla"]()
    outputs = [run_example_request(cpp_session, directory) for directory in version_directories]
    print(json.dumps({"outputs": outputs, "xla_error": get_xla_model_error(cpp_session, output_directory / "xla")}))
    request = json.loads((version_directories[0] / "assets.extra/request.json").read_text())["inputs"]
    sys.argv[1:] = "run", "--tag_set=serve", "--signature_def=serving_default", f"--dir={version_directories[0]}"
    sys.argv += f"--outdir={output_directory}", f"--input_exprs=observation={request['observation']}"
    with contextlib.redirect_stdout(sys.stderr):
        runpy.run_module("tensorflow.python.tools.saved_model_cli", run_name="__main__")


if __name__ == "__main__":
    main()
