"""The routes, in the shapes that the TypeScript plugin's `curl` calls expect."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from dsh_reviewer._reviews.history import HistoryEntry, history_folder, read_history
from dsh_reviewer._settings.schema import (
    RANGES,
    BadSettingError,
    HostSettings,
)
from dsh_reviewer._settings.sources import Sources
from dsh_support.files import decode_text
from dsh_support.live import SettingsError
from dsh_support.loopback import App, Token
from dsh_support.pages import json_response, page_app
from dsh_support.pages.search import read_query

from .editing import (
    EDITABLE,
    LAST_GOOD,
    NeedsTokenError,
    edit,
    read_document,
    undefined_provider,
    unusable_keys,
    warnings_about,
)
from .messages import JudgedMessages, Verdict
from .turns import TURNS, ReviewQuery

_FILTERS = ("sessionId", "decision", "attribution", "text", "since", "until")
_RECENT = 20
_MAX_ENTRIES = 200
_MAX_SCANNED = 50_000
"""How far back a request looks, so that it stays quick however long the history grows."""


def reviewer_app(home: Path, token: Token, host: HostSettings) -> App:
    sources = Sources(home, {}, host)
    settings = sources.live()
    find_turns = TURNS.over(history_folder(home))
    messages = JudgedMessages(history_folder(home))

    def get_config(_: Request) -> Response:
        try:
            document, unreadable = read_document(settings.path), []
        except ValueError as error:
            document, unreadable = {}, [f"{error}; {LAST_GOOD}"]
        unusable = unusable_keys(document, sources)
        others = {key: value for key, value in document.items() if key not in unusable}
        config = msgspec.to_builtins(settings.get())
        # A provider's entry, or a key that we do not know, might hold a secret.
        providers = sorted({*config.pop("providers"), *host.providers})
        overrides = {key: value for key, value in document.items() if key in config}
        undefined = undefined_provider(settings.get(), host)
        return json_response(
            {
                "config": config,
                "overrides": overrides,
                "source": "file" if document else "defaults",
                "path": str(settings.path),
                "providers": providers,
                "warnings": unreadable + warnings_about(document, sources) + undefined,
                "unusable": unusable,
                "undefinedProvider": bool(undefined),
                "fromVariables": [
                    key
                    for key in EDITABLE
                    if key in sources.variables and document.get(key) in (None, "")
                ],
                "otherWarnings": unreadable + warnings_about(others, sources),
            }
        )

    async def post_config(request: Request) -> Response:
        try:
            changes = msgspec.json.decode(decode_text(await request.body()), type=dict[str, Any])
        except (msgspec.DecodeError, ValueError, RecursionError):
            error = 'the body must be a JSON object, such as {"threshold": 90}'
            return json_response({"error": error}, 400)
        return await run_in_threadpool(change, request, changes)

    def change(request: Request, changes: Mapping[str, object]) -> Response:
        try:
            edit(sources, changes, has_token=token.admits(request.scope))
        except BadSettingError as error:
            return json_response({"error": str(error), "field": error.key}, 400)
        except NeedsTokenError:
            message = f"the review model would change, and {Token.MISSING}"
            return json_response({"error": message, "field": "reviewModel"}, 401)
        except SettingsError as error:
            return json_response({"error": f"{error}; mend the file first"}, 409)
        except OSError as error:
            return json_response({"error": f"the settings were not saved: {error}"}, 500)
        return get_config(request)

    def turns(request: Request) -> Response:
        return json_response(find_turns(read_query(request.query_params, ReviewQuery)))

    def newest_first(request: Request, message_id: str | None = None) -> Iterator[HistoryEntry]:
        filters = {key: request.query_params.get(key, "") for key in _FILTERS}
        query = read_query(filters, ReviewQuery)
        if message_id is None:
            entries = read_history(home, since=query.since, until=query.until)
        else:
            entries = iter(messages.entries_of(message_id))
        return (entry for entry in entries if query.finds([entry]))

    def recent(request: Request) -> Response:
        limit = request.query_params.get("limit", str(_RECENT))
        if not (limit.isdecimal() and len(limit) <= 3 and int(limit) <= _MAX_ENTRIES):
            return json_response({"error": f"limit must be from 0 to {_MAX_ENTRIES}"}, 400)
        return _entries(newest_first(request), int(limit))

    def reviews(request: Request) -> Response:
        if (wanted := request.query_params.get("messageId")) is not None:
            return _entries(newest_first(request, wanted), 1)
        return _entries(_latest_verdicts(islice(newest_first(request), _MAX_SCANNED)), _MAX_ENTRIES)

    routes = [
        Route("/api/health", lambda _: json_response({"ok": True, "at": datetime.now(UTC)})),
        Route("/api/config", get_config),
        Route("/api/config", post_config, methods=["POST"]),
        Route("/api/config", partial(change, changes=dict.fromkeys(EDITABLE)), methods=["DELETE"]),
        Route("/api/recent", recent),
        Route("/api/reviews", reviews),
        Route("/api/turns", turns),
    ]
    return page_app(Path(__file__).parent, routes, ranges=RANGES)


def _latest_verdicts(entries: Iterable[HistoryEntry]) -> Iterator[HistoryEntry]:
    """The entries that passed or failed, with only the newest for each message."""
    seen = set()
    for entry in entries:
        message = entry.session_id, entry.message_id
        if entry.decision in get_args(Verdict) and (
            entry.message_id is None or message not in seen
        ):
            seen.add(message)
            yield entry


def _entries(entries: Iterable[HistoryEntry], limit: int) -> Response:
    return json_response({"entries": list(islice(entries, limit)), "at": datetime.now(UTC)})
