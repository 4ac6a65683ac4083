"""A rank's line to the agent on its node: JSON lines on a Unix socket that has no file."""

from __future__ import annotations

import json
import os
import socket
from typing import Any


def call_agent(purpose: str, **fields: object) -> socket.socket | None:
    """Open a line and say what it is for. None outside a run."""
    name, rank = os.environ.get("OUTRIDER_AGENT"), os.environ.get("OUTRIDER_RANK")
    if not name or not rank:
        return None
    line = socket.socket(socket.AF_UNIX)
    try:
        line.settimeout(None)
        line.connect(f"\0{name}")
        send(line, {"for": purpose, "rank": int(rank), **fields})
    except OSError:
        line.close()
        return None
    return line


def send(line: socket.socket, message: object) -> None:
    line.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)


def receive(line: socket.socket) -> Any:
    """The agent's next message, or None if it has hung up. It sends one at a time."""
    with line.makefile("rb") as file:
        return json.loads(file.readline() or "null")
