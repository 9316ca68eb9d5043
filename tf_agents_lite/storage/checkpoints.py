"""A run's checkpoints: `<step>.npz`, `best.npz`, and the replay segments that they share."""

import contextlib
import pathlib
from collections.abc import Callable
from typing import Any, Protocol

from tf_agents_lite.core.errors import DamagedFileError, UsageError, log_warning
from tf_agents_lite.core.files import PARTIAL_SUFFIX
from tf_agents_lite.core.spaces import Arrays
from tf_agents_lite.storage.archive import load_archive, save_archive
from tf_agents_lite.storage.format_1 import REPLAY_SEGMENTS, SEGMENT_COLUMNS

SEGMENT_BYTES = 64 * 2**20


class RowLog(Protocol):
    """An append-only replay buffer, whose rows have the ids `oldest` to `count - 1`."""

    count: int
    row_bytes: int

    @property
    def oldest(self) -> int: ...
    def clear(self, first_id: int, /) -> None: ...
    def get_rows(self, start: int, stop: int, /) -> Arrays: ...
    def append_rows(self, rows: Arrays, /) -> None: ...
    def skip_rows(self, count: int, /) -> None: ...


class Checkpoints:
    def __init__(self, directory: pathlib.Path) -> None:
        self.directory = directory
        self.best_path = directory / "best.npz"
        # The [start, stop] row ranges of the last checkpoint that was saved or restored.
        self._segments: list[list[int]] = []
        self._damaged_segments: set[tuple[int, ...]] = set()

    def list_steps(self) -> list[int]:
        return sorted(int(path.stem) for path in self.directory.glob("*.npz") if path.stem.isdecimal())

    def get_latest_step(self) -> int:
        """Returns 0 if there is no checkpoint."""
        return max(self.list_steps(), default=0)

    def get_segment_path(self, segment: list[int]) -> pathlib.Path:
        return self.directory / "replay" / f"{int(segment[0])}-{int(segment[1])}.npz"

    def read_newest[T](self, read: Callable[[pathlib.Path], T]) -> T:
        """Applies `read` to the newest checkpoint for which it raises no DamagedFileError."""
        if not (steps := self.list_steps()):
            raise UsageError(f"{self.directory} has no checkpoint yet. Train first.")
        for step in reversed(steps[1:]):
            try:
                return read(self.directory / f"{step}.npz")
            except DamagedFileError as error:
                log_warning(f"{error} Falling back to the checkpoint before step {step:,}.")
        try:
            return read(self.directory / f"{steps[0]}.npz")
        except DamagedFileError as error:
            raise DamagedFileError(f"{error} There is no older checkpoint; restore a backup.") from None

    def load_policy_snapshot(self, checkpoint: str | int = "latest") -> dict[str, Any]:
        """`checkpoint` is `latest`, `best` or a step."""
        if checkpoint == "latest":
            return self.read_newest(lambda path: load_archive(path, ["policy"]))["policy"]
        if not (path := self.directory / f"{checkpoint}.npz").is_file():
            names = [*map(str, self.list_steps()), *["best"] * self.best_path.exists()]
            raise UsageError(
                f"{self.directory} has no checkpoint {checkpoint!r}. It has: {', '.join(names) or 'none yet'}."
                + (" The best is kept only when the run evaluates (eval_every)." if checkpoint == "best" else "")
            )
        return load_archive(path, ["policy"])["policy"]

    def restore(self, replay: RowLog | None, validate: Callable[[dict[str, Any]], None]) -> dict[str, Any]:
        """Returns the newest checkpoint, and fills `replay` from it after `validate` has accepted it.

        An older checkpoint that is complete resumes exactly, so it takes precedence over one with a damaged segment.
        """
        checkpoint = self.read_newest(load_archive)
        validate(checkpoint)
        if replay is not None and (damaged := self._load_replay(checkpoint, replay)):
            for step in reversed(self.list_steps()):
                with contextlib.suppress(DamagedFileError):
                    older = load_archive(self.directory / f"{step}.npz")
                    if not damaged.keys() & map(tuple, older[REPLAY_SEGMENTS]):
                        log_warning(f"{' '.join(damaged.values())} Falling back to the checkpoint at step {step:,}.")
                        checkpoint, damaged = older, self._load_replay(older, replay)
                        break
            for (start, stop), message in damaged.items():
                log_warning(f"{message} The replay lacks its {stop - start:,} rows; the networks are intact.")
        self._segments = checkpoint[REPLAY_SEGMENTS]
        return checkpoint

    def save(self, step: int, parts: dict[str, Any], replay: RowLog | None, keep_count: int) -> None:
        segments = [] if replay is None else self._save_replay(replay)
        # A resume from this checkpoint discards later evaluations, and then needs the best policy until now.
        save_archive(self.directory / f"{step}.npz", parts | {REPLAY_SEGMENTS: segments, "best": self._read_best()})
        self._segments = segments
        self._delete_oldest(keep_count)

    def discard_after(self, step: int) -> None:
        """Renames the files from later steps, so that they are not mistaken for the run's."""
        for later_step in self.list_steps():
            if later_step > step:
                (self.directory / f"{later_step}.npz").replace(self.directory / f"{later_step}.damaged")
        if (best := self._read_best()) and best["policy"]["description"]["steps"] > step:
            self.discard_best()
            with contextlib.suppress(DamagedFileError):
                if best := load_archive(self.directory / f"{step}.npz", ["best"]).get("best"):
                    save_archive(self.best_path, best)

    def discard_best(self) -> None:
        if self.best_path.exists():
            self.best_path.replace(self.best_path.with_suffix(".discarded"))

    def save_if_best(self, score: float, get_snapshot: Callable[[], dict[str, Any]]) -> None:
        if not (best := self._read_best()) or score > best["score"]:
            save_archive(self.best_path, {"score": score, "policy": get_snapshot()})

    def _read_best(self) -> dict[str, Any] | None:
        with contextlib.suppress(DamagedFileError):  # It is missing before the first evaluation.
            return load_archive(self.best_path)
        return None

    def _load_replay(self, checkpoint: dict[str, Any], replay: RowLog) -> dict[tuple[int, ...], str]:
        """Returns the error message of each damaged segment."""
        segments, damaged = checkpoint[REPLAY_SEGMENTS], {}
        replay.clear(segments[0][0] if segments else 0)
        for segment in segments:
            try:
                replay.append_rows(load_archive(self.get_segment_path(segment))[SEGMENT_COLUMNS])
            except DamagedFileError as error:
                replay.skip_rows(segment[1] - segment[0])
                damaged[tuple(segment)] = str(error)
        self._damaged_segments = set(damaged)
        return damaged

    def _save_replay(self, replay: RowLog) -> list[list[int]]:
        """Writes the rows that are not on disk, and returns all segments."""
        (self.directory / "replay").mkdir(exist_ok=True)
        segments = [segment for segment in self._segments if segment[1] > replay.oldest]
        length = max(1, SEGMENT_BYTES // replay.row_bytes)
        starts = range(segments[-1][1] if segments else replay.oldest, replay.count, length)
        new_segments = [[start, min(start + length, replay.count)] for start in starts]
        for segment in segments:  # The directory was moved or partly deleted, but the rows are still in memory.
            if not (self.get_segment_path(segment).exists() or tuple(segment) in self._damaged_segments):
                segment[0] = max(segment[0], replay.oldest)
                save_archive(self.get_segment_path(segment), {SEGMENT_COLUMNS: replay.get_rows(*segment)})
        for segment in new_segments:
            save_archive(self.get_segment_path(segment), {SEGMENT_COLUMNS: replay.get_rows(*segment)})
        return segments + new_segments

    def _delete_oldest(self, keep_count: int) -> None:
        for step in self.list_steps()[:-keep_count]:
            (self.directory / f"{step}.npz").unlink()
        referenced = set()
        for step in self.list_steps():
            with contextlib.suppress(DamagedFileError):
                segments = load_archive(self.directory / f"{step}.npz", [REPLAY_SEGMENTS])[REPLAY_SEGMENTS]
                referenced |= set(map(self.get_segment_path, segments))
        for path in {*self.directory.glob("replay/*-*.npz*"), *self.directory.glob(f"*{PARTIAL_SUFFIX}")} - referenced:
            path.unlink()
