"""Metrics: averaged between reports, kept as a history, and written as CSV and for TensorBoard."""

import contextlib
import csv
import io
import math
import pathlib
import time
from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from tf_agents_lite.core.files import translate_write_errors, write_text_atomic
from tf_agents_lite.core.imports import import_optional
from tf_agents_lite.training import plotting

Row = dict[str, float]
_EVENT_FILE_SUFFIX = ".tfal"


class Averages:
    def __init__(self) -> None:
        self.totals: dict[str, list[float]] = {}  # The sum and the count of each metric.

    def add(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            total = self.totals.setdefault(name, [0.0, 0])
            total[0] += value
            total[1] += 1

    def pop_means(self) -> Row:
        """Returns the means since the previous call."""
        totals, self.totals = self.totals, {}
        return {name: total / count for name, (total, count) in totals.items()}


class History(list[Row]):
    """A list with one dict of metrics per report. A metric that had no value in a period is absent from its dict."""

    def to_dataframe(self) -> Any:
        """Converts the history to a table.

        Returns:
            A `pandas.DataFrame` with a row per report and a column per metric.

        Raises:
            UsageError: If the `plot` extra is not installed.
        """
        return import_optional("pandas", "plot").DataFrame(list(self))

    def plot(self, *metrics: str, x: str = "step", axes: Any = None) -> Any:
        """Plots learning curves.

        Args:
            *metrics: The names to plot; by default, the returns.
            x: `step` or `seconds`.
            axes: The Matplotlib axes to draw on; by default, those of a new figure.

        Returns:
            The axes.

        Raises:
            UsageError: If a metric does not exist, or the `plot` extra is not installed.
        """
        return plotting.plot_table(self.to_dataframe(), metrics, x, axes)

    def __repr__(self) -> str:
        return f"History({len(self)} reports{f', the last: {self[-1]}' if self else ''})"


class MetricFiles:
    """Rewrites both files from `history` first, so that those of a resumed run have no gap and no duplicate."""

    def __init__(self, directory: pathlib.Path, history: History) -> None:
        self._directory, self._history, self._csv_path = directory, history, directory / "metrics.csv"
        self._rewrite_csv()
        old_paths = list(directory.glob(f"tensorboard/events.out.tfevents.*{_EVENT_FILE_SUFFIX}"))
        with self._translate_errors():
            self._writer = EventFileWriter(str(directory / "tensorboard"), filename_suffix=_EVENT_FILE_SUFFIX)
            # This makes a running TensorBoard discard the steps that it read from the old files.
            self._writer.add_event(Event(wall_time=time.time(), step=0, session_log={"status": "START"}))
            for row in history:
                self._write_event(row)
            self._writer.flush()
        for path in old_paths:
            path.unlink()

    def add(self, row: Row) -> None:
        """`row` must already be in the history."""
        with self._translate_errors():
            if row.keys() <= self._columns.keys():
                with open(self._csv_path, "a", newline="", encoding="utf-8") as file:
                    csv.DictWriter(file, self._columns).writerow(row)
            else:
                self._rewrite_csv()
            self._write_event(row)
            self._writer.flush()

    def close(self) -> None:
        with contextlib.suppress(Exception):  # `add` has already raised any write error.
            self._writer.close()

    @contextlib.contextmanager
    def _translate_errors(self) -> Any:
        import tensorflow as tf

        with translate_write_errors(self._directory):
            try:
                yield
            except tf.errors.OpError as error:  # TensorBoard writes through TensorFlow's file API.
                raise OSError(error.message) from None

    def _rewrite_csv(self) -> None:
        self._columns = {"step": None} | dict.fromkeys(name for row in self._history for name in row)
        text = io.StringIO(newline="")
        writer = csv.DictWriter(text, self._columns)
        # A spreadsheet would evaluate a name that starts like a formula.
        writer.writerow({name: f"'{name}" if name.lstrip()[:1] in "=+-@" else name for name in self._columns})
        writer.writerows(self._history)
        write_text_atomic(self._csv_path, text.getvalue())

    def _write_event(self, row: Row) -> None:
        names = [name for name, value in row.items() if name != "step" and math.isfinite(value)]
        summary = {"value": [{"tag": name, "simple_value": row[name]} for name in names]}
        self._writer.add_event(Event(wall_time=time.time(), step=int(row["step"]), summary=summary))
