"""The routes, in the shapes that the TypeScript plugin's `curl` calls expect."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from dsh_reviewer._reviews.history import HistoryEntry, read_history
from dsh_reviewer._settings.schema import RANGES, BadSettingError, live_settings, resolve
from dsh_support.files import decode_text
from dsh_support.live import SettingsError
from dsh_support.loopback import App, Token
from dsh_support.pages import json_response, page_app

from .editing import EDITABLE, NeedsTokenError, edit, read_document

_RECENT = 20
_MAX_ENTRIES = 200
_MAX_SCANNED = 50_000
"""How far back a request looks, so that it stays quick however long the history grows."""


class Api:
    def __init__(self, home: Path, token: Token) -> None:
        self._home = home
        self._token = token
        self._settings = live_settings(home, {})

    def app(self) -> App:
        routes = [
            Route("/api/health", self._health),
            Route("/api/config", self._get_config),
            Route("/api/config", self._post_config, methods=["POST"]),
            Route("/api/config", self._delete_config, methods=["DELETE"]),
            Route("/api/recent", self._recent),
            Route("/api/reviews", self._reviews),
        ]
        return page_app(Path(__file__).parent, routes, ranges=RANGES)

    def _health(self, _: Request) -> Response:
        return json_response({"ok": True, "at": datetime.now(UTC)})

    def _get_config(self, _: Request) -> Response:
        document: dict[str, Any] = {}
        try:
            document = read_document(self._settings.path)
            warnings = resolve(document)[1]
        except ValueError as error:
            warnings = [f"{error}; the last good settings stay in force"]
        config = msgspec.to_builtins(self._settings.get())
        # A provider's entry, or a key that we do not know, might hold a secret.
        providers = sorted(config.pop("providers"))
        overrides = {key: value for key, value in document.items() if key in config}
        return json_response(
            {
                "config": config,
                "overrides": overrides,
                "source": "file" if document else "defaults",
                "path": str(self._settings.path),
                "providers": providers,
                "warnings": warnings,
            }
        )

    async def _post_config(self, request: Request) -> Response:
        try:
            changes = msgspec.json.decode(decode_text(await request.body()), type=dict[str, Any])
        except (msgspec.DecodeError, ValueError, RecursionError):
            error = 'the body must be a JSON object, such as {"threshold": 90}'
            return json_response({"error": error}, 400)
        return await run_in_threadpool(self._edit, request, changes)

    def _delete_config(self, request: Request) -> Response:
        return self._edit(request, dict.fromkeys(EDITABLE))

    def _edit(self, request: Request, changes: Mapping[str, object]) -> Response:
        try:
            edit(self._settings.path, changes, has_token=self._token.admits(request.scope))
        except BadSettingError as error:
            return json_response({"error": str(error), "field": error.key}, 400)
        except NeedsTokenError:
            message = f"the review model would change, and {Token.MISSING}"
            return json_response({"error": message, "field": "reviewModel"}, 401)
        except SettingsError as error:
            return json_response({"error": f"{error}; mend the file first"}, 409)
        except OSError as error:
            return json_response({"error": f"the settings were not saved: {error}"}, 500)
        return self._get_config(request)

    def _recent(self, request: Request) -> Response:
        limit = request.query_params.get("limit", str(_RECENT))
        if not (limit.isdecimal() and len(limit) <= 3 and int(limit) <= _MAX_ENTRIES):
            return json_response({"error": f"limit must be from 0 to {_MAX_ENTRIES}"}, 400)
        return _entries(read_history(self._home), int(limit))

    def _reviews(self, request: Request) -> Response:
        entries = _latest_scores(islice(read_history(self._home), _MAX_SCANNED))
        if (wanted := request.query_params.get("messageId")) is not None:
            return _entries((entry for entry in entries if entry.message_id == wanted), 1)
        return _entries(entries, _MAX_ENTRIES)


def _latest_scores(entries: Iterable[HistoryEntry]) -> Iterator[HistoryEntry]:
    """The scored entries, with only the newest for a message that was scored twice."""
    seen = set()
    for entry in entries:
        message = entry.session_id, entry.message_id
        if entry.score is not None and (entry.message_id is None or message not in seen):
            seen.add(message)
            yield entry


def _entries(entries: Iterable[HistoryEntry], limit: int) -> Response:
    return json_response({"entries": list(islice(entries, limit)), "at": datetime.now(UTC)})
