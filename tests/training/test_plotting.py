import json
import xml.etree.ElementTree

import matplotlib.figure
import numpy as np
import pytest
import yaml

import tf_agents_lite as tfal
from experiments import plot
from tf_agents_lite.training import plotting
from tf_agents_lite.training.metrics import History

TABLE = "step,seconds,episode_return\n1000,1.5,-3.25\n2000,2.5,\n3000,4,7\n"


def make_run(directory, **config):
    directory.mkdir(parents=True)
    (directory / "run.json").write_text(json.dumps({"tf_agents_lite_run_format": 1}))
    (directory / "config.yaml").write_text(yaml.safe_dump({"agent": "sac", "env": "Pendulum-v1", "n_step": 1} | config))
    (directory / "metrics.csv").write_text(TABLE)
    return directory


def read_curve(tmp_path, content):
    (tmp_path / "metrics.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return np.array(plotting.extract_curve(plotting.read_metrics(tmp_path), "step", "episode_return", "it")).tolist()


def read_svg_text(svg):
    return {"".join(node.itertext()) for node in xml.etree.ElementTree.parse(svg).iterfind(".//{*}text")}


@pytest.fixture(autouse=True)
def enable_svg_text():
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        yield


def test_runs_are_averaged_over_the_range_that_all_cover():
    band = plotting.average_curves(
        [(np.array([0, 10, 20]), np.array([0, 10, 20])), (np.array([5, 15]), np.array([1, 3]))], "a"
    )
    mean, margin = np.array([3, 6, 9]), 12.7062 * np.array([2, 4, 6])  # Student's t quantile for 1 degree of freedom.
    np.testing.assert_allclose(band, [[5, 10, 15], mean, mean - margin, mean + margin], rtol=1e-5)
    with pytest.raises(tfal.UsageError, match="do not overlap"):
        plotting.average_curves([(np.array([0]), np.array([0])), (np.array([5]), np.array([1]))], "a")


@pytest.mark.parametrize("run_count", [2, 3, 10])
def test_interval_covers_the_true_mean_at_95_percent_of_points(run_count):
    rng = np.random.default_rng(1)
    bands = [
        plotting.average_curves([(np.arange(500), rng.normal(size=500)) for _ in range(run_count)], "a")
        for _ in range(8)
    ]
    assert np.mean([(band.low < 0) & (band.high > 0) for band in bands]) == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n") + ",,\r\n\r\n",
        TABLE.replace(",", ";"),
        TABLE.upper(),
        TABLE.replace("step,seconds,episode_return", "Step,Seconds,Episode Return"),
        TABLE.replace("\n", ",,\n"),
        TABLE.replace(",", "\t"),
        '"episode_return","step"\n"7","3.00E+03"\n"-3.25","1000"\n"nan","2000"\n',
    ],
)
def test_spreadsheet_variants_give_the_same_curve(tmp_path, content):
    assert read_curve(tmp_path, content) == [[1000, 3000], [-3.25, 7]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace(",", ";").replace(".", ","), "line 2: episode_return is '-3,25'"),
        (TABLE.replace("3000", '"3,000"'), "line 4: step is '3,000'"),
        (TABLE.replace(".", ","), "first line"),
        ("My results\n" + TABLE, "first line"),
        (TABLE.encode("utf-16"), "CSV UTF-8"),
        ("", "first line"),
        ("Step,STEP,episode_return\n1,2,3\n", "first line"),
        ("step,episode_return\n", "no value"),
        ("step,episode_returns\n1,1\n", "Did you mean 'episode_returns'"),
    ],
)
def test_ambiguous_table_is_rejected(tmp_path, content, message):
    with pytest.raises(tfal.UsageError, match=message):
        read_curve(tmp_path, content)


def test_labels_are_not_parsed_as_math(tmp_path):
    label = r"_cost in $\frac$ <b>"
    (make_run(tmp_path / "run") / "metrics.csv").write_text(TABLE.title())
    plotting.plot_runs({label: [tmp_path / "run"]}, tmp_path / "out.svg", x="seconds")
    assert {label, "seconds of training", "episode_return"} <= read_svg_text(tmp_path / "out.svg")


def test_binary_groups_seeds_and_keeps_an_existing_file(tmp_path, run_binary):
    configs = [{"seed": 0}, {"seed": 1, "eval_every": 5}, {"n_step": 3}, {"agent": "td3"}]
    for index, config in enumerate(configs):
        make_run(tmp_path / "runs[1]" / str(index), **config)
    runs_flag, output_flag = f"--runs={tmp_path / 'runs[1]'}", f"--output={tmp_path / 'out.svg'}"
    run_binary(plot, runs_flag, output_flag)
    labels = {"sac on Pendulum-v1 n_step=1 (2 runs)", "sac on Pendulum-v1 n_step=3", "td3 on Pendulum-v1"}
    assert labels <= read_svg_text(tmp_path / "out.svg")
    assert "--force" in run_binary(plot, runs_flag, output_flag).stderr
    run_binary(plot, f"--runs={tmp_path / '*' / '[01]'}", output_flag, "--force")
    assert "sac on Pendulum-v1 (2 runs)" in read_svg_text(tmp_path / "out.svg")
    assert "no run" in run_binary(plot, f"--runs={tmp_path / 'missing'}", output_flag).stderr
    assert ".png" in run_binary(plot, runs_flag, f"--output={tmp_path / 'new.txt'}").stderr


def test_history_plot_skips_missing_values():
    history = History([{"step": 1, "episode_return": 2.0}, {"step": 2}, {"step": 3, "eval_return": 5, "loss": 1}])
    axes = history.plot(axes=matplotlib.figure.Figure().subplots())
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[1, 2]], [[3, 5]]]
    with pytest.raises(tfal.UsageError, match="Did you mean 'loss'"):
        history.plot("los")
    with pytest.raises(tfal.UsageError, match="train first"):
        History().plot()


def test_plotting_needs_no_tensorflow(tmp_path, python):
    script = "import sys; sys.modules['tensorflow'] = None; from experiments import plot; plot.main()"
    done = python("-c", script, f"--runs={make_run(tmp_path / 'run')}", cwd=tmp_path)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG"), done.stderr
