"""The run's secret, and connections on which every message proves that its sender knows it.

Messages are signed, not encrypted. The secret itself never travels.
"""

import hmac
import os
import secrets
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from outrider.errors import OutriderError
from outrider.launch.wire import MAX_MESSAGE, Channel, Message

SECRET_VARIABLE = "OUTRIDER_SECRET"
PROTOCOL = 1
NONCE = 16
SEAL = 32
STRANGER_LIMIT = 128  # The longest message that is read from a peer that has proven nothing.


class Distrust(ConnectionError):
    """The other end is an Outrider, but has another secret or protocol."""


def sign(key: bytes, *parts: bytes) -> bytes:
    return hmac.digest(key, b"".join(parts), "sha256")


def shared_secret(file: str | None) -> bytes:
    """The secret of nodes that are started by hand: the named file, the variable, or our own file.

    Ours is made on first use, so nodes that share a home folder need no setting.
    """
    if file is None and (text := os.environ.get(SECRET_VARIABLE, "").strip()):
        return os.fsencode(text)
    try:
        path = Path(file) if file else _own_file()
    except OSError as error:
        cause = f"cannot keep a secret in {error.filename} ({error.strerror})"
        raise OutriderError(
            cause, f"Set {SECRET_VARIABLE} to the same text on each node."
        ) from None
    if stat.S_IMODE(path.stat().st_mode) & 0o007:
        raise OutriderError(f"other users can read or change {path}", f"Run chmod 600 {path}.")
    text = path.read_text("utf-8-sig", "surrogateescape").strip()
    if not text:
        raise OutriderError(f"{path} is empty", "Put the same long random text in it on each node.")
    return os.fsencode(text)


def _own_file() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    path = Path(state, "outrider", "secret")
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            print(secrets.token_hex(32), file=draft, flush=True)
            with suppress(FileExistsError):  # Of nodes that race, even over NFS, one wins.
                os.link(draft.name, path)
    return path


class Sealed(Channel):
    """Each direction has a key of its own and counts its messages, so none can be replayed."""

    def __init__(self, plain: Channel, sending: bytes, receiving: bytes) -> None:
        super().__init__(plain.reader, plain.writer)
        self._sending, self._receiving = sending, receiving
        self._sent, self._received = count(), count()
        self._closed = False
        self.on_aside: Callable[[str], None] = lambda _: None
        """Takes the asides: what the other end says of the node itself, not of the job."""

    def close(self) -> None:
        """Only stop sending: a reset could make the other end lose what it has yet to read."""
        with suppress(OSError):
            self.writer.write_eof()
        self._closed = True

    async def send(self, message: Message) -> None:
        if self._closed:
            raise ConnectionError("the connection is closed")
        await super().send(message)

    async def receive(self, limit: int = MAX_MESSAGE) -> Message:
        while "aside" in (message := await super().receive(limit)):
            self.on_aside(message["aside"])
        return message

    def _seal(self, body: bytes) -> bytes:
        return sign(self._sending, next(self._sent).to_bytes(8, "big"), body) + body

    def _unseal(self, body: bytes) -> bytes:
        expected = sign(self._receiving, next(self._received).to_bytes(8, "big"), body[SEAL:])
        if not hmac.compare_digest(expected, body[:SEAL]):
            raise Distrust("its secret is not ours")
        return body[SEAL:]


async def challenge(plain: Channel, secret: bytes) -> Sealed:
    """The listener's side. It signs nothing for a stranger, who could guess at the secret by it."""
    ours = os.urandom(NONCE)
    await plain.send({"outrider": PROTOCOL, "nonce": ours})
    caller, listener = _keys(secret, ours, await _nonce(plain))
    channel = Sealed(plain, listener, caller)
    try:
        await channel.receive(STRANGER_LIMIT)
    except Distrust:
        await plain.send({})
        raise
    await channel.send({})
    return channel


async def answer(plain: Channel, secret: bytes) -> Sealed:
    """The caller's side."""
    theirs, ours = await _nonce(plain), os.urandom(NONCE)
    channel = Sealed(plain, *_keys(secret, theirs, ours))
    await plain.send({"outrider": PROTOCOL, "nonce": ours})
    await channel.send({})
    await channel.receive(STRANGER_LIMIT)
    return channel


async def _nonce(plain: Channel) -> bytes:
    greeting = await plain.receive(STRANGER_LIMIT)
    nonce = greeting.get("nonce")
    if not isinstance(nonce, bytes) or len(nonce) != NONCE:
        raise ConnectionError("something other than Outrider answers there")
    if greeting.get("outrider") != PROTOCOL:
        raise Distrust("it runs another release of Outrider")
    return nonce


def _keys(secret: bytes, listener: bytes, caller: bytes) -> tuple[bytes, bytes]:
    return sign(secret, b"caller", listener, caller), sign(secret, b"listener", listener, caller)
