"""Turns a command as the user typed it into one that this node can execute."""

import os
import shutil
import sys
from collections.abc import Mapping

from outrider.launch.job import PYTHON


def resolve(command: list[str], env: Mapping[str, str]) -> list[str]:
    """Fill in our Python, and let a script run that lacks `./`, its mode bit or a `#!` line."""
    program, *arguments = command
    if program == PYTHON:
        return [sys.executable, *arguments]
    found = shutil.which(program, path=env.get("PATH"))
    if not found and not os.path.isfile(program):
        return command
    interpreter = interpreter_of(found or program)
    if interpreter is None or (found and starts_with(found, b"#!")):
        return command if found else [os.path.abspath(program), *arguments]
    return [*interpreter, found or program, *arguments]


def interpreter_of(path: str) -> list[str] | None:
    """The command that runs a script, or None for a binary or an unreadable file."""
    head = _head(path)
    if head is None or b"\0" in head:
        return None
    first = os.fsdecode(head.removeprefix(b"\xef\xbb\xbf").partition(b"\n")[0])
    if first.startswith("#!") and first[2:].strip():
        return first[2:].strip().split(None, 1)
    if path.endswith(".py"):
        return [sys.executable]
    return ["csh" if path.endswith(".csh") else "bash" if shutil.which("bash") else "sh"]


def starts_with(path: str, magic: bytes) -> bool:
    return (_head(path) or b"").startswith(magic)


def _head(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read(256)
    except OSError:
        return None


def is_python(program: str) -> bool:
    return program == sys.executable or os.path.basename(program).startswith("python")


def python_target(argv: list[str]) -> list[str] | None:
    """A plain Python command from its script, or its `-m`, on. None for any other command."""
    rest = argv[2:] if argv[1:2] == ["-u"] else argv[1:]
    if is_python(argv[0]) and rest and (rest[0] == "-m" or not rest[0].startswith("-")):
        return rest
    return None
