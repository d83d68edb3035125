"""The page and the examples, run as they are printed, and what a base install brings."""

import runpy
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest

from tests.manual import ROOT, run_examples

HOSTS = {"pydantic_ai": "pydantic_ai", "langchain": "langchain", "openai_agents": "agents"}


def in_a_thread(function, *args):
    """The frameworks' sync calls leave an event loop behind in their thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def test_the_frameworks_page(model, monkeypatch, capsys):
    scripted = model(["Weak.", "Good."] * 4, [40, 90] * 4)
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        monkeypatch.setenv(name, scripted.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    in_a_thread(run_examples, "docs/guides/frameworks.md")
    assert capsys.readouterr().out == "Good.\n" * 3 + "[('steer', 40), ('pass', 90)]\n"


@pytest.mark.parametrize("host", HOSTS)
def test_each_example_hides_a_refusal_and_a_draft(host, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    in_a_thread(runpy.run_path, str(ROOT / f"examples/host_{host}.py"))
    assert capsys.readouterr().out == "[steer: 35]\n[pass: 92]\nAbout 300,000 km/s. (2 messages)\n"


@pytest.mark.parametrize(("adapter", "library"), HOSTS.items())
def test_a_missing_framework_is_named(adapter, library, monkeypatch):
    monkeypatch.delitem(sys.modules, f"dsh_reviewer.{adapter}", raising=False)
    for name in [library, *(name for name in sys.modules if name.startswith(f"{library}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(
        ImportError, match=r"pip install (pydantic-ai-slim|langchain|openai-agents)"
    ):
        import_module(f"dsh_reviewer.{adapter}")


def test_a_base_install_neither_requires_nor_imports_a_host():
    hosts = ("pydantic", "langchain", "langgraph", "agents", "openai", "deepseek", "mcp")
    for manifest in ROOT.glob("packages/*/pyproject.toml"):
        required = tomllib.loads(manifest.read_text())["project"]["dependencies"]
        assert not [line for line in required if line.startswith(hosts)]
    script = "import sys, dsh_judgment, dsh_policy, dsh_reviewer.dsh; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not [name for name in loaded if name.startswith(hosts)]
