"""Asks the talker for a few streamed replies, and notes when each chunk arrives."""

from urllib.request import ProxyHandler, build_opener

import outrider

talker = outrider.context().peers["talker"][0]
for _ in range(10):
    reply = outrider.stream("speech")
    with build_opener(ProxyHandler({})).open(f"http://{talker}/speak") as response:
        while audio := response.read(1600):
            reply.chunk(len(audio) / 2 / 16_000)
print("10 replies received")
