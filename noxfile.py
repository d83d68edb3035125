"""Every check of the project. Plain `nox` runs `check`, and .ci/run lists what CI adds."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import nox

nox.options.default_venv_backend = "uv"
# A Python that is not installed is skipped, except in CI, where nox makes that a failure.
nox.options.download_python = "never"

PROJECT = nox.project.load_toml()
PYTHONS = nox.project.python_versions(PROJECT)
THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# The harness is a 320 MB runtime, so only its own session installs it.
EXTRAS = sorted(PROJECT["project"]["optional-dependencies"].keys() - {"dsh"})
OPT_IN = "llama or harness or install or agents or dsh_web"


def install(session, *groups, extras=EXTRAS, options=()):
    """The bundle from this checkout, with extras and dependency groups."""
    bundle = f".[{','.join(extras)}]" if extras else "."
    tools = nox.project.dependency_groups(PROJECT, *groups)
    session.install(*options, "--editable", bundle, *tools)
    # Many containers set this, and then every process that a test starts compiles its imports.
    session.env["PYTHONDONTWRITEBYTECODE"] = None


def install_for_checkers(session):
    # Its source has the same types as its wheel, without the 150 MB of Claude Code.
    from_source = ["--no-binary=claude-agent-sdk"]
    install(session, "lint", "types", "test", "hosts", "agents", options=from_source)
    session.install("--no-deps", PROJECT["project"]["optional-dependencies"]["dsh"][0])


def run_linters(session):
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache")


def run_type_checkers(session, *, silent=False):
    session.run("mypy", silent=silent)
    session.run("mypy", "tests/typing", silent=silent)
    session.run("pyright", "--project", "tests/typing", silent=silent)
    session.run("python", "-m", "tests.typed_examples", silent=silent)


def pytest(session, selection, *options):
    # One more worker than cores, because many tests wait for a server or a timer.
    workers = min((os.cpu_count() or 1) + 1, 6)
    parallel = [f"--numprocesses={workers}", "--dist=loadfile", "--no-loadscope-reorder"]
    session.run("pytest", "-q", *parallel, "-m", selection, *options, *session.posargs)


@nox.session
def check(session):
    """Lint, types and the suite, on this Python and in one environment."""
    install_for_checkers(session)
    run_linters(session)
    # The type checkers use one core, so they run beside the suite and print only if they fail.
    with ThreadPoolExecutor() as pool:
        typed = pool.submit(run_type_checkers, session, silent=True)
        pytest(session, f"not ({OPT_IN})")
        typed.result()


@nox.session(default=False)
def lint(session):
    """ruff on all code, and the rules on what may import what."""
    install(session, "lint", extras=())
    run_linters(session)


@nox.session(default=False)
def types(session):
    """mypy --strict on the source; uses, misuses and the manual under mypy and pyright."""
    install_for_checkers(session)
    run_type_checkers(session)


@nox.session(default=False)
def tests(session):
    """The suite alone, on this Python: `nox -s tests -- tests/policy`."""
    install(session, "test", "hosts")
    pytest(session, f"not ({OPT_IN})")


@nox.session(default=False)
def docs(session):
    """Build the manual into site/. Any warning or missing docstring is a failure."""
    install(session, "docs", extras=())
    session.run("python", "-m", "tests.docstrings")
    session.run("mkdocs", *(session.posargs or ["build", "--strict"]))


@nox.session(python=[each for each in PYTHONS if each != THIS_PYTHON], default=False)
def matrix(session):
    """The suite on every other supported Python, without the real models and the browser."""
    install(session, "test", "hosts")
    pytest(session, f"not ({OPT_IN} or model or browser)")


@nox.session(python=PYTHONS[0], default=False)
def lowest(session):
    """The suite on the lowest dependencies, without the frameworks, which would raise them."""
    extras = sorted(set(EXTRAS) - {"langchain", "openai-agents", "pydantic-ai"})
    install(session, "test", extras=extras, options=["--resolution=lowest-direct"])
    pytest(session, f"not ({OPT_IN} or model or browser)", "--ignore=tests/hosts")


@nox.session(default=False)
def wheels(session):
    """Build the wheels, and use each, and the bundle, from a clean environment."""
    install(session, "test", extras=())
    session.run("pytest", "-q", "-m", "install", "tests/project/test_installs.py", *session.posargs)


@nox.session(default=False)
def wine(session):
    """The suite on Windows's Python, under Wine. tests/wine.py says what it needs."""
    session.install("filelock")
    selection = f"not ({OPT_IN} or model or browser)"
    session.run("python", "-m", "tests.wine", "-q", "-m", selection, *session.posargs)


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
