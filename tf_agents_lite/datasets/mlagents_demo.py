"""Reads Unity ML-Agents `.demo` files: length-prefixed protobuf messages, with a record for each decision."""

import functools
import io
import math
import pathlib
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, proto
from google.protobuf.message import DecodeError
from gymnasium import spaces

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.imports import import_optional
from tf_agents_lite.datasets.demonstrations import MAX_CHOICES
from tf_agents_lite.datasets.episodes import Episode, Recording, check_memory_limit, infer_float_box, slice_arrays

BRAIN_OFFSET = 33
MAX_PIXELS = 2**24
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_REMEDY = "Copy or record the file again."
_UPGRADE_NOTE = "Earlier releases paired each observation of a .demo file with the previous step's action."

# The fields that are read, as name: (number, type). `[]` marks a repeated one.
_SCHEMA = {
    "Metadata": {"version": (1, "int32"), "record_count": (3, "int32")},
    "Brain": {"legacy_sizes": (3, "int32[]"), "legacy_continuous": (6, "bool"), "spec": (9, "ActionSpec")},
    "ActionSpec": {"continuous": (1, "int32"), "branches": (3, "int32[]")},
    "Record": {"agent": (1, "Agent"), "action": (2, "Action")},
    "Agent": {
        "reward": (7, "float"),
        "done": (8, "bool"),
        "truncated": (9, "bool"),
        "id": (10, "int32"),
        "forbidden": (11, "bool[]"),
        "sensors": (13, "Sensor[]"),
    },
    "Action": {"legacy": (1, "float[]"), "continuous": (6, "float[]"), "discrete": (7, "int32[]")},
    "Sensor": {
        "shape": (1, "int32[]"),
        "compression": (2, "int32"),
        "png": (3, "bytes"),
        "floats": (4, "Floats"),
        "channel_mapping": (5, "int32[]"),
    },
    "Floats": {"values": (1, "float[]")},
}


@functools.cache
def _build_message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="demo.proto", syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declared) in fields.items():
            type_name = declared.removesuffix("[]")
            label = "LABEL_OPTIONAL" if type_name == declared else "LABEL_REPEATED"
            reference = {"type_name": f".{type_name}"} if type_name in _SCHEMA else {}
            message.field.add(
                name=field_name,
                number=number,
                label=label,
                type=f"TYPE_{'MESSAGE' if reference else type_name.upper()}",
                **reference,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _SCHEMA}


class _DoneObservation(Enum):
    """What the observation of a done record is, which depends on the ML-Agents version."""

    FINAL = auto()  # From 1.0.
    REPEATED = auto()  # 0.14 and 0.15 repeat the previous observation.
    NEXT_FIRST = auto()  # Up to 0.13, the done record also starts the next episode.


def read_demo(path: pathlib.Path) -> Recording:
    """Step i has the observation and mask of record i, and the action, reward and done flag of record i + 1.

    The recorder writes a record before the decision on its observation, so the record holds the previous action. The
    exception is a file converted from the format before 0.12, whose last record has no action: there, step i has the
    action of record i.
    """
    brain, records = _read_messages(path)
    continuous_size, branches = _get_action_sizes(brain)
    agents = [record.agent for record in records]
    action_rows = [
        [*record.action.continuous, *record.action.discrete] or [*record.action.legacy] for record in records
    ]
    action_offset = int(bool(action_rows[-1]))
    done_indices = [index for index, agent in enumerate(agents[:-1]) if agent.done]
    if not action_offset:
        done_observation = _DoneObservation.NEXT_FIRST
    elif brain.HasField("spec") or not any(any(action_rows[index + 1]) for index in done_indices):
        done_observation = _DoneObservation.FINAL
    elif any(agents[index].id != agents[index + 1].id for index in done_indices):
        done_observation = _DoneObservation.REPEATED
    else:
        done_observation = _DoneObservation.NEXT_FIRST
    starts = [0, *(index + (done_observation is not _DoneObservation.NEXT_FIRST) for index in done_indices)]
    spans = [
        (start, stop) for start, stop in zip(starts, [*done_indices, len(records) - 1], strict=True) if start < stop
    ]
    may_repeat_actions = done_observation is _DoneObservation.FINAL and not brain.HasField("spec") and done_indices
    if may_repeat_actions and all(action_rows[index] == action_rows[index - 1] for index in done_indices):
        log_warning(
            f"{path}: each episode's last action repeats the previous one. Versions 1.0 to 1.3 of the Unity package "
            "record that instead of the action taken."
        )

    observations, observation_space = _decode_observations(agents)
    action_indices = {step: step + action_offset for start, stop in spans for step in range(start, stop)}
    actions, action_space = _decode_actions(action_rows, action_indices, continuous_size, branches)
    masks = _decode_masks(agents, sum(branches))
    rewards = np.array([agent.reward for agent in agents], np.float32)
    episodes = [
        Episode(
            slice_arrays(observations, slice(start, stop + 1)),
            slice_arrays(actions, slice(start, stop)),
            rewards[start + 1 : stop + 1],
            agents[stop].done and not agents[stop].truncated,
            None if masks is None else masks[start : stop + 1],
            agents[stop].done and done_observation is not _DoneObservation.FINAL,
        )
        for start, stop in spans
    ]
    return Recording(str(path), episodes, observation_space, action_space, upgrade_note=_UPGRADE_NOTE * action_offset)


def _read_messages(path: pathlib.Path) -> tuple[Any, list[Any]]:
    """Returns the brain parameters and the records."""
    check_memory_limit(path.stat().st_size)
    stream = io.BytesIO(path.read_bytes())  # Unlike a file, it allocates nothing for a corrupt length prefix.
    metadata = _parse_message(stream, "Metadata", "the header")
    if stream.tell() > BRAIN_OFFSET or metadata.version not in (0, 1):
        raise UsageError("this is not an ML-Agents demonstration of API version 0 or 1. Pass a file from its recorder.")
    if (record_count := metadata.record_count) < 2:
        raise UsageError(
            f"its header counts {record_count} records, and a step needs 2. The recording was empty or never "
            f"closed, or this is not an ML-Agents demonstration. {_REMEDY}"
        )
    stream.seek(BRAIN_OFFSET)
    brain = _parse_message(stream, "Brain", "the brain parameters")
    return brain, [
        _parse_message(stream, "Record", f"record {index} of {record_count:,}") for index in range(record_count)
    ]


def _parse_message(stream: io.BytesIO, type_name: str, location: str) -> Any:
    try:
        message = proto.parse_length_prefixed(_build_message_classes()[type_name], stream)
    except DecodeError, ValueError, OverflowError:
        message = None
    if message is None:
        raise UsageError(f"it is truncated or damaged at {location}, or is not an ML-Agents demonstration. {_REMEDY}")
    return message


def _get_action_sizes(brain: Any) -> tuple[int, list[int]]:
    size, branches = brain.spec.continuous, list(brain.spec.branches)
    if not size and not branches:
        legacy_sizes = list(brain.legacy_sizes)
        size, branches = (sum(legacy_sizes[:1]), []) if brain.legacy_continuous else (0, legacy_sizes)
    if size < 0 or min(branches, default=1) < 1 or not 0 < size + sum(branches) <= MAX_CHOICES:
        raise UsageError(f"it declares {size} continuous actions and the branches {branches!r:.80}. {_REMEDY}")
    return size, branches


def _decode_actions(
    action_rows: Sequence[list[float]], action_indices: dict[int, int], continuous_size: int, branches: list[int]
) -> tuple[Any, spaces.Space]:
    """Returns a row per record, from the record that `action_indices` maps it to, or zeros if it starts no step."""
    size = continuous_size + len(branches)
    for index in action_indices.values():
        if (count := len(action_rows[index])) != size:
            raise UsageError(f"record {index} has {count} action values, and the file declares {size}. {_REMEDY}")
    check_memory_limit(4 * len(action_rows) * size)
    actions = np.zeros((len(action_rows), size), np.float32)
    for step, index in action_indices.items():
        actions[step] = action_rows[index]
    continuous, discrete = np.split(actions, [continuous_size], 1)
    # ML-Agents' actions lie in [-1, 1] by convention, which a user's heuristic can exceed.
    finite = np.nan_to_num(continuous)
    box = spaces.Box(finite.min(0, initial=-1), finite.max(0, initial=1))
    if not branches:
        return continuous, box
    choices: spaces.Space = spaces.Discrete(branches[0]) if len(branches) == 1 else spaces.MultiDiscrete(branches)
    if not continuous_size:
        return discrete, choices
    return {"continuous": continuous, "discrete": discrete}, spaces.Dict(continuous=box, discrete=choices)


def _decode_masks(agents: Sequence[Any], size: int) -> np.ndarray | None:
    if not size or not any(any(agent.forbidden) for agent in agents):
        return None
    check_memory_limit(4 * len(agents) * size)
    masks = np.ones((len(agents), size), bool)
    for index, agent in enumerate(agents):
        if (count := len(agent.forbidden)) not in (0, size):
            raise UsageError(f"record {index} has a mask of {count} values for {size} actions. {_REMEDY}")
        if count:
            masks[index] = np.logical_not(agent.forbidden)
    return masks


def _decode_observations(agents: Sequence[Any]) -> tuple[Any, spaces.Space]:
    """One sensor is a Box, and several are a Tuple in the file's order. An empty sensor is omitted."""
    specs = [(tuple(sensor.shape), sensor.compression) for sensor in agents[0].sensors]
    for index, agent in enumerate(agents):
        if [(tuple(sensor.shape), sensor.compression) for sensor in agent.sensors] != specs:
            raise UsageError(f"record {index} has other sensors than the first record. {_REMEDY}")
    if any(not 0 < len(shape) <= 4 or min(shape) < 0 or compression not in (0, 1) for shape, compression in specs):
        raise UsageError(f"its sensors have an invalid (shape, compression): {specs!r:.200}. {_REMEDY}")
    check_memory_limit(len(agents) * sum(math.prod(shape) * (1 if is_png else 4) for shape, is_png in specs))
    columns, boxes = [], []
    for sensor_index, (shape, is_png) in enumerate(specs):
        if math.prod(shape):
            decode = _decode_image if is_png else _decode_floats
            rows = [decode(agent.sensors[sensor_index], shape, index) for index, agent in enumerate(agents)]
            columns.append(np.array(rows))
            boxes.append(spaces.Box(0, 255, shape, np.uint8) if is_png else infer_float_box(columns[-1]))
    if not columns:
        raise UsageError("its records hold no observations. Record with ML-Agents 0.12 or later, and with a sensor.")
    return (columns[0], boxes[0]) if len(columns) == 1 else (tuple(columns), spaces.Tuple(boxes))


def _decode_floats(sensor: Any, shape: tuple[int, ...], record_index: int) -> np.ndarray:
    values = sensor.floats.values
    if len(values) != math.prod(shape):
        raise UsageError(f"record {record_index} has {len(values)} values for a sensor of shape {shape}. {_REMEDY}")
    return np.array(values, np.float32).reshape(shape)


def _decode_image(sensor: Any, shape: tuple[int, ...], record_index: int) -> np.ndarray:
    """More than three channels are stored as concatenated RGB files, whose planes `channel_mapping` assigns."""
    # Unlike `Image.open`, the plugin's class does not warn of a large image before MAX_PIXELS can be checked.
    png_class = import_optional("PIL.PngImagePlugin", "demonstrations").PngImageFile
    try:
        images = [png_class(io.BytesIO(_PNG_SIGNATURE + part)) for part in sensor.png.split(_PNG_SIGNATURE)[1:]]
        sizes = {image.size[::-1] for image in images}
        if len(shape) != 3 or sizes not in ({shape[:2]}, {shape[1:]}):
            raise ValueError(f"the image sizes are {sorted(sizes)!r:.80}")
        if len(images) * math.prod(images[0].size) > MAX_PIXELS:
            raise ValueError(f"the images have over {MAX_PIXELS:,} pixels")
        planes = np.concatenate([np.asarray(image.convert("RGB")) for image in images], 2)
        channels_last = sizes == {shape[:2]}
        pixels = _map_channels(planes, shape[2 if channels_last else 0], list(sensor.channel_mapping))
    except Exception as error:  # Pillow raises many types for a damaged image.
        raise UsageError(
            f"record {record_index} has an invalid PNG for a sensor of shape {shape}: {error}. {_REMEDY}"
        ) from None
    return pixels if channels_last else pixels.transpose(2, 0, 1)


def _map_channels(planes: np.ndarray, channel_count: int, mapping: list[int]) -> np.ndarray:
    """Planes that map to one channel are averaged, which is how grayscale is stored. -1 drops a plane."""
    plane_count = planes.shape[2]
    identity = list(range(min(channel_count, plane_count))) + [-1] * (plane_count - channel_count)
    mapping = mapping or ([0] * plane_count if channel_count == 1 else identity)
    if len(mapping) != plane_count or channel_count > plane_count or set(mapping) - {-1} != set(range(channel_count)):
        raise ValueError(f"{plane_count} planes with the mapping {mapping!r:.80} do not make {channel_count} channels")
    if mapping == identity:
        return planes[..., :channel_count]
    means = [planes[..., np.equal(mapping, channel)].mean(2) for channel in range(channel_count)]
    return np.stack(means, 2).round().astype(np.uint8)
