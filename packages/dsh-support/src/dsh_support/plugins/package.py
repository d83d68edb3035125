"""The npm package that a plugin is installed as."""

import hashlib
import json
import sys
from pathlib import Path

import msgspec

SCRIPTS = Path(__file__).with_name("js")


class Plugin(msgspec.Struct, frozen=True, kw_only=True):
    program: str
    """The product's command, such as `dsh-policy`."""
    original: str
    """The TypeScript plugin that does the same job. Our route is named after it."""
    folder: Path
    """Holds `host.mjs`, and may hold `client.js` and `contract.d.ts`."""
    page_needs: tuple[str, ...] = ()
    """The optional packages without which the browser half shows nothing."""

    @property
    def name(self) -> str:
        """Of the package and of its row. It differs from the original's, which stays the user's."""
        return f"{self.program}-py"

    def command(self) -> list[str]:
        """What starts the Python side."""
        start = f"from {self.program.replace('-', '_')}._cli import main; main()"
        # -P, because the harness runs in a project's folder, whose files must not be imported.
        return [sys.executable, "-P", "-c", start, "dsh", "serve"]

    def edition(self) -> str:
        """Changes with the scripts, so that a copy which an upgrade has left behind is noticed."""
        return hashlib.sha256(json.dumps(self._scripts()).encode()).hexdigest()[:16]

    def files(self) -> dict[str, str]:
        """The package, by file name. It names this Python and holds no secret."""
        files = self._scripts()
        exports: dict[str, object] = {".": "./index.mjs", "./package.json": "./package.json"}
        dsh: dict[str, object] = {"bundle": {"patch": "./cordis.patch.yml"}}
        if "client.js" in files:
            exports["./client"] = "./client.js"
            dsh["client"] = {"platform": "web"}
        if "contract.d.ts" in files:
            exports["./contract"] = {"types": "./contract.d.ts"}
        manifest = {"name": self.name, "version": "0.0.0", "private": True, "type": "module"}
        documents = {
            "package.json": manifest | {"exports": exports, "dsh": dsh},
            "cordis.patch.yml": [{"insert": [{"id": self.name, "name": self.name}]}],
            # Not in the row, whose config a user's own replaces whole.
            "python.json": self._names() | {"command": self.command(), "edition": self.edition()},
        }
        return files | {name: json.dumps(each, indent=2) + "\n" for name, each in documents.items()}

    def _names(self) -> dict[str, object]:
        return {"name": self.name, "program": self.program, "route": f"/api/{self.original}"}

    def _scripts(self) -> dict[str, str]:
        own = (self.folder / name for name in ("host.mjs", "client.js", "contract.d.ts"))
        paths = [*sorted(SCRIPTS.glob("*.mjs")), *filter(Path.exists, own)]
        scripts = {path.name: path.read_text(encoding="utf-8") for path in paths}
        if "client.js" in scripts:
            # The page loads one classic script for each plugin.
            frame = (SCRIPTS / "frame.js").read_text(encoding="utf-8")
            start = f"load({json.dumps(self._names())}, show)"
            scripts["client.js"] = f"(() => {{\n{frame}\n{scripts['client.js']}\n{start}\n}})()\n"
        return scripts
