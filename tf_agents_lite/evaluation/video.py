"""Records a policy's episodes as a video, for a notebook or a file."""

import base64
import contextlib
import dataclasses
import os
import pathlib
import tempfile
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.files import open_atomic, resolve_local_path, translate_write_errors
from tf_agents_lite.core.imports import import_optional
from tf_agents_lite.core.spaces import Arrays
from tf_agents_lite.core.validation import check_keywords
from tf_agents_lite.envs.base import BatchedEnv, StepResult
from tf_agents_lite.envs.factory import EnvFactory, EnvLike
from tf_agents_lite.envs.local import LocalBatchedEnv
from tf_agents_lite.evaluation.episodes import Evaluation, PolicyLike, build_env_factory, resolve_policy, run_episodes

_RENDER_KWARGS = {"render_mode": "rgb_array"}
_ATARI_STEPS_PER_SECOND = 15
# Smaller frames are enlarged by an integer factor.
_MIN_SIDE = 256


@dataclasses.dataclass(frozen=True)
class Video:
    """The result of `record_video`. A notebook displays it when it is a cell's last value.

    Attributes:
        mp4: The content of the MP4 file.
        evaluation: The returns and lengths of the recorded episodes.
    """

    mp4: bytes = dataclasses.field(repr=False)
    evaluation: Evaluation

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> pathlib.Path:
        """Writes the video atomically, and creates its parent directories.

        Args:
            path: A local path that ends in `.mp4`.
            force: Whether to replace an existing file.

        Returns:
            The resolved path.

        Raises:
            UsageError: If `path` has another suffix, exists without `force`, or cannot be written.
        """
        path = check_destination(path, force)
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(path) as file:
            file.write(self.mp4)
        return path

    def _repr_html_(self) -> str:
        source, result = base64.b64encode(self.mp4).decode(), self.evaluation
        caption = "; ".join(
            f"return {total:,.6g} in {length:,} steps"
            for total, length in zip(result.returns, result.lengths, strict=True)
        )
        return (
            f'<video src="data:video/mp4;base64,{source}" controls autoplay loop muted style="max-width:100%">'
            f"</video><p>{caption}</p>"
        )


def check_destination(path: str | os.PathLike[str], force: bool) -> pathlib.Path:
    path = resolve_local_path(path)
    if path.suffix.lower() != ".mp4":
        raise UsageError(f"{path} should end in .mp4.")
    if path.exists() and not force:
        raise UsageError(f"{path} exists. Choose another name, or replace it (--force, force=True).")
    return path


def record_video(
    policy: PolicyLike,
    env: EnvLike | None = None,
    episodes: int = 1,
    seed: int = 0,
    *,
    env_kwargs: dict[str, Any] | None = None,
    sample: bool = False,
    max_steps: int | None = None,
) -> Video:
    """Runs the episodes that `evaluate` would, and records a frame after each step.

    An Atari game is recorded as the policy observes it.

    Example:
        >>> tfal.record_video(agent.policy).save("episode.mp4")

    Args:
        policy: A policy, or a path or URL that `load_policy` accepts.
        env: An id, a factory or an instance. By default, the environment that the policy was trained on. An instance
            needs `render_mode="rgb_array"`, and a factory must set or accept that argument.
        episodes: The number of episodes.
        seed: The seed of the first episode.
        env_kwargs: For an id or factory, as in `evaluate`.
        sample: Whether to sample actions as in training, instead of taking the greedy action.
        max_steps: The maximum episode length. By default the environment's time limit, or else 10,000.

    Returns:
        The video, with the evaluation of its episodes.

    Raises:
        UsageError: If the `video` extra is missing, the environment renders no RGB arrays, or `evaluate` would raise.
    """
    import_optional("imageio_ffmpeg", "video")
    imageio, policy = import_optional("imageio.v2", "video"), resolve_policy(policy)
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
        batched_env = cleanup.enter_context(
            contextlib.closing(_open_for_rendering(build_env_factory(policy, env, env_kwargs)))
        )
        render_frame, fps = _build_renderer(batched_env)
        path = pathlib.Path(directory, "episodes.mp4")
        with imageio.get_writer(path, fps=fps, macro_block_size=2, ffmpeg_log_level="error") as writer:

            def write_frame(inputs: Arrays, outputs: Arrays, step_result: StepResult) -> None:
                writer.append_data(_enlarge_frame(render_frame(step_result)))

            result = run_episodes(policy, batched_env, episodes, seed, sample, max_steps, write_frame)
        return Video(path.read_bytes(), result)


def _get_first_env(batched_env: Any) -> Any:
    return batched_env.envs[0] if isinstance(batched_env, LocalBatchedEnv) else batched_env.env


def _open_for_rendering(source: EnvFactory) -> BatchedEnv:
    batched_env = source.open()
    if batched_env.env_metadata.preprocessing or _get_first_env(batched_env).render_mode == "rgb_array":
        return batched_env
    batched_env.close()
    render_error = UsageError(
        'The environment renders no frames. Create it with render_mode="rgb_array", or let its class or '
        "factory take that argument, and have render() return an RGB array."
    )
    if source.instance is not None:
        raise render_error
    try:
        if source.name:
            batched_env = EnvFactory(
                source.name, source.kwargs | _RENDER_KWARGS, False, step_masks=source.step_masks
            ).open()
        else:
            check_keywords(source.make, _RENDER_KWARGS, "the factory")
            batched_env = EnvFactory(source.make, _RENDER_KWARGS, step_masks=source.step_masks).open()
    except UsageError as error:
        raise render_error from error
    return batched_env


def _build_renderer(batched_env: BatchedEnv) -> tuple[Callable[[StepResult], Any], float]:
    """Returns a function that renders the first environment after a step, and the frame rate."""
    if batched_env.env_metadata.preprocessing:  # The native Atari environment cannot render. Its newest frame is last.
        return lambda step_result: step_result.inputs["observation"][0, -1], _ATARI_STEPS_PER_SECOND
    env = _get_first_env(batched_env)

    def render_frame(_: StepResult) -> Any:
        try:
            frames = env.render()
        except gym.error.DependencyNotInstalled as error:
            raise UsageError(f"Rendering needs another package: {error}") from None
        except NotImplementedError:
            return None
        return frames[0] if isinstance(env, gym.vector.VectorEnv) else frames

    return render_frame, env.metadata.get("render_fps") or 30


def _enlarge_frame(frame: Any) -> np.ndarray:
    frame = np.asarray(frame)
    if frame.dtype != np.uint8 or frame.shape[2:] not in ((), (1,), (3,), (4,)) or frame.ndim < 2 or not frame.size:
        raise UsageError(
            f"The environment's render() must return a uint8 array [height, width, 3], not {frame.dtype} {frame.shape}."
        )
    factor = -(-_MIN_SIDE // max(frame.shape[:2]))
    return frame.repeat(factor, 0).repeat(factor, 1)
