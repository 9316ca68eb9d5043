"""Describes the settings, for `--help` and the reference page."""

from typing import Any

from tf_agents_lite.settings.base import Settings


def format_default(value: Any) -> str:
    """Formats a default in the syntax of a flag."""
    if isinstance(value, tuple):
        return f"[{','.join(map(format_default, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def describe_settings(settings_class: type[Settings]) -> list[tuple[str, str, str]]:
    """Returns each setting's name, default and description."""
    defaults = settings_class.get_default_values()
    return [
        (name, format_default(defaults[name]), field.description or "")
        for name, field in settings_class.model_fields.items()
    ]
