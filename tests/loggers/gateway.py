"""A reverse proxy on loopback, which notes the requests to a server and can make it seem to fail."""

import contextlib
import http.client
import http.server
import threading
import urllib.parse
from collections import namedtuple

Request = namedtuple("Request", "path authorization body")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        gateway = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.path, self.headers["Authorization"], body)
        gateway.requests.append(request)
        fault = gateway.fault(request)
        if fault == "hang":
            gateway.closing.wait(120)
        elif isinstance(fault, tuple):
            self.answer(*fault)
        else:
            with contextlib.closing(http.client.HTTPConnection(gateway.target, timeout=60)) as server:
                server.request(self.command, self.path, body, {"Content-Type": "application/json"})
                answer = server.getresponse()
                if fault != "lose the answer":
                    self.answer(answer.status, answer.read())

    do_GET = do_POST

    def answer(self, status, body, headers=None):
        with contextlib.suppress(ConnectionError):  # the run was killed
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Gateway(http.server.ThreadingHTTPServer):
    """It refuses connections until it is opened. `fault` maps a request to None, to "hang" or
    "lose the answer", or to an answer of its own."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.target = urllib.parse.urlsplit(target).netloc
        self.requests = []
        self.fault = lambda request: None
        self.closing = threading.Event()
        self.thread = threading.Thread(target=self.serve_forever, args=[0.01])

    def open(self):
        self.server_activate()
        self.thread.start()

    def server_close(self):
        self.closing.set()
        if self.thread.is_alive():
            self.shutdown()
        super().server_close()
