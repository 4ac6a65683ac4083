"""Reads `job.toml`: the roles of a training job, or the stages of a server."""

import difflib
import re
import shlex
import tomllib
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from outrider.errors import OutriderError
from outrider.launch.job import SERVING_ROLES, TRAINING_ROLES, Readiness, Role, command_for

MAX_BYTES = 1 << 20
_WANTED = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


class _Table:
    """A part of the file, whose complaints name the key at fault."""

    def __init__(
        self, file: str, prefix: str, values: dict[str, Any], keys: list[str] | None
    ) -> None:
        self._file, self._prefix, self.values = file, prefix, values
        for key in values:
            if keys is not None and key not in keys:
                raise self.error(key, "is not a known key", _suggest(key, keys))

    def error(self, key: str, problem: str, remedy: str) -> OutriderError:
        return OutriderError(f"{self._file}: `{self._prefix}{key}` {problem}", remedy)

    def get(self, key: str, *types: type, default: Any = None) -> Any:
        value = self.values.get(key, default)
        if key in self.values and type(value) not in types:
            wanted = " or ".join(_WANTED[kind] for kind in types)
            raise self.error(key, f"cannot be {value!r}", f"Make it {wanted}.")
        return value

    def positive(self, key: str, *types: type, default: Any) -> Any:
        value = self.get(key, *types, default=default)
        if not value > 0:
            raise self.error(key, f"is {value}", "Make it more than 0.")
        return value

    def words(self, key: str) -> list[str]:
        value = self.get(key, list, str, int, default=[])
        return [self._word(key, item) for item in (value if isinstance(value, list) else [value])]

    def table(self, key: str, keys: list[str] | None = None) -> "_Table":
        return _Table(self._file, f"{self._prefix}{key}.", self.get(key, dict, default={}), keys)

    def env(self) -> dict[str, str]:
        table = self.table("env")
        for name in table.values:
            if not re.fullmatch(r"[A-Za-z_]\w*", name):
                raise table.error(name, "is no variable name", "Use letters, digits and _.")
        return {name: table._word(name, value) for name, value in table.values.items()}

    def command(self, inherited: list[str]) -> list[str]:
        try:
            text = self.get("command", str, list)
            words = shlex.split(text) if isinstance(text, str) else self.words("command")
        except ValueError as error:
            raise self.error(
                "command", f"cannot be split ({error})", "Write it as a list."
            ) from None
        if isinstance(text, str) and {"&&", "||", "|", ">", ";"} & set(words):
            raise self.error("command", "uses shell syntax", 'Write ["sh", "-c", "..."].')
        return command_for([self._word("command", word) for word in words]) if words else inherited

    def _word(self, key: str, value: object) -> str:
        if type(value) not in (str, int, float) or "\0" in str(value):
            raise self.error(key, f"cannot hold {value!r}", "Use text in quotes.")
        return str(value)


def read_roles(file: str) -> list[Role]:
    top = _Table(file, "", _load(file), ["command", "env", "roles", "stages"])
    if ("roles" in top.values) == ("stages" in top.values):
        raise OutriderError(
            f"{file} needs either roles or stages",
            "Write tables like [roles.worker], or like [stages.NAME], but not both.",
        )
    staged = "stages" in top.values
    part = "stages" if staged else "roles"
    tables = top.table(part, None if staged else [*TRAINING_ROLES, *SERVING_ROLES])
    own = ["replicas", "devices", "after", "ready", "service"] if staged else ["count"]
    roles = []
    for name in tables.values:
        table = tables.table(name, ["command", "env", *own])
        if not (command := table.command(top.command([]))):
            raise table.error("command", "is missing", "Set it there, or once at the file's top.")
        env = top.env() | table.env()
        roles.append(
            _stage(name, table, command, env) if staged else _role(name, table, command, env)
        )
    if not any(role.stage or role.name in TRAINING_ROLES for role in roles):
        raise top.error(part, "has nothing to wait for", "Add a stage, a chief or a worker.")
    _check_order(tables, roles)
    return roles


def _load(file: str) -> dict[str, Any]:
    with Path(file).open("rb") as source:
        content = source.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise OutriderError(f"{file} is larger than 1 MiB", "Is it the right file?")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise OutriderError(f"{file} is not UTF-8 text", "Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise OutriderError(f"{file} is not valid TOML: {error}", "Correct that place.") from None


def _role(name: str, table: _Table, command: list[str], env: dict[str, str]) -> Role:
    count = table.positive("count", int, default=1)
    if count > 1 and name in ("chief", "evaluator"):
        raise table.error("count", f"is {count}", f"A job has one {name} at most.")
    return Role(name, command, count, env, service=name in SERVING_ROLES)


def _stage(name: str, table: _Table, command: list[str], env: dict[str, str]) -> Role:
    if not re.fullmatch(r"[A-Za-z][\w-]*", name):
        raise table.error(
            "", "is no stage name", "Start with a letter; use letters, digits, - and _."
        )
    ready = _readiness(table) if "ready" in table.values else None
    return Role(
        name,
        command,
        table.positive("replicas", int, default=1),
        env,
        service=table.get("service", bool, default=ready is not None),
        stage=True,
        devices=[device for word in table.words("devices") for device in word.split(",")],
        after=table.words("after"),
        ready=ready,
    )


def _readiness(stage: _Table) -> Readiness:
    kinds = {"port": (int, str), "http": (str,), "log": (str,), "call": (bool,)}
    table = stage.table("ready", [*kinds, "timeout"])
    chosen = [kind for kind in kinds if table.get(kind, *kinds[kind]) not in (None, False)]
    if len(chosen) != 1:
        raise stage.error(
            "ready", "needs exactly one check", "Give one of port, http, log and call."
        )
    kind, target = chosen[0], str(table.values[chosen[0]])
    if (
        kind == "port"
        and target != "{port}"
        and not (target.isdecimal() and 0 < int(target) < 65536)
    ):
        raise table.error(kind, f"cannot be {target}", 'Give a port number, or "{port}".')
    if kind == "http" and not re.match(r"https?://\S+$", target):
        raise table.error(kind, "is not a URL", "Start it with http://.")
    if kind == "log":
        try:
            re.compile(target)
        except re.error as error:
            raise table.error(
                kind, f"is no regular expression ({error})", "Escape it with \\."
            ) from None
    return Readiness(
        kind, target, table.positive("timeout", int, float, default=Readiness.timeout_s)
    )


def _check_order(tables: _Table, roles: list[Role]) -> None:
    by_name = {role.name: role for role in roles}
    for role in roles:
        for name in role.after:
            key = f"{role.name}.after"
            if name not in by_name:
                raise tables.error(key, f"names no stage: {name}", _suggest(name, list(by_name)))
            if by_name[name].service and not by_name[name].ready:
                raise tables.error(
                    key, f"would wait for ever for {name}", f"Give {name} a `ready`."
                )
    try:
        TopologicalSorter({role.name: role.after for role in roles}).prepare()
    except CycleError as error:
        circle = error.args[1]
        problem = f"goes in a circle ({' -> '.join(circle)})"
        raise tables.error(f"{circle[0]}.after", problem, "Remove one of those links.") from None


def _suggest(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word, known, 1)
    return f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(known)}."
