"""Every check of the project. Plain `nox` runs those that CI runs."""

import os

import nox

nox.options.default_venv_backend = "uv"
# A Python that is not installed is skipped, except in CI, where nox makes that a failure.
nox.options.download_python = "never"

PROJECT = nox.project.load_toml()
PYTHONS = nox.project.python_versions(PROJECT)
# The harness is a 320 MB runtime, so only its own session installs it.
EXTRAS = sorted(PROJECT["project"]["optional-dependencies"].keys() - {"dsh"})
OPT_IN = "llama or harness or install or agents or dsh_web"


def install(session, *groups, extras=EXTRAS, options=()):
    """The bundle from this checkout, with extras and dependency groups."""
    bundle = f".[{','.join(extras)}]" if extras else "."
    tools = nox.project.dependency_groups(PROJECT, *groups)
    session.install("--compile-bytecode", *options, "--editable", bundle, *tools)


def pytest(session, selection, *options):
    workers = min(os.cpu_count() or 1, 4)
    parallel = [f"--numprocesses={workers}", "--dist=loadfile"]
    session.run("pytest", "-q", *parallel, "-m", selection, *options, *session.posargs)


@nox.session
def lint(session):
    """ruff on all code, and the rule that the three products never import one another."""
    install(session, "lint", extras=())
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache")


@nox.session
def types(session):
    """mypy --strict on the source; uses, misuses and the manual under mypy and pyright."""
    # Its source has the same types as its wheel, without the 150 MB of Claude Code.
    install(session, "types", "test", "hosts", "agents", options=["--no-binary=claude-agent-sdk"])
    session.install("--no-deps", PROJECT["project"]["optional-dependencies"]["dsh"][0])
    session.run("mypy")
    session.run("mypy", "tests/typing")
    session.run("pyright", "--project", "tests/typing")
    session.run("python", "-m", "tests.typed_examples")


@nox.session(python=PYTHONS)
def tests(session):
    """The suite. The local model and the browser are tested on the oldest Python alone."""
    install(session, "test", "hosts")
    slow = "" if session.python == PYTHONS[0] else " or model or browser"
    pytest(session, f"not ({OPT_IN}{slow})")


@nox.session(python=PYTHONS[0])
def lowest(session):
    """The suite on the lowest dependencies, without the frameworks, which would raise them."""
    extras = sorted(set(EXTRAS) - {"langchain", "openai-agents", "pydantic-ai"})
    install(session, "test", extras=extras, options=["--resolution=lowest-direct"])
    pytest(session, f"not ({OPT_IN} or model or browser)", "--ignore=tests/hosts")


@nox.session
def wheels(session):
    """Build the wheels, and use each, and the bundle, from a clean environment."""
    install(session, "test", extras=())
    session.run("pytest", "-q", "-m", "install", "tests/project/test_installs.py", *session.posargs)


@nox.session(default=False)
def llama(session):
    """Against real llama.cpp servers. It downloads a small model."""
    install(session, "test", "hosts", "llama")
    session.run("pytest", "-q", "-m", "llama", *session.posargs)


@nox.session(default=False)
def harness(session):
    """Against the real DeepSeek Harness."""
    install(session, "test", "hosts", extras=[*EXTRAS, "dsh"])
    session.run("pytest", "-q", "-m", "harness", *session.posargs)


@nox.session(default=False)
def dsh_web(session):
    """Against the real `dsh web`, in Chromium. It needs micromamba, to install Node."""
    install(session, "test")
    session.run("python", "-m", "tests.real.programs", "dsh", "tsc")
    session.run("pytest", "-q", "-m", "dsh_web", "tests/real", *session.posargs)


@nox.session(default=False)
def agents(session):
    """Against the real Claude Agent SDK, Codex and Gemini CLI. It needs micromamba too."""
    install(session, "test", "agents")
    session.run("python", "-m", "tests.real.programs", "codex", "gemini")
    session.run("pytest", "-q", "-m", "agents", "tests/real", *session.posargs)


@nox.session(python="3.12", default=False)
def bench(session):
    """A benchmark, by its name under benchmarks/: `nox -s bench -- policy`."""
    install(session, "bench")
    name, *arguments = session.posargs or ["judgment"]
    session.run("python", "-m", f"benchmarks.{name}", *arguments)
