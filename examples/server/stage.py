"""A stand-in for one stage of a speech server: it sleeps where a real one would load a model."""

import argparse
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import outrider

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
parser.add_argument("--load", type=float)
parser.add_argument("--capture", type=float)
arguments = parser.parse_args()


class Speech(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        for _ in range(0 if self.path == "/health" else 5):
            time.sleep(0.02)
            self.wfile.write(bytes(1600))

    def log_message(self, *_):
        pass


with outrider.phase("load_model"):
    time.sleep(arguments.load)
with outrider.device_lock(), outrider.phase("capture_graphs"):
    time.sleep(arguments.capture)
HTTPServer(("127.0.0.1", arguments.port), Speech).serve_forever()
