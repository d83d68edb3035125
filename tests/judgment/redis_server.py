"""A real Redis server on loopback, with a password."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import pytest

PASSWORD = "opensesame42"
# Systems give port 0 a higher number than these, so no other test's server takes one meanwhile.
PORTS = range(20_000, 30_000)


def free_port():
    for _ in range(100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", secrets.choice(PORTS)))
            return probe.getsockname()[1]
    raise RuntimeError("found no free port for redis-server")


class RedisProcess:
    def __init__(self, folder):
        import redis

        self.port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self._folder = folder
        self.start()

    def start(self):
        import redis

        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", PASSWORD]
        self.process = subprocess.Popen(
            ["redis-server", *options, "--save", "", "--dir", self._folder],
            stdout=subprocess.DEVNULL,
        )
        while self.process.poll() is None:
            try:
                return self.client.ping()
            except redis.ConnectionError:
                time.sleep(0.01)
        raise RuntimeError("redis-server did not start")

    def stop(self):
        self.client.close()
        self.process.kill()
        self.process.wait()


@pytest.fixture(name="redis_server")
def redis_server_fixture(tmp_path, monkeypatch):
    """Its URL is in the variable REDIS_URL."""
    if shutil.which("redis-server") is None and os.environ.get("CI") != "true":
        pytest.skip("redis-server is not on PATH")
    server = RedisProcess(tmp_path)
    monkeypatch.setenv("REDIS_URL", server.url)
    yield server
    server.stop()
