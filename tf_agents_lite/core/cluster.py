"""Connects to a Ray cluster that the user named, and never starts one. Only `connect_to_cluster` imports Ray."""

import os
import re
import signal
import socket
import threading
from typing import Any

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.imports import import_optional

_REMEDY = "docs/scaling.md shows how to start one."


def connect_to_cluster(address: str) -> Any:
    """Returns the `ray` module. The connection lasts until the process exits, and an existing one is reused."""
    # Ray would start a cluster for an empty address or `local`, and join any cluster for `auto`.
    match = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if not match or int(match[2]) > 65_535:
        raise UsageError(f"ray_address must be the HOST:PORT of a running Ray cluster, not {address!r:.80}. {_REMEDY}")
    host, port = match[1], int(match[2])
    if host in ("localhost", "::1") or host.startswith("127."):
        # Otherwise Ray swaps loopback for the address from which it would reach a public DNS server.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = import_optional("ray", "ray")
    if ray.is_initialized():
        current_address = ray.get_runtime_context().gcs_address
        if not current_address.endswith(f":{port}"):  # A host has many names, so only the port can be compared.
            raise UsageError(
                f"This process uses the Ray cluster at {current_address}. Name that one, or call ray.shutdown()."
            )
        return ray
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        socket.create_connection((host, port), timeout=10).close()  # Ray would retry for minutes.
        ray.init(address, logging_level="ERROR")
    except (OSError, RuntimeError, UnicodeError) as error:
        raise UsageError(f"Cannot join a Ray cluster at {address}: {error}. {_REMEDY}") from None
    finally:
        # Ray's handler exits immediately, without a checkpoint.
        if sigterm_handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)
    return ray
