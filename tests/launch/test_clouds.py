"""Each cloud's metadata service, mocked on loopback with its errors and time-outs."""

import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from launching import until

SAVES = """
    import os, signal, time, outrider
    if os.environ["RANK"] == "1":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print("up")
        time.sleep(3600)
    outrider.preempting()
    print("up")
    while not outrider.preempting():
        time.sleep(0.05)
    print("saved")
"""


class Cloud(BaseHTTPRequestHandler):
    def do_GET(self):
        cloud, url = self.server, urlsplit(self.path)
        cloud.calls.append((self.command, url.path))
        if cloud.calls.count((self.command, url.path)) == 2:
            status, body = 503, "try again"
        elif cloud.calls.count((self.command, url.path)) == 3:
            return  # Hangs up without an answer.
        else:
            status, body = self.route(url.path, parse_qs(url.query))
        text = body if isinstance(body, str) else json.dumps(body)
        self.send_response(status)
        self.send_header("ETag", str(cloud.doomed.is_set()))
        self.end_headers()
        self.wfile.write(text.encode())

    do_PUT = do_POST = do_GET

    def route(self, path, query):
        if path.startswith("/computeMetadata/v1/"):
            if self.headers["Metadata-Flavor"] != "Google":
                return 403, "missing header"
            if query.get("wait_for_change") and query["last_etag"] == ["False"]:
                self.server.doomed.wait(0.2)
            return 200, self.google(path.removeprefix("/computeMetadata/v1/"))
        doomed = self.server.doomed.is_set()
        if path == "/v2/projects/p/locations/z/nodes/pod":
            if self.headers["Authorization"] != "Bearer ticket":
                return 401, {}
            sick = {"state": "READY", "health": "UNHEALTHY_MAINTENANCE"}
            return 200, {"state": "PREEMPTED"} if doomed else sick
        if path == "/latest/api/token" and self.command == "PUT":
            self.server.tokens += 1
            return 200, str(self.server.tokens)
        if path == "/latest/meta-data/spot/instance-action":
            if self.headers["X-aws-ec2-metadata-token"] in (None, "1"):  # The first has expired.
                return 401, ""
            soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 9))
            return (200, {"action": "terminate", "time": soon}) if doomed else (404, "")
        if self.headers["Metadata"] != "true" or "api-version" not in query:
            return 400, {"error": "Bad request"}
        if path == "/metadata/instance/compute/name":
            return 200, "vm_1"
        events = [("Preempt", "vm_2"), ("Freeze", "vm_1"), *[("Preempt", "vm_1")] * doomed]
        due = formatdate(time.time() + 9, usegmt=True)
        return 200, {
            "Events": [{"EventType": t, "Resources": [vm], "NotBefore": due} for t, vm in events]
        }

    def google(self, key):
        preempted = self.server.doomed.is_set() and self.server.name == "gce"
        return {
            "instance/preempted": "TRUE" if preempted else "FALSE",
            "instance/maintenance-event": "MIGRATE_ON_HOST_MAINTENANCE",
            "instance/attributes/instance-id": "pod",
            "instance/zone": "projects/1/zones/z",
            "project/project-id": "p",
            "instance/service-accounts/default/token": {"access_token": "ticket"},
        }[key]

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("name", "polled", "times"),
    [
        ("gce", "preempted", 4),
        ("tpu", "pod", 1),
        ("aws", "instance-action", 5),
        ("azure", "scheduledevents", 4),
    ],
)
def test_a_notice_lets_ranks_save_and_ends_the_job(launch, name, polled, times):
    with ThreadingHTTPServer(("127.0.0.1", 0), Cloud) as cloud:
        cloud.name, cloud.calls, cloud.tokens, cloud.doomed = name, [], 0, threading.Event()
        threading.Thread(target=cloud.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{cloud.server_port}"
            options = ["--preemption", name, "--preemption-url", url, "--grace", 4]
            job = launch("-n", 2, *options, "--stall-after", 600, code=SAVES)
            job.await_output("up", 0, 1)
            until(lambda: sum(path.endswith(polled) for _, path in cloud.calls) >= times)
            until(lambda: name != "tpu" or "UNHEALTHY_MAINTENANCE" in job.console)
            assert job.process.poll() is None
            assert not job.events("finding")
            cloud.doomed.set()
            assert job.wait() == 143
        finally:
            cloud.shutdown()
    assert job.output(0) == "up\nsaved\n"
    assert (job.cause()["kind"], job.cause()["certain"]) == ("preempted", True)
    assert "Killed rank 1" in job.console
    assert "POST" not in {method for method, _ in cloud.calls}
