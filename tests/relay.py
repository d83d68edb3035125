"""A test in the place of a plugin's JavaScript."""

import base64
import json
import socket
import subprocess
from contextlib import contextmanager

import httpx
from click.testing import CliRunner


class Exchange:
    def __init__(self, address, name, message):
        self._socket = socket.create_connection(("127.0.0.1", address["port"]), timeout=60)
        self._lines = self._socket.makefile("rb")
        self.send(address["token"], name, message)

    def send(self, *messages):
        self._socket.sendall(b"".join(json.dumps(each).encode() + b"\n" for each in messages))

    def receive(self):
        """Raises `ConnectionError` if Python has hung up."""
        for line in self._lines:
            if line.strip():
                return json.loads(line)
        raise ConnectionError

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self._socket.close()


class Relay:
    def __init__(self, address, process=None):
        self.address, self.process = address, process

    def open(self, name, message):
        return Exchange(self.address, name, message)

    def call(self, name, message):
        with self.open(name, message) as exchange:
            return exchange.receive()

    def visit(self, path, method="GET", body=None, *, headers=(), **details):
        """A request to the plugin's route, by default from this machine and with no login."""
        sent = {"host": "127.0.0.1:3080", "content-type": "application/json", **dict(headers)}
        content = base64.b64encode(b"" if body is None else json.dumps(body).encode()).decode()
        request = {"method": method, "path": path, "headers": sent, "body": content}
        reply = self.call("page", request | {"peer": "127.0.0.1", "loggedIn": False} | details)
        content = base64.b64decode(reply["body"])
        return httpx.Response(reply["status"], headers=reply["headers"], content=content)

    def token(self):
        """The page's, which is printed at the first visit."""
        self.visit("/")
        return next(line for line in self.process.stderr if "inside dsh" in line).split()[-1]


@contextmanager
def python_side(command, **greeting):
    """Starts it as the relay does, and checks that it ends with its input."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        print(json.dumps(greeting), file=process.stdin, flush=True)
        if not (address := process.stdout.readline()):
            raise ChildProcessError(process.stderr.read())
        yield Relay(json.loads(address), process)
        process.stdin.close()
        assert process.wait(60) == 0


def install(main, home, profile="web"):
    """Runs a product's `dsh install`, and returns the command that starts its Python side."""
    done = CliRunner().invoke(main, ["dsh", "install", "--profile", profile])
    assert done.exit_code == 0, done.output
    package = home / "profiles" / profile / "node_modules" / done.output.split()[1]
    return json.loads((package / "python.json").read_bytes())["command"]
