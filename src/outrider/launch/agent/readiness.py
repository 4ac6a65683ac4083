"""Polls a stage's port or HTTP check, on its own node, until it answers."""

import asyncio
import socket
from contextlib import suppress
from http.client import HTTPException
from urllib.request import ProxyHandler, build_opener

from outrider.launch.agent.ranks import Rank
from outrider.launch.agent.uplink import Uplink

POLL_S = 0.05


async def await_ready(rank: Rank, uplink: Uplink) -> None:
    kind, target = rank.spec["ready"]["kind"], rank.spec["ready"]["target"]
    pause = POLL_S
    while not rank.ended:
        if await asyncio.to_thread(_answers, kind, target):
            uplink.tell("ready", rank=rank.number, by=kind)
            return
        await asyncio.sleep(pause)
        pause = min(pause * 1.05, 0.5)


def _answers(kind: str, target: str) -> bool:
    with suppress(OSError, HTTPException):
        if kind == "port":
            socket.create_connection(("localhost", int(target)), timeout=2).close()
        else:
            build_opener(ProxyHandler({})).open(target, timeout=2).close()
        return True
    return False
