import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_agents_lite.core.secrets import redact_description, redact_url


def test_redact_description_keeps_only_names_and_is_idempotent():
    description = {"env": "Maze-v0", "env_kwargs": {"size": 3, "login": {"password": "x"}}}
    redacted = redact_description(description)
    assert redacted == redact_description(redacted) == {"env": "Maze-v0", "env_kwargs_keys": ["login", "size"]}
    assert description["env_kwargs"]["size"] == 3
    assert redact_description({"env_kwargs": None}) == {"env_kwargs_keys": []}


@given(st.sampled_from(["http://", "GRPC://", "https:/", " http://", ""]), st.text("@/:?#% \nx", max_size=6))
def test_redact_url_removes_password_with_any_characters(prefix, separator):
    redacted = redact_url(f"{prefix}alice:left{separator}right@host:1/v1/models/a")
    assert redacted.endswith("***@host:1/v1/models/a")
    assert not any(text in redacted for text in ("alice", "left", "right"))


@pytest.mark.parametrize(
    ("url", "expected"), [("http://host/a?token=abc", "http://host/a?***"), ("grpc://host:1/a", "grpc://host:1/a")]
)
def test_redact_url_removes_query_and_keeps_path(url, expected):
    assert redact_url(url) == expected
