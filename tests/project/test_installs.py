"""What users install works in a clean environment, away from the checkout."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.manual import ROOT, blocks
from tests.relay import python_side

pytestmark = [pytest.mark.install, pytest.mark.timeout(1200)]

SIBLINGS = ["dsh-judgment-contract", "dsh-support"]
MEMBERS = [*SIBLINGS, "dsh-judgment", "dsh-reviewer", "dsh-policy"]
HOSTS = ["pydantic", "langchain", "openai", "anthropic", "mcp", "deepseek", "starlette", "pycurl"]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The path of a member's wheel, built from its source distribution."""
    folder = tmp_path_factory.mktemp("dist")
    for member in MEMBERS:
        run("uv", "build", "--out-dir", folder, ROOT / "packages" / member)
    return lambda member: next(folder.glob(f"{member.replace('-', '_')}-*.whl"))


@pytest.fixture
def scripts(tmp_path):
    """The `bin` folder of an environment that holds only pip."""
    run(sys.executable, "-m", "venv", tmp_path / "clean")
    return tmp_path / "clean/bin"


def assert_the_readme_command_judges(scripts):
    (command,) = [
        block for block in blocks("README.md", "sh") if "uv run dsh-judgment ask" in block
    ]
    _, _, program, *arguments = shlex.split(command.replace("\\\n", ""), comments=True)
    assert "team: billing" in run(scripts / program, *arguments)


@pytest.mark.parametrize("member", MEMBERS)
def test_each_wheel_runs_its_readme_with_only_its_own_dependencies(wheel, scripts, member):
    wanted = [member] if member in SIBLINGS else [*SIBLINGS, member]
    run(scripts / "pip", "install", *map(wheel, wanted))
    examples = blocks(f"packages/{member}/README.md")
    assert examples
    run(scripts / "python", "-c", "\n".join(examples))
    installed = run(scripts / "pip", "list", "--format=freeze").lower()
    assert not [host for host in HOSTS if host in installed]
    if member not in SIBLINGS:
        assert "Commands:" in run(scripts / member, "--help")


@pytest.mark.parametrize("member", [name for name in MEMBERS if name not in SIBLINGS])
def test_each_wheel_installs_its_whole_plugin(wheel, scripts, home, member, monkeypatch):
    monkeypatch.setenv("REVIEWER_HTTP", "0")
    run(scripts / "pip", "install", *map(wheel, [*SIBLINGS, member]))
    said = run(scripts / member, "dsh", "install")
    assert ("pip install jinja2 starlette" in said) == (member != "dsh-policy")
    package = home / f"profiles/web/node_modules/{member}-py"
    from_wheel = {path.name: path.read_bytes() for path in package.iterdir()}
    with python_side(json.loads(from_wheel["python.json"])["command"]) as relay:
        assert member == "dsh-policy" or "pip install" in relay.visit("/").json()["error"]

    run(Path(sys.executable).with_name(member), "dsh", "install")
    differing = [
        path.name for path in package.iterdir() if path.read_bytes() != from_wheel.get(path.name)
    ]
    assert differing == ["python.json"]
    run(scripts / member, "dsh", "uninstall")
    assert not package.exists()


def test_the_wheels_judge_locally_once_the_extra_is_installed(wheel, scripts):
    run(scripts / "pip", "install", *map(wheel, [*SIBLINGS, "dsh-judgment"]))
    ask = [scripts / "dsh-judgment", "ask", "Hello", "--noul", "Is it?", "--preset", "local"]
    (line,) = subprocess.run(ask, capture_output=True, text=True, check=False).stderr.splitlines()
    assert "pip install 'ctranslate2" in line
    run(scripts / "pip", "install", *map(wheel, SIBLINGS), f"{wheel('dsh-judgment')}[local]")
    assert_the_readme_command_judges(scripts)


def test_an_ask_works_when_pip_may_take_prereleases(wheel, scripts, serve):
    run(scripts / "pip", "install", "--pre", *map(wheel, [*SIBLINGS, "dsh-judgment"]))
    reply = {"model": "m", "answers": {"it": {"type": "noul", "noul": 0.75}}}
    server = serve(lambda exchange: exchange.reply(reply))
    ask = ["ask", "Hello", "--noul", "it=Is it?", "--preset", "llama-cpp", "--base-url", server.url]
    assert "75% yes" in run(scripts / "dsh-judgment", *ask)


def test_the_bundle_installs_from_a_git_url(scripts):
    (documented,) = re.findall(r'"(dsh-sdk\S* @ \S+)"', (ROOT / "README.md").read_text("utf-8"))
    run(scripts / "pip", "install", documented.replace("/path/to/clone", quote(str(ROOT))))
    assert_the_readme_command_judges(scripts)
    for command in ("dsh-reviewer", "dsh-policy"):
        assert "Commands:" in run(scripts / command, "--help")
