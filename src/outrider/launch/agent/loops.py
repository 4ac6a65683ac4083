"""Tells a loop that gets nowhere from one that computes, by reading its source.

CPU use cannot tell them apart, and taking work for a hang is the worse mistake, so anything
doubtful counts as work.
"""

import ast
import linecache
import re
from functools import lru_cache
from itertools import takewhile

_CLOCK = re.compile(r"time|clock|monotonic|perf_counter|now|deadline|elapsed", re.IGNORECASE)
_MARKING_TIME = frozenset({"sleep", "print", "debug", "info", "warning", "sched_yield", "flush"})
_POLLS = re.compile(r"(is_?)?(set|completed|done|ready|alive|file|dir)|exists|empty|locked|len")
_EXITS = (ast.Break, ast.Return, ast.Raise, ast.Yield, ast.YieldFrom, ast.Await)


@lru_cache(maxsize=256)
def describe_loop(file: str, line: int) -> dict[str, object] | None:
    """The loop around a line: `idle` if it only waits, `endless` with no exit, or `bounded`."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return None
    around = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.While | ast.For | ast.FunctionDef | ast.AsyncFunctionDef)
        and node.lineno <= line <= (node.end_lineno or 0)
    ]
    around.sort(key=lambda node: -node.lineno)
    loops = list(takewhile(lambda node: isinstance(node, ast.While | ast.For), around))
    if not loops:
        return None
    loop, kind = loops[0], None
    if isinstance(loop, ast.While) and _only_waits(loop):
        kind = "idle"
    elif endless := [node for node in loops if isinstance(node, ast.While) and _has_no_exit(node)]:
        loop, kind = endless[0], "endless"
    elif not isinstance(loop, ast.While) or _CLOCK.search(ast.unparse(loop.test)):
        kind = "bounded"
    found: dict[str, object] = {
        "kind": kind,
        "file": file,
        "first": loop.lineno,
        "last": loop.end_lineno,
    }
    return found if kind else None


def _only_waits(loop: ast.While) -> bool:
    """Nothing in the body does work or can change the condition, and no clock ends it."""
    tests = [loop.test, *(node.test for node in ast.walk(loop) if isinstance(node, ast.If))]
    condition = " ".join(map(ast.unparse, tests))
    if _CLOCK.search(condition) or not all(_POLLS.fullmatch(c) for t in tests for c in _calls(t)):
        return False
    if not all(c in _MARKING_TIME or _POLLS.fullmatch(c) for c in _calls(loop)):
        return False
    for node in ast.walk(loop):
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            if isinstance(node.ctx, ast.Store) and (
                not isinstance(node, ast.Name) or re.search(rf"\b{node.id}\b", condition)
            ):
                return False
        elif isinstance(node, ast.MatMult | ast.For | ast.Yield | ast.Await):
            return False
    return True


def _has_no_exit(loop: ast.While) -> bool:
    forever = isinstance(loop.test, ast.Constant) and bool(loop.test.value)
    leaves = any(isinstance(node, _EXITS) for node in ast.walk(loop))
    return forever and not leaves and not {"exit", "_exit", "next"} & set(_calls(loop))


def _calls(tree: ast.AST) -> list[str]:
    calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [ast.unparse(function).rpartition(".")[2] for function in calls]
