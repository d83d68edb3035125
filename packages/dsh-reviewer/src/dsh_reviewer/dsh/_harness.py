"""The reviewer's side of a harness: its two servers, and the patch that loads its shim."""

import json
import os
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from msgspec.structs import fields

from dsh_reviewer._hosts.adapter import Adapter, AdapterOptions
from dsh_reviewer._hosts.plugin import PLUGIN
from dsh_reviewer._loop.pace import Pace
from dsh_reviewer._scorers.base import Scorer
from dsh_reviewer._settings.schema import HostSettings, log, resolve, spelled_right
from dsh_reviewer._web import DEFAULT_PORT, hosted_app
from dsh_support.closing import Closing
from dsh_support.extras import MissingExtraError
from dsh_support.files import write_atomically
from dsh_support.live import SettingsError
from dsh_support.loopback import App, PortError, Server, Token
from dsh_support.plugins.bridge import Bridge
from dsh_support.plugins.package import SCRIPTS
from dsh_support.plugins.page import FramedPage

from ._events import SOURCE
from ._handlers import Handlers

if TYPE_CHECKING:
    from deepseek_harness import DeepSeekHarness, RunResult  # type: ignore[import-untyped]

Harness = TypeVar("Harness", bound="DeepSeekHarness")

SHIM = Path(__file__).with_name("shim.mjs")
_PATCH_NAME = "dsh-reviewer-launch.yml"
_PACE_KEYS = {key: field.name for field in fields(Pace) for key in (field.name, field.encode_name)}


class ShimError(RuntimeError):
    """The harness started without the reviewer's plugin, so its turns would go unreviewed."""


class HarnessReviewer(Adapter, Closing):
    """Reviews the turns of any number of harnesses, from a thread of its own, until it is closed.

    It also serves the page and the JSON API on `REVIEWER_HTTP_PORT`, unless `REVIEWER_HTTP` is 0.

    Args:
        scorer: What scores each answer. Without one, the settings' review model does, or else
            the model that wrote the answer. With `checks`, that last needs `self_review=True`.
        **options: Any setting, `checks`, and `on_review`, which is called on the reviewer's
            thread. `home` defaults to `$DSH_HOME`, so pass it if the harness has a `dsh_home`.

    Attributes:
        patch: The path to pass in `DeepSeekHarness(patches=...)`. The file holds a token.
        page_url: The link to the page, with its token, or None if the page is not served.

    Raises:
        SettingsError: A setting, or `REVIEWER_HTTP_PORT`, cannot be used.
    """

    patch: str
    page_url: str | None
    _can_restore = True
    """Whether the user can be given an earlier draft, as `answer` does."""

    def __init__(self, scorer: Scorer | None = None, **options: Unpack[AdapterOptions]) -> None:
        self._host = host = self._host or HostSettings()
        super().__init__(scorer, **options)
        token = Token()
        make_app = partial(hosted_app, options.get("home"), token, host)
        page = FramedPage(make_app, token)
        self._handlers = Handlers(self._engine, host, page, can_restore=self._can_restore)
        self._starting = threading.Lock()
        with ExitStack() as stack:
            self._bridge = stack.enter_context(Bridge(self._handlers.table, self._engine.aclose))
            config = {"address": self._bridge.address, "relay": str(SCRIPTS / "relay.mjs")}
            # A file, since the agent's shell would inherit an environment variable.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="dsh-reviewer-"))
            self.patch = str(Path(folder, _PATCH_NAME))
            write_atomically(Path(self.patch), _write_patch(config).encode())
            self.page_url = _serve_page(stack, make_app, token)
            self._resources = stack.pop_all()

    def start(self, harness: Harness, *, timeout_s: float = 10) -> Harness:
        """Start a harness with the patch, and return it once the plugin has announced itself.

        Raises:
            ShimError: The plugin did not load within `timeout_s`. The harness has been closed.
        """
        config = harness.client.config
        with self._starting:
            # A harness that is started again still names the patch of its last reviewer.
            others = (patch for patch in config.patches if Path(patch).name != _PATCH_NAME)
            config.patches = (self.patch, *others)
            self._handlers.loaded.clear()
            harness.start()
            try:
                self.require_loaded(timeout_s=timeout_s)
            except ShimError as error:
                error.add_note("\n".join(getattr(harness.client, "_stderr_lines", ())))
                harness.close()
                raise
        if self._engine.pace.background:
            # The SDK gives a closing harness one second, and a review may still need its model.
            harness.close = partial(self._drain_before, harness.close)
        return harness

    def _drain_before(self, close: Callable[[], object]) -> None:
        try:
            self._engine.backlog.drain()
        finally:
            close()

    def require_loaded(self, *, timeout_s: float = 10) -> None:
        """Wait for a harness that you started yourself to load `patch`.

        Raises:
            ShimError: No harness loaded it within `timeout_s`.
        """
        if not self._handlers.loaded.wait(timeout_s):
            raise ShimError(
                f"the harness did not load {SHIM}, so nothing would be reviewed. Check that it "
                "had not been started already, and that no other patch disables or repeats the "
                "row 'dsh-reviewer'"
            )

    def answer(self, result: "RunResult") -> str:
        """Choose the answer to give the user, for a run that has just ended.

        Returns:
            The draft that the history marks as delivered. That is `result.final_response`,
            unless the revisions got worse, were cut off or failed.
        """
        review = self._handlers.latest.get(result.session_id)
        turns = [event["data"]["turn"] for event in result.events if event["type"] == "turn/start"]
        if review is None or turns[-1:] != [review.turn]:
            return str(result.final_response)
        is_unreviewed = review.decision == "steer" and result.finish_reason == "completed"
        return str(result.final_response) if is_unreviewed else review.answer

    def close(self) -> None:
        """Stop serving. A harness that is still running then warns that each turn is unreviewed."""
        self._drain_before(self._resources.close)


class PluginServer(HarnessReviewer):
    """A reviewer that the plugin has started, with the settings in its patch row."""

    _can_restore = False  # The harness's own chat always ends on the last draft.

    def __init__(self, row: dict[str, Any]) -> None:
        given = {key: value for key, value in row.items() if key not in _PACE_KEYS}
        pace = {_PACE_KEYS[key]: value for key, value in row.items() if key in _PACE_KEYS}
        self._host = HostSettings(defaults := spelled_right(given))
        try:
            resolve(defaults)
        except ValueError as error:
            raise SettingsError(f"the plugin's patch row: {error}") from None
        super().__init__(**pace)
        self.address = self._bridge.address


def profile_patch() -> str:
    """Write a patch for any dsh profile, under which the harness starts a reviewer of its own.

    Returns:
        The YAML that `dsh-reviewer dsh patch` prints. It holds this Python's path and no secret.
    """
    return _write_patch({"command": PLUGIN.command()})


def _write_patch(config: Mapping[str, object]) -> str:
    """One entry of a YAML list. Values are written as JSON, which YAML reads as it stands."""
    return (
        "- insert:\n"
        f"    - id: {SOURCE}\n"
        f"      name: {json.dumps(str(SHIM), ensure_ascii=False)}\n"
        f"      config: {json.dumps(config, ensure_ascii=False)}\n"
    )


def _serve_page(stack: ExitStack, make_app: Callable[[], App], token: Token) -> str | None:
    if os.environ.get("REVIEWER_HTTP", "").strip().lower() in ("0", "false", "no", "off"):
        return None
    port = os.environ.get("REVIEWER_HTTP_PORT", "").strip() or str(DEFAULT_PORT)
    if not port.isdecimal():
        raise SettingsError(f"REVIEWER_HTTP_PORT must be a port, or 0 for any, not {port!r}")
    try:
        server = Server(make_app(), int(port))
    except (PortError, MissingExtraError) as error:
        # A second harness is no fault, and the first one's page shows the reviews of both.
        log.warning("Turns are reviewed, but the reviewer's page is not served: %s", error)
        return None
    return token.link(stack.enter_context(server).url)
