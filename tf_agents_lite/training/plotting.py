"""Learning curves, with a confidence interval over seeds. Needs no TensorFlow."""

import csv
import os
import pathlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_agents_lite.core.errors import UsageError, format_suggestion, log_warning
from tf_agents_lite.core.files import open_atomic, translate_write_errors
from tf_agents_lite.core.imports import import_optional

# The metrics to plot if none is named, in order of preference.
DEFAULT_METRICS = ("episode_return", "eval_return", "validation_loss", "loss")
FORMATS = ("png", "svg", "pdf")
_AXIS_LABELS = {"step": "steps", "seconds": "seconds of training"}
_MAX_POINTS = 500

type Curve = tuple[np.ndarray, np.ndarray]


class Band(NamedTuple):
    """The mean of several runs, and its 95% Student's t interval."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def plot_runs(
    groups: Mapping[str, Sequence[str | os.PathLike[str]]],
    output: str | os.PathLike[str],
    x: str = "step",
    metric: str | None = None,
) -> None:
    """Plots one learning curve for each group of runs.

    A group of several runs is drawn as their mean, over the range that all of them cover, with its pointwise 95%
    Student's t interval. With two or three runs that interval is wide.

    Example:
        >>> plot_runs({"SAC": ["runs/sac_0", "runs/sac_1"], "TD3": ["runs/td3_0"]}, "curves.png")

    Args:
        groups: For each label, run directories or their metrics.csv files. They should differ only in their seeds.
        output: The .png, .svg or .pdf file to write. An existing file is replaced.
        x: The column on the horizontal axis, `step` or `seconds`.
        metric: A column of metrics.csv, in any letter case; by default the return, or else a loss.

    Raises:
        UsageError: If a table is unreadable or has no value of `metric`, if the runs of a group do not overlap, or if
            `output` cannot be written.
    """
    output = pathlib.Path(output)
    if (file_format := output.suffix[1:].lower()) not in FORMATS:
        raise UsageError(f"output={output} should end in one of: {', '.join(f'.{name}' for name in FORMATS)}.")
    if not groups or not all(groups.values()):
        raise UsageError("There is no run to plot. Pass at least one run directory for each label.")
    tables = {run: read_metrics(pathlib.Path(run)) for runs in groups.values() for run in runs}
    metric = metric or _select_metric(list(tables.values()))
    figure = import_optional("matplotlib.figure", "plot").Figure(figsize=(8, 4.5), layout="constrained")
    axes, lines = figure.subplots(), {}
    for label, runs in groups.items():
        band = average_curves([extract_curve(tables[run], x, metric, run) for run in runs], label)
        line = _draw_curve(axes, band.x, band.mean)
        axes.fill_between(band.x, band.low, band.high, color=line.get_color(), alpha=0.2, linewidth=0)
        lines[f"{label} ({len(runs)} runs)" if len(runs) > 1 else label] = line
    if any(len(runs) > 1 for runs in groups.values()):
        axes.set_title("mean over runs, and its 95% Student's t interval", fontsize="medium")
    _label_axes(axes, x, metric, lines)
    with translate_write_errors(output):
        output.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic(output) as file:
        figure.savefig(file, format=file_format, dpi=150)


def plot_table(table: Any, metrics: Sequence[str], x: str, axes: Any = None) -> Any:
    """Plots columns of one run's DataFrame on `axes`, by default new ones from pyplot, and returns the axes."""
    metrics = metrics or [name for name in DEFAULT_METRICS[:2] if name in table] or [_select_metric([table])]
    curves = {metric: extract_curve(table, x, metric, "The history") for metric in metrics}
    if axes is None:
        _, axes = import_optional("matplotlib.pyplot", "plot").subplots(figsize=(7, 3.5), layout="constrained")
    lines = {metric: _draw_curve(axes, *curve) for metric, curve in curves.items()}
    _label_axes(axes, x, metrics[0] if len(metrics) == 1 else "", lines)
    return axes


def read_metrics(run: pathlib.Path) -> Any:
    """Returns metrics.csv as a DataFrame of text, indexed by line number. Its delimiter is detected."""
    pandas, path = import_optional("pandas", "plot"), run / "metrics.csv" if run.is_dir() else run
    remedy = "Its first line should name the columns, `step` among them, as training wrote it. Save it as CSV UTF-8."
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            # Without a header, pandas rejects a row with extra cells instead of shifting or dropping them.
            cells = pandas.read_csv(file, sep=None, engine="python", header=None, dtype=str, skip_blank_lines=False)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Pass the directory of a training run.") from None
    except (ValueError, csv.Error) as error:
        raise UsageError(f"Cannot read {path}: {error!s:.200}. {remedy}") from None
    cells = cells.dropna(axis=1, how="all").set_axis(cells.index + 1)
    # A leading apostrophe stops a spreadsheet from evaluating a name that starts like a formula.
    table = cells.iloc[1:].set_axis([str(name).strip().removeprefix("'") for name in cells.iloc[0]], axis=1)
    if not _find_column(table.columns, "step") or table.columns.has_duplicates:
        raise UsageError(f"{path} does not have the columns of a run's metrics. {remedy}")
    return table


def extract_curve(table: Any, x: str, metric: str, origin: object) -> Curve:
    """Returns the points of `table` that have a finite `metric`, sorted by `x`."""
    columns = []
    for name in x, metric:
        if not (column := _find_column(table.columns, name)):
            names = ", ".join(table.columns) or "none yet; train first"
            raise UsageError(
                f"{origin} has no metric {name!r}.{format_suggestion(name, table.columns)} It has: {names}."
            )
        columns.append([_parse_cell(cell, f"{origin}, line {line}: {column}") for line, cell in table[column].items()])
    points = np.array(columns).T
    points = points[np.isfinite(points).all(1)]
    if not len(points):
        raise UsageError(f"{origin} has no value of {metric} yet. Train for longer, or plot another metric.")
    points = points[points[:, 0].argsort(kind="stable")]
    return points[:, 0], points[:, 1]


def average_curves(curves: Sequence[Curve], label: str) -> Band:
    """Interpolates the curves over the range that all of them cover, since a mean over a changing set would jump."""
    from scipy import special  # Training imports this module, and does not need SciPy.

    if len(curves) == 1:
        x, values = curves[0]
        return Band(x, values, values, values)
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    if start > end:
        raise UsageError(f"The runs of {label} do not overlap: one ends before another starts. Plot them separately.")
    if end < 0.9 * max(x[-1] for x, _ in curves):
        log_warning(f"The curve of {label} stops at {end:,.0f}, where its shortest run ends.")
    grid = np.unique(np.concatenate([x[(start <= x) & (x <= end)] for x, _ in curves]))
    grid = grid if len(grid) <= _MAX_POINTS else np.linspace(start, end, _MAX_POINTS)
    values, run_count = np.array([np.interp(grid, *curve) for curve in curves]), len(curves)
    mean, margin = values.mean(0), special.stdtrit(run_count - 1, 0.975) * values.std(0, ddof=1) / run_count**0.5
    return Band(grid, mean, mean - margin, mean + margin)


def _draw_curve(axes: Any, x: np.ndarray, values: np.ndarray) -> Any:
    return axes.plot(x, values, marker="o" if len(x) < 20 else None, markersize=4)[0]


def _label_axes(axes: Any, x: str, metric: str, lines: dict[str, Any]) -> None:
    axes.set(xlabel=_AXIS_LABELS.get(x, x), ylabel=metric)
    axes.xaxis.set_major_formatter(
        import_optional("matplotlib.ticker", "plot").EngFormatter(sep="") if x == "step" else "{x:g}"
    )
    axes.grid(alpha=0.3)
    for text in axes.xaxis.label, axes.yaxis.label, *axes.legend(lines.values(), lines).get_texts():
        text.set_parse_math(False)  # A $ in a label is literal.


def _find_column(columns: Iterable[str], name: str) -> str | None:
    """Returns `name`, or else the only column that differs from it just in letter case and word separators."""
    matches = [column for column in columns if _normalize_name(column) == _normalize_name(name)]
    return name if name in matches else matches[0] if len(matches) == 1 else None


def _normalize_name(name: str) -> str:
    return "_".join(name.casefold().split())


def _select_metric(tables: Sequence[Any]) -> str:
    """Returns the first default metric that all tables have, or else the first, which is then reported as missing."""
    shared = (name for name in DEFAULT_METRICS if all(_find_column(table.columns, name) for table in tables))
    return next(shared, DEFAULT_METRICS[0])


def _parse_cell(cell: Any, location: str) -> float:
    try:
        return float(cell) if str(cell).strip() else np.nan
    except ValueError:
        raise UsageError(
            f"{location} is {cell!r:.40}. Write numbers as 1234.5, with a decimal point and no thousands separator."
        ) from None
