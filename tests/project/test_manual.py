"""The manual holds together: its links lead somewhere, and its examples are run."""

import ast
import re
from functools import cache

import pytest

from tests.manual import ROOT, blocks

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, *sorted(ROOT.glob("packages/*/README.md"))]


def name(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def links(page):
    """The file and the anchor of each link within the repository."""
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def pages_run_by(module):
    """What a test module gives to `run_examples`: a literal, a constant or a parameter."""
    constants = {
        ast.unparse(node.targets[0]): node.value
        for node in module.body
        if isinstance(node, ast.Assign)
    }
    for test in module.body:
        if not getattr(test, "name", "").startswith("test_"):
            continue
        values = constants | {
            mark.args[0].value: mark.args[1]
            for mark in test.decorator_list
            if ast.unparse(mark).startswith("pytest.mark.parametrize('")
        }
        for call in ast.walk(test):
            match [call.func, *call.args] if isinstance(call, ast.Call) else None:
                case [ast.Name("run_examples"), page, *_] | [_, ast.Name("run_examples"), page]:
                    given = ast.walk(values.get(ast.unparse(page), page))
                    yield from (node.value for node in given if isinstance(node, ast.Constant))


@cache
def pages_run():
    sources = (file.read_text(encoding="utf-8") for file in ROOT.glob("tests/**/test_*.py"))
    modules = (ast.parse(source) for source in sources if "run_examples" in source)
    return {page for module in modules for page in pages_run_by(module)}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in links(page):
        assert file.exists(), file
        assert not anchor or anchor in anchors(file), f"{file.name}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_page_named_in_text_exists_and_none_installs_us_by_name(page):
    for named in re.findall(r"`(docs/\S+\.md)`", prose(page)):
        assert (ROOT / named).exists(), named
    text = page.read_text(encoding="utf-8")
    assert not re.search(r"(pip install|uv add|uvx) ['\"]?dsh-(?!\S+ @ )", text)


def test_the_contents_list_every_page():
    contents = ROOT / "docs/README.md"
    assert set(MANUAL) - {file for file, _ in links(contents)} == {contents}


# test_readme.py holds the Chinese README to the English one's code, and test_installs.py runs
# each package's README from its wheel.
@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL], ids=name)
def test_a_test_runs_every_python_example(page):
    fences = re.findall(r"(?i)(?:```|~~~) *py", page.read_text(encoding="utf-8"))
    assert len(blocks(name(page))) == len(fences), "open each example with ```python, unindented"
    english = name(page).replace(".zh.md", ".md")
    assert blocks(name(page)) == blocks(english), "a translation keeps its original's code"
    assert not fences or english in pages_run(), "no test gives this page to run_examples"
