import csv

import numpy as np
import pytest
import scipy.stats

from tf_agents_lite.sweeps import scores
from tf_agents_lite.sweeps.scores import Summary


@pytest.mark.parametrize("run_count", [1, 2, 3, 4, 7, 10])
def test_interquartile_mean_equals_scipy_trimmed_mean(run_count):
    values = np.random.default_rng(run_count).normal(size=run_count)
    assert scores.summarize_scores("a", values.tolist()).iqm == pytest.approx(scipy.stats.trim_mean(values, 0.25))


def test_interval_of_three_runs_equals_scipy_t_interval():
    values = [1.0, 7.0, 2.0]
    summary = scores.summarize_scores("a", values)
    assert (summary.low, summary.high) == pytest.approx(scipy.stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize("run_count", [2, 3, 4, 5, 8, 20])
@pytest.mark.parametrize(
    ("distribution", "true_value", "min_coverage"),
    # The exponential's interquartile mean is twice the integral of -log(1 - p) over [1/4, 3/4].
    [("normal", 0.0, 0.935), ("exponential", 1 - 1.5 * np.log(0.75) + 0.5 * np.log(0.25), 0.91)],
)
def test_interval_has_its_stated_coverage(distribution, true_value, min_coverage, run_count):
    samples = getattr(np.random.default_rng(run_count), distribution)(size=(1500, run_count))
    summaries = [scores.summarize_scores("a", sample.tolist()) for sample in samples]
    assert min_coverage <= np.mean([summary.low <= true_value <= summary.high for summary in summaries]) < 0.997


def test_identical_scores_have_no_interval():
    assert scores.summarize_scores("a", [500.0] * 3) == Summary("a", 3, 0, 500.0)


def test_missing_values_are_blank_and_labels_are_escaped(tmp_path):
    summaries = [scores.summarize_scores("=1+1", [], failed_count=2), scores.summarize_scores(r"$\oops$", [-3.0])]
    assert summaries == [Summary("=1+1", 0, 2), Summary(r"$\oops$", 1, 0, -3.0)]
    assert scores.format_table(summaries).splitlines()[2].split() == [r"$\oops$", "1", "0", "-3", "-"]
    scores.write_csv(tmp_path / "table.csv", Summary._fields, summaries)
    _, *rows = csv.reader((tmp_path / "table.csv").read_text().splitlines())
    assert rows == [["'=1+1", "0", "2", "", "", ""], [r"$\oops$", "1", "0", "-3.0", "", ""]]
    scores.plot_intervals(summaries, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
