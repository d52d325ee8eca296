"""Runs the native program, and turns its messages, result and exit status into Python's."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

PROGRAM = str(Path(__file__).parent / "bin" / "draftsmith")
USER_ERROR_STATUS = 2

StrPath = str | os.PathLike[str]


class Result(dict[str, Any]):
    """A JSON object whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no {name!r}, only {', '.join(self)}")
        return self[name]

    def __dir__(self) -> list[str]:
        return list(self)


class Error(RuntimeError):
    """The program failed or was stopped. `result` holds what it printed all the same, if anything."""

    def __init__(self, message: str, status: int = 1, result: Result | None = None) -> None:
        super().__init__(message)
        self.status, self.result = status, result


class UserError(Error):
    """The input or the machine is at fault."""

    def __init__(self, message: str, cause: str = "", remedy: str = "", result: Result | None = None) -> None:
        super().__init__(message, USER_ERROR_STATUS, result)
        self.cause, self.remedy = cause, remedy


@dataclass(frozen=True)
class Progress:
    """One message of the program. `kind` is info, warning, progress or error."""

    kind: str
    text: str
    share: float | None = None
    seconds_left: float | None = None
    cause: str = ""
    remedy: str = ""


class _Printer:
    """Prints the messages, and rewrites one line for the progress, as terminals and notebooks both allow."""

    def __init__(self) -> None:
        self._width = 0

    def __call__(self, message: Progress) -> None:
        if message.kind == "error":
            return
        text = message.text
        if message.seconds_left is not None:
            text += f"  {timedelta(seconds=round(message.seconds_left))} left"
        is_progress = message.kind == "progress"
        print(text.ljust(self._width), end="\r" if is_progress else "\n", file=sys.stderr, flush=True)
        self._width = len(text) if is_progress else 0


def _words(keywords: Mapping[str, object]) -> Iterator[str]:
    for keyword, value in keywords.items():
        flag = "--" + keyword.replace("_", "-")
        if value is True:
            yield flag
        elif value is not None and value is not False:
            items = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
            yield from (f"{flag}={item}" for item in items)


def _message(line: str) -> Progress:
    """Libraries such as NCCL print lines of their own, which are not JSON."""
    with contextlib.suppress(ValueError, TypeError):
        return Progress(**json.loads(line))
    return Progress("info", line.rstrip("\n"))


def run(
    command: Sequence[str], keywords: Mapping[str, object], progress: Callable[[Progress], object] | None
) -> Result:
    """An exception while the program runs, Ctrl-C included, makes it save and stop, and is raised once it has."""
    notify = progress or _Printer()
    failure = None
    with (
        tempfile.TemporaryFile() as out,
        subprocess.Popen(
            [PROGRAM, *command, *_words(keywords), "--json"],
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=subprocess.PIPE,
            env=os.environ | {"DRAFTSMITH_LOG": "json"},
            errors="replace",
        ) as program,
    ):
        assert program.stderr is not None
        try:
            for message in map(_message, program.stderr):
                failure = message if message.kind == "error" else failure
                notify(message)
        except BaseException:
            program.send_signal(signal.SIGINT)
            try:
                for message in map(_message, program.stderr):
                    _Printer()(message)
            except KeyboardInterrupt:
                # The program takes a second SIGINT as the order to stop without saving.
                program.send_signal(signal.SIGINT)
            raise
        status = program.wait()
        out.seek(0)
        printed = out.read()
    result = json.loads(printed, object_hook=Result) if printed else None
    if status == 0 and isinstance(result, Result):
        return result
    failure = failure or Progress("error", f"draftsmith {command[0]} ended with status {status}")
    text = failure.text.removeprefix("error: ")
    if status == USER_ERROR_STATUS:
        raise UserError(text, failure.cause or text, failure.remedy, result)
    raise Error(text, status, result)
