"""Installs each program once, into the user's cache, and gives it an environment of its own.

`python -m tests.real.programs NAME...` installs them ahead of the tests. It needs micromamba.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dsh-sdk" / "real"
# Taken at import, because the tests drop the proxy settings that an installer may need.
SHELL = dict(os.environ)

KEY = "dummy"
NODE = "nodejs=24"
PNPM = "pnpm@10"
DSH = {
    "dependencies": {"@deepseek-ai/dsh": "0.1.0-rc.8"},
    # With later releases of these, it exits asking for the HMR service.
    "pnpm": {
        "overrides": {
            "@deepseek-ai/cordis": "4.0.1",
            "@deepseek-ai/cordis-plugin-group": "1.0.1",
            "@deepseek-ai/cordis-plugin-hmr": "1.0.16",
            "@deepseek-ai/cordis-plugin-include": "1.0.6",
            "@deepseek-ai/cordis-plugin-loader": "1.0.2",
            "@deepseek-ai/cordis-plugin-timer": "1.1.3",
        }
    },
}
MANIFESTS = {
    "dsh": DSH,
    "tsc": {"dependencies": {"typescript": "5.9.3"}},
    "codex": {"dependencies": {"@openai/codex": "0.177.4"}},
    "gemini": {"dependencies": {"@google/gemini-cli": "0.72.0"}},
}


def cached(name, recipe, build):
    """The folder that `build` filled. A changed recipe or an unfinished install builds anew."""
    digest = hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:8]
    folder = CACHE / f"{name}-{digest}"
    with FileLock(f"{folder}.lock"):
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            (folder / ".complete").touch()
    return folder


def node_folder():
    """Where `node` and `pnpm` are."""

    def build(folder):
        create = ["micromamba", "create", "--yes", "--quiet", "--channel=conda-forge"]
        subprocess.run([*create, "--prefix", folder, NODE], env=SHELL, check=True)
        add = ["npm", "install", "--global", "--ignore-scripts", "--prefix", folder, PNPM]
        subprocess.run(add, env=_with_path(folder / "bin"), check=True)

    return cached("node", [NODE, PNPM], build) / "bin"


def npm_program(name):
    """The command of one of MANIFESTS. No package's install script is run."""

    def build(folder):
        folder.mkdir()
        (folder / "package.json").write_text(json.dumps(MANIFESTS[name]))
        install = ["pnpm", "install", "--ignore-scripts", "--reporter=append-only"]
        subprocess.run(install, cwd=folder, env=_with_path(node_folder()), check=True)

    return cached(name, MANIFESTS[name], build) / "node_modules" / ".bin" / name


def environment(home, *, node):
    """All that a program inherits: no key, proxy or setting of the developer's."""
    path = f"{node_folder()}{os.pathsep}{os.defpath}" if node else os.defpath
    return {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8", "DO_NOT_TRACK": "1"}


def _with_path(folder):
    return SHELL | {"PATH": f"{folder}{os.pathsep}{SHELL['PATH']}"}


if __name__ == "__main__":
    for program in sys.argv[1:]:
        print(npm_program(program))
