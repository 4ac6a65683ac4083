"""Messages between the coordinator and an agent: a length, then a msgpack map."""

import asyncio
from typing import Any

import msgpack

MAX_MESSAGE = 16 * 1024 * 1024

Message = dict[str, Any]


class Channel:
    """Both methods raise `ConnectionError` once the other end is gone or talks nonsense."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    async def send(self, message: Message) -> None:
        """Queue the message at once, then wait while the other end is far behind."""
        body = self._seal(msgpack.packb(message, unicode_errors="surrogateescape"))
        if self.writer.is_closing():
            raise ConnectionError("the connection is closed")
        self.writer.write(len(body).to_bytes(4, "big") + body)
        try:
            await self.writer.drain()
        except OSError as error:
            raise ConnectionError(str(error)) from error

    async def receive(self, limit: int = MAX_MESSAGE) -> Message:
        try:
            size = int.from_bytes(await self.reader.readexactly(4), "big")
            if size > limit:
                raise ValueError(f"a message of {size} bytes, past the limit of {limit}")
            body = self._unseal(await self.reader.readexactly(size))
            message = msgpack.unpackb(body, unicode_errors="surrogateescape")
        except EOFError as error:
            raise ConnectionError("the other end closed the connection") from error
        except ConnectionError:
            raise
        except (OSError, ValueError, TypeError) as error:
            raise ConnectionError(str(error) or type(error).__name__) from error
        if not isinstance(message, dict):
            raise ConnectionError("a message that is not a map")
        return message

    def close(self) -> None:
        self.writer.close()

    def fail(self, why: str) -> None:
        """Give up on the other end: what waits on this channel raises at once."""
        self.reader.set_exception(ConnectionError(why))
        self.writer.transport.abort()

    def _seal(self, body: bytes) -> bytes:
        return body

    def _unseal(self, body: bytes) -> bytes:
        return body
