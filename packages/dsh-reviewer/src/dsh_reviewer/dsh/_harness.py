"""The reviewer's side of a harness: its two servers, and the check that the shim has loaded."""

import json
import os
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

from dsh_reviewer._hosts.adapter import Adapter, AdapterOptions
from dsh_reviewer._scorers.base import Scorer
from dsh_reviewer._settings.schema import log
from dsh_reviewer._web import DEFAULT_PORT, create_app
from dsh_support.extras import MissingExtraError
from dsh_support.files import StrPath, write_atomically
from dsh_support.live import SettingsError
from dsh_support.loopback import PortError, Server, Token, json_writes, local_only

from ._bridge import MAX_BODY_BYTES, Bridge
from ._patch import SHIM, write_patch

if TYPE_CHECKING:
    from deepseek_harness import DeepSeekHarness, RunResult  # type: ignore[import-untyped]

Harness = TypeVar("Harness", bound="DeepSeekHarness")

_PATCH_NAME = "dsh-reviewer-launch.yml"


class ShimError(RuntimeError):
    """The harness started without the reviewer's plugin, so its turns would go unreviewed."""


class HarnessReviewer(Adapter):
    """Reviews the turns of any number of harnesses, from a thread of its own, until it is closed.

    It also serves the page and the JSON API on `REVIEWER_HTTP_PORT`, unless `REVIEWER_HTTP` is 0.
    """

    patch: str
    """The path of the patch for `DeepSeekHarness(patches=...)`. It holds this launch's token."""
    page_url: str | None
    """The link to the page, with its token. None if the page is not being served."""

    def __init__(self, scorer: Scorer | None = None, **options: Unpack[AdapterOptions]) -> None:
        super().__init__(scorer, **options)
        self._bridge = Bridge(self._engine)
        self._starting = threading.Lock()
        with ExitStack() as stack:
            token = Token()
            app = local_only(token.required(json_writes(self._bridge, MAX_BODY_BYTES)))
            server = stack.enter_context(Server(app))
            self._config: dict[str, object] = {"url": server.url, "token": token.value}
            # A file, since the agent's shell would inherit an environment variable.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="dsh-reviewer-"))
            self.patch = str(Path(folder, _PATCH_NAME))
            write_atomically(Path(self.patch), write_patch(self._config).encode())
            self.page_url = _serve_page(stack, options.get("home"))
            self._resources = stack.pop_all()

    def start(self, harness: Harness, *, timeout_s: float = 10) -> Harness:
        """Start a harness with the patch, and return it once the plugin has announced itself.

        Raises `ShimError`, and closes the harness, if it has not within `timeout_s`.
        """
        config = harness.client.config
        with self._starting:
            # A harness that is started again still names the patch of its last reviewer.
            others = (patch for patch in config.patches if Path(patch).name != _PATCH_NAME)
            config.patches = (self.patch, *others)
            self._bridge.loaded.clear()
            harness.start()
            try:
                self.require_loaded(timeout_s=timeout_s)
            except ShimError as error:
                error.add_note("\n".join(getattr(harness.client, "_stderr_lines", ())))
                harness.close()
                raise
        return harness

    def require_loaded(self, *, timeout_s: float = 10) -> None:
        """Raise `ShimError` unless a harness has loaded `patch`. `start` calls this."""
        if not self._bridge.loaded.wait(timeout_s):
            raise ShimError(
                f"the harness did not load {SHIM}, so nothing would be reviewed. Check that it "
                "had not been started already, and that no other patch disables or repeats the "
                "row 'dsh-reviewer'"
            )

    def answer(self, result: "RunResult") -> str:
        """The answer to deliver for a run that has just ended.

        `result.final_response` is the session's last message. This is an earlier draft instead,
        if the revisions got worse, were cut off or failed.
        """
        review = self._bridge.latest.get(result.session_id)
        turns = [event["data"]["turn"] for event in result.events if event["type"] == "turn/start"]
        if review is None or turns[-1:] != [review.turn]:
            return str(result.final_response)
        is_unreviewed = review.decision == "steer" and result.finish_reason == "completed"
        return str(result.final_response) if is_unreviewed else review.answer

    def close(self) -> None:
        """Stop serving. A harness that is still running then warns that each turn is unreviewed."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PluginServer(HarnessReviewer):
    """A reviewer that the plugin has started, and that must tell it where to call."""

    def address(self) -> str:
        return json.dumps(self._config)


def _serve_page(stack: ExitStack, home: StrPath | None) -> str | None:
    if os.environ.get("REVIEWER_HTTP", "").strip().lower() in ("0", "false", "no", "off"):
        return None
    port = os.environ.get("REVIEWER_HTTP_PORT", "").strip() or str(DEFAULT_PORT)
    if not port.isdecimal():
        raise SettingsError(f"REVIEWER_HTTP_PORT must be a port, or 0 for any, not {port!r}")
    token = Token()
    try:
        server = Server(create_app(home=home, token=token.value), int(port))
    except (PortError, MissingExtraError) as error:
        # A second harness is no fault, and the first one's page shows the reviews of both.
        log.warning("Turns are reviewed, but the reviewer's page is not served: %s", error)
        return None
    return token.link(stack.enter_context(server).url)
