"""Both builds of DeepSeek Harness: npm's, whose page works, and the Python runtime."""

import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.real.programs import KEY, environment, npm_program

# Telemetry, and all else that reaches the network.
OFFLINE = {"npm": ["session-telemetry-otel", "web-search-deepseek"]}
OFFLINE["python"] = [
    *OFFLINE["npm"],
    "session-log-deepseek",
    "plugin-package-inventory-deepseek",
    "deepseek-account",
    "llm-deepseek-account",
    "web-deepseek-api",
    "web-fetch-http",
    "tool-web",
]
START_SECONDS = 120


@dataclass
class Web:
    link: str
    """As printed: on the Python runtime it holds the token that logs in."""
    log: Path

    @property
    def origin(self):
        return "/".join(self.link.split("/")[:3])


class Dsh:
    """One build, with `home` as its DSH_HOME. Its HOME and its workspace are in `folder`."""

    def __init__(self, build, home, folder, model_url):
        self.build, self.home, self.folder = build, home, folder
        self.workspace = folder / "workspace"
        self.workspace.mkdir()
        # The page offers HOME as the workspace. The Python runtime unpacks itself into HOME.
        npm = build == "npm"
        self.env = environment(self.workspace if npm else folder, node=npm)
        self.env.update(
            DSH_HOME=str(home),
            DSH_TELEMETRY_DISABLED="1",
            DEEPSEEK_API_KEY=KEY,
            DEEPSEEK_BASE_URL=model_url,
            REVIEWER_HTTP="0",
        )
        self._rows = [{"id": row, "disabled": True} for row in OFFLINE[build]]

    def add_plugin(self, package, **config):
        """Load the npm package in this folder in every profile. No file of the user's changes."""
        name = json.loads((package / "package.json").read_bytes())["name"]
        shutil.copytree(package, self.home / "profiles" / "node_modules" / name)
        self.patch({"insert": [{"id": name, "name": name, "config": config}]})

    def patch(self, *rows):
        """Rows for the next start, applied after the profile's own."""
        self._rows += rows

    @contextmanager
    def web(self):
        """Serve the `web` profile on a free port."""
        log = self.folder / "web.log"
        command = [self._program(), "web", "--patch", self._patch_file(), "--no-open", "--port=0"]
        options = {"cwd": self.workspace, "env": self.env, "stdin": subprocess.DEVNULL}
        with (
            log.open("wb") as output,
            subprocess.Popen(command, stdout=output, stderr=output, **options) as process,
        ):
            try:
                yield Web(_printed_link(process, log), log)
            finally:
                process.kill()

    def sdk(self, **options):
        """The Python runtime's own client, not yet started. It passes on `os.environ` too."""
        from deepseek_harness import DeepSeekHarness

        return DeepSeekHarness(
            dsh_home=str(self.home),
            cwd=str(self.workspace),
            env=self.env,
            patches=(self._patch_file(),),
            initialize_timeout_seconds=START_SECONDS,
            **options,
        )

    def _program(self):
        if self.build == "npm":
            return npm_program("dsh")
        from deepseek_harness_runtime import bundled_runtime_path

        return bundled_runtime_path()

    def _patch_file(self):
        path = self.folder / "patch.yml"
        path.write_text(json.dumps(self._rows))
        return str(path)


def _printed_link(process, log):
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if found := re.search(r"dsh web: (http://127\.0\.0\.1:\S+)\s", log.read_text()):
            return found[1]
        time.sleep(0.1)
    raise RuntimeError(f"dsh web did not start:\n{log.read_text()[-4000:]}")
