"""A trace collector on a loopback port."""

import gzip
import json
import threading
import time
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Post:
    path: str
    headers: Message
    body: bytes
    at: float

    @property
    def records(self):
        body = gzip.decompress(self.body) if self.headers["Content-Encoding"] == "gzip" else self.body
        return [json.loads(line) for line in body.splitlines()]


class Collector:
    """Answers from `script`, a list of `(status, headers)`, then with 200. It hangs while `open` is clear."""

    def __init__(self, tls=None):
        self.posts, self.script = [], []
        self.open, self.arrived = threading.Event(), threading.Semaphore(0)
        self.open.set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.posts.append(Post(self.path, self.headers, body, time.monotonic()))
                collector.arrived.release()
                collector.open.wait()
                status, headers = collector.script.pop(0) if collector.script else (200, {})
                if status is not None:
                    self.send_response(status)
                    for header in {"Content-Length": "0", **headers}.items():
                        self.send_header(*header)
                    self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        # Senders that give up are part of the tests.
        self._server.handle_error = lambda request, address: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/traces"

    @property
    def records(self):
        return [record for post in self.posts for record in post.records]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()
