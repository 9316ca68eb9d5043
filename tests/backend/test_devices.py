import pytest
import tensorflow as tf

from tf_agents_lite.backend.devices import describe_device

pytestmark = pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="TensorFlow can use a GPU.")


@pytest.mark.parametrize(
    ("device_file", "visible_devices", "expects_warning"),
    [
        ("nvidia0", None, True),
        ("nvidia3", "0,1", True),
        ("nvidia0", "GPU-8f6d", True),
        ("nvidia0", "", False),
        ("nvidia0", "-1", False),
        ("nvidiactl", None, False),
    ],
)
def test_unusable_gpu_is_reported_unless_hidden(
    device_file, visible_devices, expects_warning, tmp_path, monkeypatch, caplog
):
    (tmp_path / device_file).touch()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert describe_device(tmp_path).startswith("Training on the CPU")
    assert ("`cuda` extra" in caplog.text) == expects_warning
