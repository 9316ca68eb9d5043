"""Runs an absl binary so that a UsageError is one message and an exit status, with no traceback."""

import json
import logging
import os
import select
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from absl import flags

from tf_agents_lite.backend.process_startup import load_tensorflow as load_tensorflow
from tf_agents_lite.core.errors import UsageError, format_suggestion
from tf_agents_lite.core.secrets import redact_url
from tf_agents_lite.core.validation import validate_integer
from tf_agents_lite.settings.base import parse_number

FLAGS = flags.FLAGS
_SETTING_PREFIX = "--config."


class _CountParser(flags.ArgumentParser):
    def __init__(self, name: str, minimum: int) -> None:
        self._name, self._minimum = name, minimum

    def parse(self, argument: Any) -> int:
        return validate_integer(self._name, parse_number(argument), self._minimum)


class _JsonParser(flags.ArgumentParser):
    def __init__(self, name: str) -> None:
        self._name = name

    def parse(self, argument: Any) -> dict[str, Any]:
        try:
            value = json.loads(argument)
        except ValueError, RecursionError:
            value = None
        if not isinstance(value, dict):
            raise UsageError(f"""--{self._name} must be a JSON object in single quotes, such as '{{"g": 9.81}}'.""")
        return value


def define_count(name: str, default: int | None, help_text: str, minimum: int = 1) -> None:
    """Defines an integer flag that also accepts 1e6 and 1_000_000."""
    flags.DEFINE(_CountParser(name, minimum), name, default, help_text, serializer=flags.ArgumentSerializer())


def define_json(name: str, help_text: str) -> None:
    flags.DEFINE(_JsonParser(name), name, None, help_text, serializer=flags.ArgumentSerializer())


def get_required_flag(name: str) -> Any:
    if FLAGS[name].value in (None, ""):
        raise UsageError(f"--{name} is required: {FLAGS[name].help}")
    return FLAGS[name].value


def run_binary(
    main: Callable[..., None],
    usage: str | None,
    define_flags: Callable[[], None],
    format_settings_help: Callable[[], str] | None = None,
) -> NoReturn:
    """Parses the flags and calls `main`.

    Args:
        main: Takes no argument, or with `format_settings_help` the `--config.NAME=VALUE` flags as a dict.
        usage: The first part of `--help`.
        define_flags: Defines the binary's absl flags.
        format_settings_help: Returns the last part of `--help`, for a binary that takes settings.
    """
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # `bazel run` starts in a temporary directory.
    inherited_names = set(FLAGS)
    define_flags()
    flag_names = [name for name in FLAGS if name not in inherited_names]
    logger = logging.getLogger("tf_agents_lite")
    logger.addHandler(logging.StreamHandler())
    logger.propagate = False
    is_help_requested = False
    try:
        is_help_requested, settings = _parse_arguments(
            sys.argv, flag_names, takes_settings=format_settings_help is not None
        )
        if is_help_requested:
            print(usage, "flags (--flagfile=FILE reads them from a file):", sep="\n")
            for name in flag_names:
                default = FLAGS[name].default
                print(f"  --{name}{'' if default in (None, []) else f'={default}'}\n      {FLAGS[name].help}")
            print(format_settings_help() if format_settings_help else "", end="")
        else:
            main(*([settings] if format_settings_help else []))
        print(end="", flush=True)  # A closed pipe raises here rather than during shutdown.
    except UsageError as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))
    except BrokenPipeError:
        if not (closed_descriptors := _find_closed_outputs()):
            raise  # It came from another pipe, such as a simulator's.
        for descriptor in closed_descriptors:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        sys.exit(1 if is_help_requested else "error: Stopped at a broken pipe: stdout was closed by its reader.")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


def _find_closed_outputs() -> list[int]:
    """Returns those of the stdout and stderr descriptors that are pipes without a reader."""
    if not hasattr(select, "poll"):  # Windows.
        return []
    poller = select.poll()
    for descriptor in 1, 2:
        poller.register(descriptor, select.POLLOUT)
    return [descriptor for descriptor, events in poller.poll(0) if events & (select.POLLERR | select.POLLHUP)]


def _parse_arguments(argv: Sequence[str], flag_names: list[str], takes_settings: bool) -> tuple[bool, dict[str, str]]:
    settings, flag_arguments, is_help_requested = {}, [], False
    try:
        lines = [line.lstrip("\ufeff") for line in FLAGS.read_flags_from_files(list(argv[1:]))]
        arguments = iter(line for line in lines if line and not line.startswith("#"))
        for argument in arguments:
            if argument in ("-h", "-help", "--help", "--helpshort", "--helpfull"):
                is_help_requested = True
            elif takes_settings and argument.startswith(_SETTING_PREFIX):
                name, separator, value = argument.removeprefix(_SETTING_PREFIX).partition("=")
                if not separator and (value := next(arguments, "--")).startswith("--"):
                    raise UsageError(f"{argument} needs a value, as in {argument}=true.")
                settings[name.replace("-", "_")] = value
            else:
                flag_arguments.append(argument)
        if positional := FLAGS([argv[0], *flag_arguments])[1:]:
            argument = redact_url(positional[0])
            raise UsageError(f"Unexpected argument {argument!r}. Flags are written --name=value; see --help.")
    except flags.UnrecognizedFlagError as error:
        hint = format_suggestion(error.flagname, flag_names)
        if not hint and takes_settings:
            hint = f" A setting is written --config.{error.flagname}=VALUE."
        raise UsageError(f"There is no flag --{error.flagname}.{hint} See --help.") from None
    except (flags.Error, UnicodeDecodeError) as error:
        # absl prefixes a parser's message with the raw value, which can hold credentials.
        raise UsageError(f"{error.__context__ if isinstance(error.__context__, UsageError) else error}") from None
    return is_help_requested, settings
