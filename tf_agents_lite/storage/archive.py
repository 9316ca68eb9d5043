"""Nested JSON values and arrays in one .npz file, which is written atomically, checksummed and never pickled."""

import json
import pathlib
import zipfile
from collections.abc import Collection
from typing import Any

import numpy as np

from tf_agents_lite.core.errors import DamagedFileError, UsageError, check_format_version
from tf_agents_lite.core.files import open_atomic
from tf_agents_lite.storage import format_1


def save_archive(path: pathlib.Path, parts: dict[str, Any], version: int = format_1.VERSION) -> None:
    arrays: dict[str, Any] = {}

    def encode_array(value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            raise TypeError(f"A checkpoint stores JSON values and NumPy arrays, not {type(value).__name__}.")
        arrays[key := str(len(arrays))] = np.asarray(value)
        return {"__array__": key}

    encoded_parts = {name: json.dumps(part, default=encode_array) for name, part in parts.items()}
    index = json.dumps({"format_version": version, "parts": encoded_parts})
    with open_atomic(path) as file:
        np.savez(file, index=np.frombuffer(index.encode(), np.uint8), **arrays)


def load_archive(path: pathlib.Path, part_names: Collection[str] | None = None) -> dict[str, Any]:
    """Reads the parts in `part_names`, or all of them."""
    try:
        with open(path, "rb") as file:
            archive: Any = np.lib.npyio.NpzFile(file, allow_pickle=False)
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.zip.infolist()):
                raise ValueError("it is compressed, and checkpoints never are")
            index = json.loads(archive["index"].tobytes())
            check_format_version(index["format_version"], format_1.VERSION, path)

            def decode_array(value: dict[str, Any]) -> Any:
                return archive[value["__array__"]] if "__array__" in value else value

            return {
                name: json.loads(text, object_hook=decode_array)
                for name, text in index["parts"].items()
                if part_names is None or name in part_names
            }
    except UsageError, PermissionError:
        raise
    except Exception as error:  # zipfile and NumPy report a corrupted byte with many exception types.
        raise DamagedFileError(f"{path} is damaged ({type(error).__name__}: {error}).") from None
