"""Installing a plugin in one of the harness's profiles, as a bundle.

Only the list of bundles in the profile's `package.json` is edited, so the user's YAML is never
rewritten. A bundle that is listed without its files stops some builds from starting. So the files
are copied, never linked, and they are written before the listing and removed after it.

pnpm empties a profile's `node_modules` when its store or version changes. So a spare copy lies in
the `node_modules` above all profiles, where Node looks next.
"""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock

from dsh_support.files import decode_text, make_private_folder, write_atomically
from dsh_support.live import SettingsError

from .package import Plugin

# What the harness lists in a new profile. It adds these only where there is no manifest.
_TEMPLATES = {
    "web": ("dsh-base", "dsh-web-app"),
    "headless": ("dsh-base", "dsh-headless"),
    "sdk": ("dsh-base", "dsh-sdk-app"),
    "acp": ("dsh-base", "dsh-acp-app"),
    "sdk-minimal": ("dsh-sdk-minimal",),
}
# Nor does it write these beside a manifest that is there, and its own plugins need the second.
_COMPANIONS = {
    "cordis.patch.yml": "[]\n",
    "pnpm-workspace.yaml": "packages: [.]\nnodeLinker: hoisted\nautoInstallPeers: false\n",
}


class Profile:
    """Raises `SettingsError` for a profile that cannot be found or read, and changes nothing."""

    def __init__(self, home: Path, name: str) -> None:
        if not re.fullmatch(r"[^/\\]+", name) or name in (".", "..", "node_modules"):
            raise SettingsError(f"{name!r} is no profile's name; give one such as 'web'")
        self.folder = home / "profiles" / name
        self._manifest = self.folder / "package.json"
        self._lock = FileLock(home / "profiles" / ".python-plugins.lock")
        if name not in _TEMPLATES and not self._manifest.exists():
            raise SettingsError(
                f"there is no profile {name!r} in {self.folder.parent}; create it with dsh first, "
                f"or give one of: {', '.join(_TEMPLATES)}"
            )

    def install(self, plugin: Plugin) -> None:
        make_private_folder(self.folder)
        with self._lock:
            manifest, bundles = self._read()
            if plugin.original in bundles:
                raise SettingsError(
                    f"this profile has {plugin.original}, which does the same job; first run: "
                    f"dsh plugin --profile {self.folder.name} remove {plugin.original}"
                )
            if not self._manifest.exists():
                for name, text in _COMPANIONS.items():
                    if not (self.folder / name).exists():
                        write_atomically(self.folder / name, text.encode())
            for name, text in plugin.files().items():
                for folder in (self.folder, self.folder.parent):
                    write_atomically(_package(plugin, folder) / name, text.encode())
            if plugin.name not in bundles:
                bundles.append(plugin.name)
                self._write(manifest)

    def uninstall(self, plugin: Plugin) -> bool:
        """Whether there was anything to remove."""
        if not self.folder.exists():
            return False
        with self._lock:
            manifest, bundles = self._read()
            if was_listed := plugin.name in bundles:
                bundles[:] = [name for name in bundles if name != plugin.name]
                self._write(manifest)
            if was_copied := (own := _package(plugin, self.folder)).exists():
                shutil.rmtree(own)
            manifests = (path.read_bytes() for path in self.folder.parent.glob("*/package.json"))
            is_needed = any(f'"{plugin.name}"'.encode() in each for each in manifests)
            if not is_needed and (spare := _package(plugin, self.folder.parent)).exists():
                shutil.rmtree(spare)
        return was_listed or was_copied

    def _read(self) -> tuple[dict[str, Any], list[object]]:
        """The manifest, and the list of bundles within it."""
        if not self._manifest.exists():
            name = self.folder.name
            template: list[object] = [f"@deepseek-ai/{each}" for each in _TEMPLATES[name]]
            new = {"name": f"dsh-profile-{name}", "private": True, "dependencies": {}}
            return new | {"dsh": {"profile": {"bundles": template}}}, template
        try:
            manifest = json.loads(decode_text(self._manifest.read_bytes()))
        except ValueError as error:
            raise SettingsError(f"{self._manifest}: is not JSON ({error}); mend it") from None
        match manifest:
            case {"dsh": {"profile": {"bundles": list(bundles)}}}:
                return manifest, bundles
        raise SettingsError(f"{self._manifest}: has no list at dsh.profile.bundles; mend it")

    def _write(self, manifest: dict[str, Any]) -> None:
        text = json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"
        write_atomically(self._manifest, text.encode(errors="backslashreplace"))


def _package(plugin: Plugin, folder: Path) -> Path:
    return folder / "node_modules" / plugin.name
