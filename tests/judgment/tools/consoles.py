"""A test in the place of the console's page."""

import json
import re

import httpx

from dsh_judgment import Client

OTHER_KEY = "sk-other-77Zz"
CUSTOM = {"protocol": "system-one", "baseUrl": "https://a.test/v1/systemone", "model": "m"}


def answer(exchange):
    answers = {name: {"type": "noul", "noul": 0.9} for name in exchange.json["questions"]}
    usage = {"input_tokens": 40, "output_tokens": 1, "cost": 0.002}
    exchange.reply({"model": exchange.json["model"], "answers": answers, "usage": usage})


def table(name, **fields):
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in {**CUSTOM, **fields}.items()]
    return f"[connections.{name}]\n{''.join(lines)}"


class Console:
    def __init__(self, home, http):
        self.home, self.http = home, http
        self.file = home / "judgment.toml"

    def send(self, method, path, **body):
        response = self.http.request(method, f"/api/{path}", json=body or None)
        assert not re.search(r"sk-(test|other)", response.text)
        return response

    def settings(self):
        return self.send("GET", "settings").json()

    def change(self, method, section, name, status=200, **fields):
        body = {"name": name, "revision": self.settings()["revision"], **fields}
        response = self.send(method, section, **body)
        assert status in (None, response.status_code), response.text
        return response.json()

    def add(self, name, **fields):
        given = fields if "preset" in fields else {**CUSTOM, **fields}
        return self.change("PUT", "connections", name, new=True, **given)

    def edit(self, name, **fields):
        """As the page does: what it was shown, with some fields changed."""
        return self.change("PUT", "connections", name, **{**self.shown(name)["form"], **fields})

    def delete(self, name, **options):
        return self.change("DELETE", "connections", name, **options)

    def shown(self, name):
        return next(each for each in self.settings()["connections"] if each["name"] == name)

    def stored(self):
        path = self.home / "credentials.json"
        return json.loads(path.read_text())["keys"] if path.exists() else {}

    def key_sent_by(self, name):
        """What a real client would send over this connection. Nothing leaves the process."""
        sent = []

        def record(request):
            sent.append(request.headers.get("authorization", "").removeprefix("Bearer "))
            return httpx.Response(500)

        with Client(http_client=httpx.Client(transport=httpx.MockTransport(record))) as judge:
            judge.health(connection=name)
        return sent[0] if sent else ""
