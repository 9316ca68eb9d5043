"""A Ray cluster on this machine that neither listens nor calls beyond loopback, for tests and measurements.

docs/scaling.md gives the reason for each setting.
"""

import contextlib
import os
import pathlib
import secrets
import signal
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest import mock

from tf_agents_lite.core.imports import import_optional

ENVIRONMENT_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
    "RAY_worker_niceness": "0",  # At Ray's default of 15, workers starve on a busy machine.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # One for the process, since Ray reads it once.
}
NODE_OPTIONS = {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}, "object_store_memory": 10**8}


@contextlib.contextmanager
def loopback_cluster(*cpu_counts: int) -> Iterator[Any]:
    """Yields a `ray.cluster_utils.Cluster` with one node for each number of CPUs. The first is the head."""
    with (
        # Not in a test's own directory, whose path is too long for Ray's sockets.
        tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as directory,
        mock.patch.dict(
            os.environ, ENVIRONMENT_VARIABLES, RAY_TMPDIR=directory
        ),  # For the nodes, and for whatever joins them.
    ):
        ray = import_optional("ray", "ray")
        if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            raise RuntimeError("Ray was imported before the loopback environment variables were set. Import it later.")
        cluster = import_optional("ray.cluster_utils", "ray").Cluster()
        sigterm_handler = signal.getsignal(signal.SIGTERM)  # Ray does not restore it.
        try:
            pathlib.Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
            with mock.patch.dict(os.environ, HOME=directory):
                cluster.add_node(num_cpus=cpu_counts[0], include_dashboard=False, no_monitor=True, **NODE_OPTIONS)
            for count in cpu_counts[1:]:
                cluster.add_node(num_cpus=count, **NODE_OPTIONS)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
            signal.signal(signal.SIGTERM, sigterm_handler)
