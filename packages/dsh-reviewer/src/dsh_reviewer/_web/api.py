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
from dsh_reviewer._settings.schema import RANGES, BadSettingError, HostSettings
from dsh_reviewer._settings.sources import Sources
from dsh_support.live import SettingsError
from dsh_support.loopback import App, Token
from dsh_support.pages import RefusedError, json_response, page_app, read_json
from dsh_support.pages.search import read_query

from .editing import (
    EDITABLE,
    LAST_GOOD,
    edit,
    read_document,
    undefined_provider,
    unusable_keys,
    warnings_about,
)
from .messages import JudgedMessages, Verdict
from .turns import TURNS, ReviewQuery

_FILTERS = ("sessionId", "decision", "attribution", "text", "since", "until")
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
        return await run_in_threadpool(change, request, await read_json(request, dict[str, Any]))

    def change(request: Request, changes: Mapping[str, object]) -> Response:
        try:
            edit(sources, changes, has_token=token.admits(request.scope))
        except BadSettingError as error:
            raise RefusedError(str(error), error.key) from None
        except SettingsError as error:
            raise RefusedError(f"{error}; mend the file first", status=409) from None
        except OSError as error:
            raise RefusedError(f"the settings were not saved: {error}", status=500) from None
        return get_config(request)

    def turns(request: Request) -> Response:
        return json_response(find_turns(read_query(request.query_params, ReviewQuery)))

    def newest_first(query: ReviewQuery) -> Iterator[HistoryEntry]:
        return query.among(read_history(home, since=query.since, until=query.until))

    def recent(request: Request) -> Response:
        query = _query(request, *_FILTERS, "limit")
        return _entries(newest_first(query), query.limit)

    def reviews(request: Request) -> Response:
        query = _query(request, *_FILTERS)
        if (wanted := request.query_params.get("messageId")) is not None:
            return _entries(query.among(messages.entries_of(wanted)), 1)
        return _entries(_latest_verdicts(islice(newest_first(query), _MAX_SCANNED)), _MAX_ENTRIES)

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


def _query(request: Request, *names: str) -> ReviewQuery:
    """Other parameters are ignored, as the original ignores them."""
    return read_query({name: request.query_params.get(name, "") for name in names}, ReviewQuery)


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
