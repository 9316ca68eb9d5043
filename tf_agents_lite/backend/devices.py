"""Names the training device."""

import os
import pathlib

import tensorflow as tf

from tf_agents_lite.backend.api import select_api_name
from tf_agents_lite.core.errors import log_warning


def describe_device(device_directory: pathlib.Path = pathlib.Path("/dev")) -> str:
    """Returns a line that names the training device, and logs a warning if TensorFlow cannot use an NVIDIA GPU.

    Args:
        device_directory: Where the NVIDIA driver's device files are.
    """
    if gpus := tf.config.get_visible_devices("GPU"):
        device = f"GPU 0 ({tf.config.experimental.get_device_details(gpus[0]).get('device_name', 'unknown model')})"
    else:
        device = f"the CPU ({os.process_cpu_count()} cores)"
        # A GPU that `tf.config.set_visible_devices` hides is still a physical device.
        if not tf.config.list_physical_devices("GPU") and _has_visible_nvidia_gpu(device_directory):
            log_warning(
                "An NVIDIA GPU is present, but TensorFlow cannot use it. Install the CUDA libraries with the `cuda` "
                'extra (pip install ".[cuda]" in the project), or set CUDA_VISIBLE_DEVICES=-1 to train on the CPU.'
            )
    api_note = ", through its slower public API" if select_api_name(tf.__version__) == "public" else ""
    return f"Training on {device} with TensorFlow {tf.__version__}{api_note}."


def _has_visible_nvidia_gpu(device_directory: pathlib.Path) -> bool:
    # CUDA ignores the list from its first entry that is neither an index nor a UUID, such as -1 or an empty one.
    first_entry = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    is_visible = first_entry.isdigit() or first_entry.startswith(("GPU-", "MIG-"))
    return is_visible and any(device_directory.glob("nvidia[0-9]*"))
