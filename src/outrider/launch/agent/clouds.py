"""Watches a cloud's metadata service for notice that this machine is about to go."""

import asyncio
import json
import os
import threading
import time
from collections.abc import Callable
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import partial
from http.client import HTTPException
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from outrider.launch.agent.uplink import Uplink

POLL_S = 1.0
TPU_POLL_S = 10.0
LONG_POLL_S = 20
FAILURES_BEFORE_WARNING = 3
GOOGLE = "http://metadata.google.internal"
LINK_LOCAL = "http://169.254.169.254"
TPU_API = "https://tpu.googleapis.com"
TPU_GONE = frozenset({"PREEMPTED", "TERMINATED", "STOPPING", "STOPPED", "DELETING"})


class Notice(NamedTuple):
    text: str
    seconds: float
    """Until the machine goes."""


Say = Callable[[str], None]
Poll = Callable[[], Notice | None]


def watch(cloud: str, url: str | None, uplink: Uplink) -> None:
    """Poll from threads of their own until a notice comes. `url` replaces every real endpoint."""
    loop = asyncio.get_running_loop()

    def tell(op: str, **fields: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(partial(uplink.tell, op, **fields))

    def say(text: str) -> None:
        tell("warning", text=text)

    def run(poll: Poll) -> None:
        failures = 0
        while True:
            try:
                if notice := poll():
                    tell("notice", text=notice.text, seconds=notice.seconds)
                    return
                failures = 0
            except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
                failures += 1
                if failures == FAILURES_BEFORE_WARNING:
                    say(f"cannot read {cloud}'s preemption notices ({error}); still trying")
            time.sleep(POLL_S)

    for poll in _polls(cloud, url and url.rstrip("/"), say):
        threading.Thread(target=run, args=(poll,), daemon=True).start()


def _polls(cloud: str, url: str | None, say: Say) -> list[Poll]:
    if cloud == "aws":
        return [_Aws(url or LINK_LOCAL).poll]
    if cloud == "azure":
        return [_Azure(url or LINK_LOCAL).poll]
    google = url or GOOGLE
    polls: list[Poll] = [
        _GceKey(google, "preempted", "TRUE", 30).poll,
        _GceKey(google, "maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE", 60).poll,
    ]
    return [*polls, _Tpu(google, url or TPU_API, say).poll] if cloud == "tpu" else polls


def _fetch(
    url: str, headers: dict[str, str], method: str = "GET", wait: float = 5
) -> tuple[str, str]:
    """The body and the ETag. A proxy is never asked for a metadata service."""
    opener = build_opener() if url.startswith(TPU_API) else build_opener(ProxyHandler({}))
    with opener.open(Request(url, headers=headers, method=method), timeout=wait) as response:
        return response.read(1 << 20).decode().strip(), response.headers.get("ETag", "")


def _google(base: str, path: str, wait: float = 5) -> tuple[str, str]:
    return _fetch(f"{base}/computeMetadata/v1/{path}", {"Metadata-Flavor": "Google"}, wait=wait)


class _GceKey:
    def __init__(self, base: str, key: str, fatal: str, seconds: float) -> None:
        self._base, self._key, self._fatal, self._seconds = base, key, fatal, seconds
        self._etag = ""

    def poll(self) -> Notice | None:
        query = f"?wait_for_change=true&timeout_sec={LONG_POLL_S}&last_etag={quote(self._etag)}"
        path = f"instance/{self._key}{query if self._etag else ''}"
        value, self._etag = _google(self._base, path, LONG_POLL_S + 5)
        if value != self._fatal:
            return None
        return Notice(f"Google Cloud set {self._key} to {value}", self._seconds)


class _Tpu:
    def __init__(self, metadata: str, api: str, say: Say) -> None:
        self._metadata, self._api, self._say = metadata, api, say
        self._seen = ("READY", "HEALTHY")
        self._due = 0.0

    def poll(self) -> Notice | None:
        if time.monotonic() < self._due:
            return None
        node = self._node()
        self._due = time.monotonic() + TPU_POLL_S
        state, health = node["state"], node.get("health", "HEALTHY")
        if state in TPU_GONE:
            return Notice(f"the Cloud TPU node is {state}", 30)
        if (state, health) != self._seen:
            self._seen = state, health
            self._say(f"the Cloud TPU node is {state}, and its health is {health}")
        return None

    def _node(self) -> dict[str, str]:
        def read(path: str) -> str:
            return _google(self._metadata, path)[0]

        name = os.environ.get("TPU_NAME") or read("instance/attributes/instance-id")
        zone = read("instance/zone").rpartition("/")[2]
        path = f"projects/{read('project/project-id')}/locations/{zone}/nodes/{name}"
        token = json.loads(read("instance/service-accounts/default/token"))["access_token"]
        body, _ = _fetch(f"{self._api}/v2/{quote(path)}", {"Authorization": f"Bearer {token}"})
        return dict(json.loads(body))


class _Aws:
    def __init__(self, base: str) -> None:
        self._base, self._token = base, ""

    def poll(self) -> Notice | None:
        if not self._token:
            lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "21600"}
            self._token, _ = _fetch(f"{self._base}/latest/api/token", lifetime, "PUT")
        url = f"{self._base}/latest/meta-data/spot/instance-action"
        try:
            action = json.loads(_fetch(url, {"X-aws-ec2-metadata-token": self._token})[0])
        except HTTPError as error:
            if error.code == 404:
                return None
            if error.code == 401:
                self._token = ""
            raise
        left = datetime.fromisoformat(action["time"]).timestamp() - time.time()
        return Notice(f"AWS will {action['action']} this spot instance at {action['time']}", left)


class _Azure:
    """Only ever reads: a POST would approve the event for every machine that it names."""

    def __init__(self, base: str) -> None:
        self._base, self._name = base, ""

    def poll(self) -> Notice | None:
        self._name = self._name or self._get(
            "instance/compute/name?format=text&api-version=2021-02-01"
        )
        for event in json.loads(self._get("scheduledevents?api-version=2020-07-01"))["Events"]:
            if self._name in event["Resources"] and event["EventType"] != "Freeze":
                due = event.get("NotBefore")  # Empty once the event has started.
                left = parsedate_to_datetime(due).timestamp() - time.time() if due else 0
                return Notice(
                    f"Azure scheduled a {event['EventType']} event for {self._name}", left
                )
        return None

    def _get(self, path: str) -> str:
        # The first request switches the service on, which can take two minutes.
        return _fetch(f"{self._base}/metadata/{path}", {"Metadata": "true"}, wait=130)[0]
