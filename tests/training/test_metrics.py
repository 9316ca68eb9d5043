import contextlib
import csv

import tensorflow as tf

from tf_agents_lite.training.metrics import Averages, History, MetricFiles


def test_averages_are_per_name_and_reset_when_read():
    averages = Averages()
    averages.add({"a": 1, "b": 10})
    averages.add({"a": 4})
    assert (averages.pop_means(), averages.pop_means()) == ({"a": 2.5, "b": 10}, {})


def test_files_gain_columns_and_a_resume_leaves_no_duplicate(tmp_path):
    def write_rows(history, *rows):
        with contextlib.closing(MetricFiles(tmp_path, history)) as files:
            for row in rows:
                history.append(row)
                files.add(row)

    first = {"step": 1, "loss": 0.5}
    write_rows(History(), first, {"step": 2, "loss": 9.0})
    write_rows(History([first]), {"step": 2, "=sum(1)": 3.0}, {"step": 3, "loss": 0.25})
    with open(tmp_path / "metrics.csv", newline="") as file:
        assert list(csv.reader(file)) == [
            ["step", "loss", "'=sum(1)"],
            ["1", "0.5", ""],
            ["2", "", "3.0"],
            ["3", "0.25", ""],
        ]
    (path,) = (tmp_path / "tensorboard").iterdir()
    events = [tf.compat.v1.Event.FromString(record.numpy()) for record in tf.data.TFRecordDataset(str(path))]
    scalars = [(event.step, value.tag, value.simple_value) for event in events for value in event.summary.value]
    assert scalars == [(1, "loss", 0.5), (2, "=sum(1)", 3.0), (3, "loss", 0.25)]
