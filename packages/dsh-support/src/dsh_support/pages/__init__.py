"""The one look of the local pages, and the app that serves a page with its JSON API.

A page is a folder: `page.html`, which extends `base.html`; `words.toml`, which gives each text as
`[English, Chinese]`; and `static/page.js` and `static/page.css`. Every address is relative, so the
app can be mounted under any path. Importing this needs Starlette and Jinja.
"""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import jinja2
import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from dsh_support.files import decode_text
from dsh_support.live import SettingsError
from dsh_support.loopback import App, json_writes, local_only

T = TypeVar("T")

_SHARED = Path(__file__).parent
# Not `mimetypes`, which on Windows may call a script plain text.
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript"}
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        b"img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class RefusedError(Exception):
    """A request has changed nothing. `field` is the part of it that is at fault, if one is."""

    def __init__(self, message: str, field: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.field = field
        self.status = status


def json_response(document: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(document), status, media_type="application/json")


async def read_json(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(decode_text(await request.body()), type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise RefusedError(f"the body is not the expected JSON object: {error}") from None


def page_app(folder: Path, api: Sequence[BaseRoute], **context: object) -> App:
    """The page in `folder` at `/`, beside the `api` routes, behind the loopback guards.

    The page is rendered once, from `context`, and is served without a token: it must hold no data.
    """
    routes = [_fixed("/", _render(folder, context).encode(), "text/html"), *api]
    for file in (*_SHARED.glob("static/*"), *folder.glob("static/*")):
        if media_type := _MEDIA_TYPES.get(file.suffix):
            routes.append(_fixed(f"/static/{file.name}", file.read_bytes(), media_type))
    handlers = dict.fromkeys((RefusedError, SettingsError, OSError), _explain)
    app = Starlette(routes=routes, exception_handlers=handlers)
    return local_only(json_writes(app), _HEADERS)


def read_words(folder: Path) -> dict[str, list[str]]:
    """Each text of the page in `folder`, in English and in Chinese."""
    words: dict[str, list[str]] = {}
    for source in (_SHARED, folder):
        words |= tomllib.loads((source / "words.toml").read_text(encoding="utf-8"))
    return words


def _explain(_: Request, error: Exception) -> Response:
    field, status = (error.field, error.status) if isinstance(error, RefusedError) else (None, 500)
    return json_response({"error": str(error)} | ({"field": field} if field else {}), status)


def _render(folder: Path, context: dict[str, object]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, _SHARED]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals["words"] = read_words(folder)
    return environment.get_template("page.html").render(context)


def _fixed(path: str, content: bytes, media_type: str) -> Route:
    return Route(path, Response(content, media_type=media_type), methods=["GET"])
