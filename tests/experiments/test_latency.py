import pytest

from experiments.benchmarks import latency


def test_table_relates_latency_throughput_and_peer_latency(monkeypatch, run_binary):
    name = "recurrent 64x64 + LSTM 128"
    monkeypatch.setattr(latency, "NETWORKS", {name: latency.NETWORKS[name]})
    monkeypatch.setattr(latency, "time_calls", lambda call, _: call() and [2e-5, 3e-5])
    monkeypatch.setattr(latency, "measure_peer_medians", lambda *_: {(name, 1): 8e-5})
    assert run_binary(latency, "--peers_python=python").stdout.splitlines()[2:] == [
        f"| {name} | 1 | 20 | 30 | 50,000 | 80 | 0.25 |",
        f"| {name} | 256 | 20 | 30 | 12,800,000 | | |",
    ]


def test_missing_peer_python_raises_usage_error(tmp_path):
    with pytest.raises(latency.UsageError, match="could not time Stable-Baselines3"):
        latency.measure_peer_medians(str(tmp_path / "python"), 0)
