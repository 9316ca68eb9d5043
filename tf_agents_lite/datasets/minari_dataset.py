"""Reads and writes local Minari datasets through Minari's storage classes."""

import contextlib
import math
import os
import pathlib
import re
import shutil
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from tf_agents_lite.core.errors import UsageError, check_format_version, log_warning
from tf_agents_lite.core.files import PARTIAL_SUFFIX
from tf_agents_lite.core.imports import import_optional
from tf_agents_lite.core.secrets import redact_description
from tf_agents_lite.core.spaces import MASK, SpaceSpec
from tf_agents_lite.datasets.episodes import Episode, Recording, check_memory_limit, filter_description, list_arrays

FORMAT_VERSION = 1
METADATA_KEY = "tf_agents_lite"
DATA_DIRECTORY = "data"
_DATA_FILE = "main_data.hdf5"
_METADATA_FILE = "metadata.json"
_EXTRA = "demonstrations"


def find_data_directory(path: pathlib.Path) -> pathlib.Path | None:
    """`path` is a dataset, its `data` directory, or a file in that directory."""
    candidates = [path.parent] if path.name in (_DATA_FILE, _METADATA_FILE) else [path / DATA_DIRECTORY, path]
    return next((directory for directory in candidates if (directory / _METADATA_FILE).is_file()), None)


def read_metadata(data_directory: pathlib.Path) -> dict[str, Any]:
    return import_optional("minari.dataset.minari_storage", _EXTRA).MinariStorage.read_raw_metadata(data_directory)


def read_dataset(data_directory: pathlib.Path, origin: str) -> Recording:
    try:
        return _read_dataset(data_directory, origin)
    except UsageError:
        raise
    except ImportError as error:  # Minari's message names the package that the Arrow formats need.
        raise UsageError(str(error)) from None
    except Exception as error:  # JSON, HDF5 and Minari raise many types for a damaged file.
        raise UsageError(
            f"it is truncated, damaged or not a Minari dataset ({type(error).__name__}: {error!s:.200}). "
            "Copy or record it again."
        ) from None


def _read_dataset(data_directory: pathlib.Path, origin: str) -> Recording:
    metadata = read_metadata(data_directory)
    description = metadata.get(METADATA_KEY, {"format_version": FORMAT_VERSION})
    check_format_version(description.get("format_version"), FORMAT_VERSION, "it")
    # Minari's loader would get missing spaces by making the environment in env_spec, which imports code.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise UsageError(
            "its metadata.json has no spaces, and a file is never allowed to make an environment. If you trust it, "
            "open it with minari.load_dataset, and pass its episodes as arrays."
        )
    deserialize_space = import_optional("minari.serialization", _EXTRA).deserialize_space
    stored_space, action_space = (deserialize_space(metadata[name]) for name in ("observation_space", "action_space"))
    check_memory_limit(metadata["total_steps"] * _count_row_bytes(stored_space))
    if metadata["data_format"] == "hdf5":
        check_memory_limit(_count_declared_bytes(data_directory / _DATA_FILE))
    storage_class = import_optional("minari.dataset._storages", _EXTRA).get_minari_storage(metadata["data_format"])

    def read_episodes(jpeg_encoding: bool) -> list[Episode]:
        storage = storage_class(data_directory, stored_space, action_space, jpeg_encoding=jpeg_encoding)
        return [
            Episode(
                _drop_text(stored_space, stored["observations"]),
                stored["actions"],
                np.asarray(stored["rewards"], float),
                bool(np.any(stored["terminations"][-1:])),
                (stored["infos"] or {}).get(MASK),
            )
            for stored in storage.get_episodes(range(metadata["total_episodes"]))
        ]

    try:
        episodes = read_episodes(metadata.get("jpeg_encoding", True))
    except import_optional("PIL", _EXTRA).UnidentifiedImageError:
        # Minari 0.5.2 stores raw images and 0.5.3 stores JPEG, and neither writes `jpeg_encoding`.
        episodes = read_episodes(metadata.get("jpeg_encoding", False))
    if (observation_space := _drop_text(stored_space, stored_space)) != stored_space:
        log_warning(f"{origin}: ignoring the Text observations, which a policy cannot take. Kept {observation_space}.")
    return Recording(origin, episodes, observation_space, action_space, description=filter_description(description))


def _drop_text(space: spaces.Space, value: Any) -> Any:
    """Removes the Text entries of `space` from `value`, which is a batch of observations or `space` itself."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return value
    entries = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    parts = {key: _drop_text(part, value[key]) for key, part in entries if not isinstance(part, spaces.Text)}
    return type(value)(parts if isinstance(space, spaces.Dict) else parts.values())


def _count_row_bytes(space: Any) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_count_row_bytes, space.values() if isinstance(space, spaces.Dict) else space))
    return math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize


def _count_declared_bytes(path: pathlib.Path) -> int:
    """A small HDF5 file can declare an array of any size, which reading would allocate."""
    byte_counts: list[int] = []
    with import_optional("h5py", _EXTRA).File(path, "r") as file:
        file.visititems(lambda _, item: byte_counts.append(getattr(item, "nbytes", 0)))
    return sum(byte_counts)


class DatasetWriter:
    """Appends episodes to a new dataset, which is readable after each of them, and after a failed write.

    Args:
        data_directory: The dataset's `data` directory, which exists and is empty.
        space_spec: The observation and action spaces.
        description: The env, env_kwargs, wrappers and preprocessing. The values of env_kwargs are not stored.
        env_spec: For Minari's `recover_environment`. It is not stored if it holds arguments of the user's.
    """

    def __init__(
        self,
        data_directory: pathlib.Path,
        space_spec: SpaceSpec,
        description: Mapping[str, Any],
        env_spec: EnvSpec | None,
    ) -> None:
        self.returns: list[float] = []
        self._data_directory = data_directory
        self._description = {"format_version": FORMAT_VERSION, **redact_description(description)}
        self._buffer_class = import_optional("minari.data_collector", _EXTRA).EpisodeBuffer
        self._storage = import_optional("minari.dataset.minari_storage", _EXTRA).MinariStorage.new(
            data_directory,
            space_spec.observation_space,
            space_spec.action_space,
            jpeg_encoding=False,  # Minari's default is lossy.
        )
        name = re.sub(r"[^-\w]", "_", data_directory.parent.name, flags=re.ASCII)
        metadata = {
            "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
            "minari_version": import_optional("minari", _EXTRA).__version__,
            METADATA_KEY: self._description,
        }
        if env_spec and not description["env_kwargs"] and _has_only_registered_arguments(env_spec):
            with contextlib.suppress(TypeError, ValueError):  # A spec that holds a function has no JSON form.
                metadata["env_spec"] = env_spec.to_json()
        self._storage.update_metadata(metadata)
        self._storage.update_episodes([])  # Writes the HDF5 header.

    def add_episode(self, episode: Episode, seed: int) -> None:
        assert episode.rewards is not None
        is_last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
        columns = {
            "observations": episode.observations,
            "actions": episode.actions,
            "rewards": episode.rewards,
            "terminations": is_last & episode.terminated,
            "truncations": is_last & (not episode.terminated),
            "infos": {} if episode.masks is None else {MASK: episode.masks.astype(np.int8)},
        }
        returns = [*self.returns, float(episode.rewards.sum())]
        # An upper bound on HDF5's partly filled chunks and on each array's index.
        byte_count = sum(max(2, array.ndim - 2) * array.nbytes + 6144 for array in list_arrays(columns))
        with self._protect_files(byte_count):
            self._storage.update_episodes([self._buffer_class(seed=seed, **columns)])
            mean_return = sum(returns) / len(returns)
            self._storage.update_metadata({METADATA_KEY: self._description | {"mean_return": mean_return}})
        self.returns = returns

    @contextlib.contextmanager
    def _protect_files(self, byte_count: int) -> Iterator[None]:
        """Minari modifies both files in place, so a full disk during the write would corrupt every episode."""
        metadata_path = self._data_directory / _METADATA_FILE
        backup_path = metadata_path.with_suffix(PARTIAL_SUFFIX)
        data_path = self._data_directory / _DATA_FILE
        file_size = data_path.stat().st_size
        with contextlib.ExitStack() as rollback:
            rollback.callback(backup_path.unlink, missing_ok=True)
            rollback.callback(os.truncate, data_path, file_size)
            shutil.copyfile(metadata_path, backup_path)
            # HDF5 overwrites this padding, and truncates what is left. Its index of episodes grows with the file.
            with open(data_path, "ab") as file:
                file.write(bytes(byte_count + min(16_384 + file_size // 50, 2**18)))
            rollback.pop_all()
        try:
            yield
        except BaseException:
            os.replace(backup_path, metadata_path)
            raise
        backup_path.unlink()


def _has_only_registered_arguments(env_spec: EnvSpec) -> bool:
    """Other arguments may be secret, and without them `recover_environment` would make a different environment."""
    registered_kwargs = gym.registry[env_spec.id].kwargs if env_spec.id in gym.registry else {}
    has_wrapper_kwargs = any(wrapper.kwargs for wrapper in env_spec.additional_wrappers)
    return repr(env_spec.kwargs) == repr(registered_kwargs) and not has_wrapper_kwargs
