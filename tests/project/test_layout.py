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
PRODUCTS = ["dsh_judgment", "dsh_reviewer", "dsh_policy"]


def source_of(package):
    (source,) = ROOT.glob(f"packages/*/src/{package}")
    return source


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


def test_the_architecture_page_names_each_folder_of_the_plumbing():
    folders = {path.parent.name for path in source_of("dsh_support").glob("*/__init__.py")}
    assert set().union(*drawn_tree()["dsh_support"]) == folders


@pytest.mark.parametrize("product", PRODUCTS)
def test_the_architecture_page_draws_each_stage_in_its_enforced_order(product):
    source = source_of(product)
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


@pytest.mark.parametrize("product", PRODUCTS)
def test_a_product_has_at_most_four_loose_private_modules(product):
    loose = [path.name for path in source_of(product).glob("_[!_]*.py")]
    assert len(loose) <= 4, loose


@pytest.mark.parametrize("product", PRODUCTS)
def test_each_folder_of_tests_is_named_for_one_of_the_source(product):
    def folders(root):
        return {path.parent.name.lstrip("_") for path in root.glob("*/**/__init__.py")}

    tested = folders(ROOT / "tests" / product.removeprefix("dsh_"))
    assert tested
    assert tested <= folders(source_of(product))


def test_no_source_file_is_over_500_lines():
    sources = ROOT.glob("packages/*/src/**/*.py")
    assert not [path for path in sources if path.read_bytes().count(b"\n") > 500]


def test_only_the_client_knows_its_router():
    source = source_of("dsh_judgment")
    outside = (path for path in source.rglob("*.py") if path.parent.name != "_client")
    assert not [path for path in outside if re.search(rb"(?<!self)\._router\b", path.read_bytes())]
