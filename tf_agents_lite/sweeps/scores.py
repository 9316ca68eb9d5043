"""Compares settings by the interquartile mean of their runs' scores (Agarwal et al., 2021)."""

import csv
import io
import pathlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_agents_lite.core.files import open_atomic, write_text_atomic
from tf_agents_lite.core.imports import import_optional


class Summary(NamedTuple):
    """One row of results.csv. `iqm` needs a finished run, and the interval needs two different scores."""

    setting: str
    runs: int
    failed: int
    iqm: float | None = None
    low: float | None = None
    high: float | None = None


def summarize_scores(setting: str, scores: Sequence[float], failed_count: int = 0) -> Summary:
    """Returns the mean without the lowest and the highest quarter (each rounded down), and its 95% interval.

    The interval is the wider of two Student's t intervals: Yuen's (1974) for a trimmed mean, which alone is too narrow
    when few scores remain after trimming, and that of the ordinary mean. Below four runs the two are equal.
    """
    from scipy import special  # Imported late, so that --help stays fast.

    values, run_count = np.sort(scores), len(scores)
    if len(set(scores)) < 2:
        return Summary(setting, run_count, failed_count, *scores[:1])
    trimmed = values[run_count // 4 : run_count - run_count // 4]
    winsorized = values.clip(trimmed[0], trimmed[-1])
    half_width = max(
        float(special.stdtrit(count - 1, 0.975) * np.sqrt(sample.var() * run_count / (count * (count - 1))))
        for sample, count in [(winsorized, len(trimmed)), (values, run_count)]
    )
    mean = float(trimmed.mean())
    return Summary(setting, run_count, failed_count, mean, mean - half_width, mean + half_width)


def format_table(summaries: Sequence[Summary]) -> str:
    rows = [("setting", "runs", "failed", "interquartile mean", "95% interval")]
    for summary in summaries:
        mean = "-" if summary.iqm is None else f"{summary.iqm:.6g}"
        interval = "-" if summary.low is None else f"{summary.low:.6g} to {summary.high:.6g}"
        rows.append((summary.setting, str(summary.runs), str(summary.failed), mean, interval))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]) for row in rows
    )


def write_csv(path: pathlib.Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    def escape_formula(cell: Any) -> Any:
        """A spreadsheet would evaluate text that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell

    text = io.StringIO(newline="")
    csv.writer(text).writerows([escape_formula(cell) for cell in row] for row in (columns, *rows))
    write_text_atomic(path, text.getvalue())


def plot_intervals(summaries: Sequence[Summary], output: pathlib.Path) -> None:
    labels = [summary.setting if len(summary.setting) <= 80 else f"{summary.setting[:77]}..." for summary in summaries]
    size = 6 + 0.08 * max(map(len, labels)), min(1.3 + 0.35 * len(summaries), 200)
    with import_optional("matplotlib", "plot").rc_context({"text.parse_math": False}):  # A label's $ is a dollar sign.
        figure = import_optional("matplotlib.figure", "plot").Figure(figsize=size, layout="constrained")
        axes = figure.subplots()
        for row, summary in enumerate(summaries):
            if summary.low is not None:
                axes.plot(
                    [summary.low, summary.high], [row, row], color="C0", alpha=0.4, linewidth=8, solid_capstyle="butt"
                )
            if summary.iqm is not None:
                axes.plot(summary.iqm, row, "o", color="C0")
        axes.set_yticks(range(len(labels)), labels)
        axes.set(xlabel="final return: interquartile mean and 95% interval", ylim=(len(labels) - 0.5, -0.5))
        axes.grid(axis="x", alpha=0.3)
        with open_atomic(output) as file:
            figure.savefig(file, format="png", dpi=150)
