"""The manifests agree, the namespaces and the map are honest, and importing does nothing."""

import importlib
import re
import subprocess
import sys
import tomllib

import pytest

from tests.manual import ROOT, blocks

PUBLIC = [
    "dsh_judgment",
    "dsh_judgment.testing",
    "dsh_judgment_contract",
    "dsh_policy",
    "dsh_reviewer",
]


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def test_the_bundle_is_the_sum_of_its_members():
    bundle, members = project(ROOT), [project(folder) for folder in (ROOT / "packages").iterdir()]
    needs = {need for member in members for need in member["dependencies"]}
    siblings = {f"{member['name']}=={bundle['version']}" for member in members}
    assert set(bundle["dependencies"]) == needs - siblings
    assert {member["version"] for member in members} == {bundle["version"]}
    for table in ("optional-dependencies", "scripts"):
        assert bundle[table] == {
            k: v for member in members for k, v in member.get(table, {}).items()
        }


@pytest.mark.parametrize("name", PUBLIC)
def test_all_lists_the_public_names(name):
    module = importlib.import_module(name)
    assert all(hasattr(module, public) for public in module.__all__)
    ours = {
        public
        for public, value in vars(module).items()
        if not public.startswith("_") and getattr(value, "__module__", "").startswith("dsh_")
    }
    assert ours <= set(module.__all__)


def test_importing_opens_starts_and_writes_nothing():
    program = f"""
import os, sys, threading

def watch(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("socket.bind", "socket.connect", "os.mkdir", "subprocess.Popen"):
        print(event, arguments)

sys.addaudithook(watch)
import {", ".join(PUBLIC)}
print(threading.active_count())
"""
    assert subprocess.check_output([sys.executable, "-B", "-c", program], text=True) == "1\n"


ARCHITECTURE = "docs/internals/architecture.md"


def drawn_tree():
    """Each package on the architecture page, with the names on each of its lines."""
    (drawing,) = blocks(ARCHITECTURE, "text")
    tree = {}
    for line in drawing.splitlines():
        names = re.split(r" {3,}", line.strip())[0].split()
        if line.startswith(" "):
            tree[next(reversed(tree))].append(set(names))
        else:
            tree[names[0]] = []
    return tree


def test_the_architecture_page_fits_one_screen():
    lines = (ROOT / ARCHITECTURE).read_text(encoding="utf-8").splitlines()
    assert len(lines) <= 45
    assert max(map(len, lines)) <= 110


def test_the_architecture_page_names_every_package():
    assert set(drawn_tree()) == {
        path.parent.name for path in ROOT.glob("packages/*/src/*/py.typed")
    }


@pytest.mark.parametrize("product", ["dsh_judgment", "dsh_reviewer", "dsh_policy"])
def test_the_architecture_page_draws_each_stage_in_its_enforced_order(product):
    (source,) = ROOT.glob(f"packages/*/src/{product}")
    modules = {path.stem for path in source.glob("[!.]*.py")} - {"__init__", "__main__"}
    folders = {path.parent.name for path in source.glob("*/__init__.py")}
    drawn = drawn_tree()[product]
    assert set().union(*drawn) == modules | folders

    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    (layers,) = [
        contract["layers"]
        for contract in tools["importlinter"]["contracts"]
        if contract.get("containers") == [product]
    ]
    assert drawn == [set(layer.split(" | ")) for layer in layers if layer != "__main__"]
