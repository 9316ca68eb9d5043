"""Removes values that may be secret from shared artifacts and from messages."""

import re
from collections.abc import Mapping
from typing import Any

ENV_KWARGS = "env_kwargs"
ENV_KWARGS_KEYS = "env_kwargs_keys"


def redact_description(description: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy that lists the names of `env_kwargs` under `env_kwargs_keys`, and has none of their values.

    Names that `description` already lists are kept, so a redacted description can be redacted again.
    """
    names = {*map(str, description.get(ENV_KWARGS) or ()), *(description.get(ENV_KWARGS_KEYS) or ())}
    return {key: value for key, value in description.items() if key != ENV_KWARGS} | {ENV_KWARGS_KEYS: sorted(names)}


def redact_url(url: object) -> str:
    """Returns `url` with `***` for its credentials and its query, even if it is malformed.

    An unescaped password can contain any character, so everything between the scheme and the last `@` is removed.
    """
    text = re.sub(r"\A(\s*[a-zA-Z][a-zA-Z0-9+.-]*:?//)?.*@", r"\1***@", str(url), flags=re.DOTALL)
    return re.sub(r"\?.+", "?***", text, flags=re.DOTALL)
