"""The manifests agree, `__all__` is complete, and importing does nothing."""

import importlib
import subprocess
import sys
import tomllib

import pytest

from tests.manual import ROOT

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


def test_no_source_file_is_over_500_lines():
    sources = ROOT.glob("packages/*/src/**/*.py")
    assert not [path for path in sources if path.read_bytes().count(b"\n") > 500]
