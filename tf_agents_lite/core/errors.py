"""The library's exception types and its logger."""

import difflib
import logging
from collections.abc import Iterable
from typing import Any

# Python prints a warning even if logging is not configured.
log_warning = logging.getLogger("tf_agents_lite").warning


class UsageError(ValueError):
    """An invalid argument, setting, file or environment. The message names the cause and the remedy."""


class DamagedFileError(UsageError):
    """A stored file is truncated, corrupted or missing."""


def check_format_version(version: Any, supported_version: int, origin: object) -> None:
    if not isinstance(version, int) or version < 1:
        raise DamagedFileError(f"{origin} is damaged, or was not written by tf_agents_lite: it has no format version.")
    if version > supported_version:
        raise UsageError(
            f"{origin} has format version {version}, and this release reads up to version {supported_version}. "
            "Upgrade tf_agents_lite to open it."
        )


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Returns " Did you mean ...?", or an empty string if no choice is similar to `name`."""
    matches = difflib.get_close_matches(str(name).lower(), list(choices), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
