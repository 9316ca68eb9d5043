"""Executes the notebooks in a real kernel, and checks their outputs."""

import os
import pathlib
import re

import jupyter_client
import nbclient
import nbformat
import pytest

NOTEBOOKS = pathlib.Path(__file__).parent.parent / "notebooks"


def read_notebook(name):
    return nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)


def execute_notebook(notebook, kernel_manager, total_steps=None):
    """Returns the cells' outputs by MIME type or stream name. `total_steps` replaces the notebook's own."""
    for cell in notebook.cells if total_steps else []:
        cell.source = re.sub(r"total_steps=[\d_]+", f"total_steps={total_steps}", cell.source)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = nbclient.NotebookClient(notebook, km=kernel_manager, timeout=600)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    outputs = {}
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        for output_type, content in (
            output.get("data") or {output.get("name", "error"): output.get("text", "")}
        ).items():
            outputs.setdefault(output_type, []).append(content)
    return outputs


@pytest.fixture(scope="module")
def kernel_manager(tmp_path_factory):
    """One kernel for all notebooks, so that TensorFlow is imported once."""
    directory = str(tmp_path_factory.mktemp("kernel"))
    environment = os.environ | {"TMPDIR": directory, "IPYTHONDIR": directory}
    environment.pop("MPLBACKEND", None)
    manager = jupyter_client.KernelManager(client_class="jupyter_client.AsyncKernelClient")
    manager.start_kernel(cwd=directory, env=environment)
    yield manager
    manager.shutdown_kernel(now=True)


def test_notebooks_are_stored_without_outputs():
    names = sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb"))
    assert names == ["inside_steve", "train_export_load", "your_own_environment"]  # Each has a test below.
    assert not [cell for name in names for cell in read_notebook(name).cells if cell.get("outputs")]


def test_train_export_load(kernel_manager):
    outputs = execute_notebook(read_notebook("train_export_load"), kernel_manager, total_steps=4096)
    page, text = "".join(outputs["text/html"]), "\n".join(outputs["text/plain"])
    assert '<progress value="1.0000"' in page and '<video src="data:video/mp4;base64,' in page and "<table" in page
    assert len(outputs["image/png"]) == 1
    assert "np.int64(1)" in text and "trained on    CartPole-v1" in text


def test_your_own_environment_with_initialized_tensorflow_and_interrupt(kernel_manager):
    notebook, cell = read_notebook("your_own_environment"), nbformat.v4.new_code_cell
    interrupted = """
import os, signal
other = tfal.PPO(Reach, num_envs=2, env_workers=2, report_every=10, eval_every=0)
other.train(100, callback=lambda agent, _: os.kill(os.getpid(), signal.SIGINT) if agent.steps == 20 else None)
"""
    notebook.cells = [
        cell("import tensorflow as tf; tf.ones(2) + 1"),
        *notebook.cells,
        cell("assert result.info['success'] >= 0.8, result.info"),
        cell(interrupted, metadata={"tags": ["raises-exception"]}),
        cell("print(other.steps, [row['step'] for row in other.train(40)]); other.close()"),
    ]
    outputs = execute_notebook(notebook, kernel_manager)
    assert notebook.cells[-2].outputs[-1].ename == "KeyboardInterrupt"
    assert "20 [10, 20, 30, 40]" in "".join(outputs["stdout"])
    assert "<video" in "".join(outputs["text/html"]) and len(outputs["image/png"]) == 1


def test_inside_steve(kernel_manager):
    outputs = execute_notebook(read_notebook("inside_steve"), kernel_manager, total_steps=600)
    assert len(outputs["image/png"]) == 3
    # Equal variances give the mean of 11 and 16; variances of 1 and 7 give (11 + 16 / 7) / (1 + 1 / 7).
    assert "0 apart: target 13.50" in "".join(outputs["stdout"]) and "3 apart: target 11.6" in "".join(
        outputs["stdout"]
    )
