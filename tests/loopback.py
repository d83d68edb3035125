"""A real HTTP server on loopback, whose every byte a test controls."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Exchange(BaseHTTPRequestHandler):
    """One request (`path`, `headers`, `body`, `json`), and the means to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.path, self.headers, self.body))
        try:
            self.server.handler(self)
        except OSError:
            self.close_connection = True

    do_GET = do_CONNECT = do_POST

    @property
    def json(self):
        return json.loads(self.body)

    def reply(self, content, status=200, headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", **dict(headers)}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def raw(self, data):
        """Write bytes as they are; the connection closes when the handler returns."""
        self.close_connection = True
        self.wfile.write(data)

    def pause(self, seconds):
        """Wait, and tell whether the server is still running."""
        return not self.server.closed.wait(seconds)

    def log_message(self, *_):
        pass


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), Exchange)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.handler = handler
        self.requests = []
        self.closed = threading.Event()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, request, client_address):
        with suppress(ConnectionError):
            super().finish_request(request, client_address)

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()
