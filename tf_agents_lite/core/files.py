"""Local paths, atomic writes and directory locks."""

import contextlib
import os
import pathlib
from collections.abc import Iterator
from typing import IO

import filelock

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.secrets import redact_url

PARTIAL_SUFFIX = ".partial"
LOCK_FILE = ".lock"

type PathLike = str | os.PathLike[str]


def resolve_local_path(path: PathLike) -> pathlib.Path:
    if not isinstance(path, str | os.PathLike) or not str(path).strip() or "://" in str(path):
        raise UsageError(f"Expected the path of a local directory or file, not {redact_url(repr(path)):.80}.")
    return pathlib.Path(path).expanduser().resolve()


@contextlib.contextmanager
def translate_write_errors(path: pathlib.Path) -> Iterator[None]:
    """Converts an OSError, such as a full disk or a missing permission, to a UsageError."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror or error}. Existing files are intact; "
            "free disk space or choose another directory, and run again."
        ) from None


@contextlib.contextmanager
def open_atomic(path: pathlib.Path) -> Iterator[IO[bytes]]:
    """Opens a temporary file for writing, and renames it to `path` if the block succeeds."""
    partial_path = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with translate_write_errors(path):
            with open(partial_path, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial_path, path)
    finally:
        partial_path.unlink(missing_ok=True)


def write_text_atomic(path: pathlib.Path, text: str) -> None:
    with open_atomic(path) as file:
        file.write(text.encode())


@contextlib.contextmanager
def lock_directory(directory: pathlib.Path, error_message: str) -> Iterator[None]:
    """Creates and locks `directory`. Raises a UsageError with `error_message` if another process holds the lock."""
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(directory / LOCK_FILE)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(error_message) from None
    try:
        yield
    finally:
        lock.release()
