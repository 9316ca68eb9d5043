import sys
import types

from tf_agents_lite.training import progress


def test_lines_show_the_return_the_rate_and_the_remaining_time(monkeypatch, capsys):
    timestamps = iter([0, 1, 10, 11])
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=lambda: next(timestamps)))
    lines = progress.build_progress(True)
    lines.start(1000, 10_000)
    lines.update(1050)  # Too soon to draw.
    lines.report({"episode_return": -1234.56, "loss": 1.0})
    lines.update(2000)
    lines.update(10_000, final=True)
    assert capsys.readouterr().err.splitlines() == [
        "step 2,000/10,000  return -1,234.6  100 steps/s  0:01:20 left",
        "step 10,000/10,000  return -1,234.6  818 steps/s",
    ]


def test_by_default_only_a_terminal_gets_a_bar(monkeypatch, capsys):
    assert type(progress.build_progress(None)) is progress.Progress
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert type(progress.build_progress(False)) is progress.SilentProgress
    bar = progress.build_progress(None)
    assert isinstance(bar, progress.TerminalBar)
    bar.start(0, 10)
    bar.update(10, final=True)
    bar.close()
    assert "step 10/10" in capsys.readouterr().err
