import ast
import pickle
import sys
import tomllib
from pathlib import Path

import dsh_judgment_contract as contract
from tests.manual import ROOT

SOURCES = sorted(Path(contract.__file__).parent.glob("*.py"))
NODES = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text()))]


def is_docstring_or_ellipsis(statement):
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def surface():
    """Every definition, without docstrings or imports."""
    lines = []
    for path in SOURCES:
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                kept = [s for s in node.body if not is_docstring_or_ellipsis(s)]
                kept = [s for s in kept if not isinstance(s, ast.ImportFrom)]
                node.body = kept or [ast.Expr(ast.Constant(...))]
        lines += filter(None, ast.unparse(tree).splitlines())
    return "\n".join(lines) + "\n"


def test_it_depends_on_the_standard_library_alone():
    imported = {n.module for n in NODES if isinstance(n, ast.ImportFrom) and not n.level}
    imported |= {alias.name for n in NODES if isinstance(n, ast.Import) for alias in n.names}
    assert {name.split(".")[0] for name in imported} <= sys.stdlib_module_names
    manifest = tomllib.loads((ROOT / "packages/dsh-judgment-contract/pyproject.toml").read_text())
    assert manifest["project"]["dependencies"] == []


def test_it_has_no_behaviour():
    functions = [n for n in NODES if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)]
    assert functions
    assert all(is_docstring_or_ellipsis(s) for function in functions for s in function.body)
    assert {ast.unparse(n.func) for n in NODES if isinstance(n, ast.Call)} == {"TypeVar"}
    assert not [n for n in NODES if isinstance(n, ast.Lambda | ast.If | ast.For | ast.Try)]
    (error,) = [n for n in NODES if isinstance(n, ast.ClassDef) and n.name == "JudgmentError"]
    assert not set(error.body) & set(functions)


def test_its_names_and_signatures_are_frozen():
    """A change that breaks a caller or an implementer needs a new `api_version`."""
    assert surface() == (Path(__file__).parent / "api_version_1.txt").read_text()


def test_the_error_pickles_with_its_attributes():
    error = contract.JudgmentError("slow down")
    error.code, error.retryable, error.retry_after_ms = "rate-limited", True, 250
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), vars(copy), copy.usage) == ("slow down", vars(error), None)
