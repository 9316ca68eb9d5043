"""Selects `private_api` or `public_api`, so that a new TensorFlow release costs speed and not function."""

import importlib
import os
from types import ModuleType

import tensorflow as tf

from tf_agents_lite.core.errors import UsageError

API_VARIABLE = "TFAL_TENSORFLOW_API"
# Add a minor release once the test suite passes on it with TFAL_TENSORFLOW_API=private.
TESTED_RELEASES = ("2.22",)


def select_api_name(tensorflow_version: str) -> str:
    """Returns `private` or `public`: the environment variable's value or, by default, `private` on a tested release."""
    name = os.environ.get(API_VARIABLE) or "auto"
    if name not in ("auto", "private", "public"):
        raise UsageError(f"{API_VARIABLE} must be auto, private or public, not {name!r}.")
    if name != "auto":
        return name
    return "private" if ".".join(tensorflow_version.split(".")[:2]) in TESTED_RELEASES else "public"


def get_api() -> ModuleType:
    """Returns the selected module, and does not import the other. Call it when building or tracing, not per step."""
    return importlib.import_module(f"tf_agents_lite.backend.{select_api_name(tf.__version__)}_api")
