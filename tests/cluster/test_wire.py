"""Whatever bytes arrive, a connection only ever fails as a connection, and proves who sent it."""

import asyncio
import os
import socket

import msgpack
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cluster import crowd
from outrider.launch.cluster import probe, sockets, trust
from outrider.launch.cluster.door import Door
from outrider.launch.wire import MAX_MESSAGE, Channel

SECRET = b"secret"
fuzzed = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 60)))

scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text() | st.binary()
values = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=8)
greetings = st.fixed_dictionaries(
    {"outrider": st.just(1) | values, "nonce": st.just(bytes(trust.NONCE)) | values}
)


def framed(body):
    return len(body).to_bytes(4, "big") + body


frames = st.binary() | (st.binary() | (values | greetings).map(msgpack.packb)).map(framed)
streams = st.lists(frames, max_size=4).map(b"".join)


async def pair():
    return [Channel(*await asyncio.open_connection(sock=end)) for end in socket.socketpair()]


async def sealed_pair(ours=SECRET):
    near, far = await pair()
    return await asyncio.gather(trust.challenge(near, SECRET), trust.answer(far, ours))


@fuzzed
@given(streams)
@example(framed(b"\x81\xa1a" + b"\x91" * 5000 + b"\x00"))
@example(framed(b"\xdd\xff\xff\xff\xff"))
@example(framed(b"\x81\x90\x00"))
@example(framed(b"\x81\xa1a\xd5\xff\x00\x00"))
@example((MAX_MESSAGE + 1).to_bytes(4, "big"))
def test_any_bytes_are_messages_or_a_failed_connection(data):
    async def main():
        near, far = await pair()
        far.writer.write(data)
        far.close()
        with pytest.raises(ConnectionError):
            while True:
                assert isinstance(await near.receive(), dict)
        near.close()

    asyncio.run(main())


@fuzzed
@given(streams, st.sampled_from([trust.challenge, trust.answer]))
def test_no_bytes_pass_for_the_secret(data, side):
    async def main():
        near, far = await pair()
        far.writer.write(data)
        far.writer.write_eof()
        with pytest.raises(ConnectionError):
            await side(near, SECRET)
        near.close(), far.close()

    asyncio.run(main())


@fuzzed
@given(st.dictionaries(st.text(max_size=4), values), st.integers(0, 10_000))
def test_a_message_arrives_whole_and_cannot_be_changed_replayed_or_reflected(message, place):
    async def main(fault):
        near, far = await sealed_pair()
        await far.send(message)
        assert await near.receive() == message
        body = bytearray((near if fault == "reflect" else far)._seal(msgpack.packb(message)))
        if fault == "change":
            body[place % len(body)] ^= 1
        far.writer.write(framed(body) * 2)
        if fault == "replay":
            await near.receive()
        with pytest.raises(trust.Distrust):
            await near.receive()
        near.writer.close(), far.writer.close()

    for fault in ("change", "replay", "reflect"):
        asyncio.run(main(fault))


def test_a_stranger_gets_nothing_that_depends_on_the_secret():
    async def main():
        near, far = await pair()
        await far.send({"outrider": trust.PROTOCOL, "nonce": bytes(trust.NONCE)})
        far.writer.write(framed(bytes(trust.SEAL + 1)))
        with pytest.raises(trust.Distrust):
            await trust.challenge(near, SECRET)
        assert set(await far.receive()) == {"outrider", "nonce"}
        assert await far.receive() == {}

    asyncio.run(main())


@fuzzed
@given(streams)
def test_junk_at_the_door_and_the_probe_port_lets_nobody_in_and_breaks_nothing(data):
    async def main():
        complaints = []
        asyncio.get_running_loop().set_exception_handler(lambda _, told: complaints.append(told))
        listeners = [sockets.listen(None, loopback=True) for _ in range(2)]
        door = Door(SECRET, 2, "", 10, complaints.append)
        await door.open(listeners[0])
        responder = probe.Responder(listeners[1], SECRET, b"me")
        for listener in listeners:
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            writer.write(data)
            writer.write_eof()
            await asyncio.gather(reader.read(), return_exceptions=True)
            writer.close()
        (await probe.reach(probe.Target("127.0.0.1", responder.port, b"me"), SECRET)).close()
        with pytest.raises(ConnectionError):
            await probe.reach(probe.Target("127.0.0.1", responder.port, b"another"), SECRET)
        door.shut(), responder.close()
        assert (door.members, complaints) == ([], [])

    asyncio.run(main())


def test_a_crowd_meets_with_a_few_probes_each():
    placed, _, probes = crowd.meet(60)
    assert placed == list(range(60))
    assert probes <= 4 * 60
