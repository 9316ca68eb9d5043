"""Displays training progress: a bar on a terminal or in a notebook, and plain lines anywhere else."""

import datetime
import html
import sys
import time

from tf_agents_lite.training.metrics import Row

# The metrics to display, with their labels.
_LABELS = {"episode_return": "return", "eval_return": "evaluation", "validation_loss": "validation loss"}


class Progress:
    """Draws nothing. A subclass implements `draw`, which is called at most once in `interval` seconds."""

    interval = 0.2

    def start(self, steps: int, total_steps: int) -> None:
        self._total = total_steps
        self._scores: dict[str, float] = {}
        self._drawn_at = time.monotonic()
        self._samples = [(self._drawn_at, steps)]

    def print_line(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def report(self, row: Row) -> None:
        self._scores |= {label: row[name] for name, label in _LABELS.items() if name in row}

    def update(self, steps: int, final: bool = False) -> None:
        now = time.monotonic()
        if now - self._drawn_at < self.interval and not final:
            return
        # The rate is that of the last half minute, so it soon excludes compilation and the warm-up.
        recent = [sample for sample in self._samples[:-1] if now - sample[0] < 30] + self._samples[-1:]
        self._drawn_at, self._samples = now, [*recent, (now, steps)]
        rate = (steps - recent[0][1]) / max(now - recent[0][0], 1e-9)
        parts = [f"step {steps:,}/{self._total:,}"]
        parts += [
            f"{label} {value:,.1f}" if abs(value) >= 10 else f"{label} {value:.3g}"
            for label, value in self._scores.items()
        ]
        parts.append(f"{rate:,.0f} steps/s")
        if rate and steps < self._total:
            parts.append(f"{datetime.timedelta(seconds=round((self._total - steps) / rate))} left")
        self.draw(min(steps / self._total, 1.0), "  ".join(parts))

    def draw(self, fraction: float, text: str) -> None:
        pass

    def close(self) -> None:
        pass


class SilentProgress(Progress):
    def print_line(self, text: str) -> None:
        pass


class LineProgress(Progress):
    interval = 5.0

    def draw(self, fraction: float, text: str) -> None:
        self.print_line(text)


class TerminalBar(Progress):
    """The text has a line of its own, and wraps: beside the bar, it would not fit 80 columns."""

    def start(self, steps: int, total_steps: int) -> None:
        from rich import console, live

        super().start(steps, total_steps)
        self._live = live.Live(
            console=console.Console(stderr=True), auto_refresh=False, redirect_stdout=sys.stdout.isatty()
        )
        self._live.start()
        self.draw(steps / total_steps, "starting")

    def draw(self, fraction: float, text: str) -> None:
        from rich import progress_bar, table
        from rich.text import Text

        grid = table.Table.grid(expand=True)
        grid.add_row(progress_bar.ProgressBar(1, fraction))
        grid.add_row(Text(text))
        self._live.update(grid, refresh=True)

    def close(self) -> None:
        self._live.stop()


class NotebookBar(Progress):
    """Plain HTML, which needs no widget extension and stays in the saved notebook."""

    interval = 0.5

    def print_line(self, text: str) -> None:
        print(text)  # A notebook highlights standard error.

    def start(self, steps: int, total_steps: int) -> None:
        from IPython import display

        super().start(steps, total_steps)
        self._handle = display.DisplayHandle()
        self._handle.display(self._format_content(steps / total_steps, "starting"), raw=True)

    def draw(self, fraction: float, text: str) -> None:
        self._handle.update(self._format_content(fraction, text), raw=True)

    @staticmethod
    def _format_content(fraction: float, text: str) -> dict[str, str]:
        bar = f'<progress value="{fraction:.4f}" style="width:16em"></progress>'
        return {"text/html": f'{bar} <code style="white-space:pre-wrap">{html.escape(text)}</code>', "text/plain": text}


def build_progress(progress: bool | Progress | None) -> Progress:
    """None shows a bar on a terminal or in a notebook. True also prints lines anywhere else."""
    if isinstance(progress, Progress):
        return progress
    if progress is False:
        return SilentProgress()
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        return NotebookBar()
    if sys.stderr.isatty():
        return TerminalBar()
    return LineProgress() if progress else Progress()
