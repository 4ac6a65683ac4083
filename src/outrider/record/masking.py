"""Hides tokens and passwords in text that we store or quote."""

import re
from collections.abc import Sequence

_NAME = r"(?:token|secret|passw(?:or)?d|api[-_]?key|access[-_]?key|credentials?)"
_SECRETS = re.compile(
    rf"(?i)({_NAME}[\"']?\s?[=:]\s?[\"']?|--[\w-]{{0,40}}{_NAME} |bearer |://[^\s:/@]{{1,99}}:(?=[^\s/]{{1,200}}@))"
    r"[^\s\"'@&,]+"
)


def mask(text: str) -> str:
    return _SECRETS.sub(r"\1***", text)


def mask_arguments(arguments: Sequence[str]) -> list[str]:
    """Mask a command line, where a secret can be the argument after its flag."""
    flag = re.compile(rf"(?i)--?[\w-]*{_NAME}")
    return [
        "***" if flag.fullmatch(before) else mask(argument)
        for before, argument in zip(["", *arguments], arguments, strict=False)
    ]
