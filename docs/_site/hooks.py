"""MkDocs hooks that let the manual stay plain Markdown, which also reads well as files.

They take the navigation from docs/README.md, add an API page for each public module, and bring in
every file outside docs/ that a page links to.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")
FENCE = re.compile(r"(?ms)(^```.*?^```)")
DOWNLOADS = (".csv", ".png")


def public_modules():
    """Each module that has `__all__`, and no underscore at the start of any part of its name."""
    for source in sorted(ROOT.glob("packages/*/src")):
        for path in sorted(source.rglob("*.py"), key=lambda path: (len(path.parts), path)):
            name = ".".join(path.relative_to(source).with_suffix("").parts)
            name = name.removesuffix(".__init__")
            is_private = "._" in name or name.startswith("dsh_support")
            if not is_private and "\n__all__" in path.read_text(encoding="utf-8"):
                yield name


def navigation():
    """A tab for each heading of the contents, with a group for each bold row and the reference."""
    tabs, seen = [], set()
    contents = (ROOT / "docs/README.md").read_text(encoding="utf-8")
    for section in contents.split("\n## ")[1:]:
        title, *lines = section.splitlines()
        entries, reference = [], []
        group = entries
        for line in lines:
            if heading := re.match(r"\| \*\*(.+?)\*\*", line):
                entries.append({heading[1]: (group := [])})
            for page in LINK.findall(line):
                if page not in seen and not page.startswith("../"):
                    seen.add(page)
                    (reference if page.startswith("reference/") else group).append(page)
        tabs.append({title: [*entries, {"Reference": reference}] if reference else entries})
    api = [f"api/{module}.md" for module in public_modules()]
    home = [{"Contents": "README.md"}, *(f"repository/{n}.md" for n in ("README", "CHANGELOG"))]
    return [{"Home": home}, *tabs, {"API": api}]


def site_path(path):
    """Where a file of the repository is on the site."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return f"repository/{path}" + ("" if path.endswith((".md", *DOWNLOADS)) else ".md")


def repository_path(page):
    return page.removeprefix("repository/") if page.startswith("repository/") else f"docs/{page}"


def relinked(markdown, page, change):
    """The page, with `change` applied to the repository path of each link outside its examples."""
    folder = posixpath.dirname(repository_path(page))
    parts = FENCE.split(markdown)
    parts[::2] = [
        LINK.sub(lambda link: change(posixpath.normpath(f"./{folder}/{link[0]}")), prose)
        for prose in parts[::2]
    ]
    return "".join(parts)


def as_page(path):
    text = (ROOT / path).read_text(encoding="utf-8")
    if path.endswith(".md"):
        return text
    language = Path(path).suffix.lstrip(".") or "text"
    return f"---\nsearch:\n  exclude: true\n---\n# `{path}`\n\n`````{language}\n{text}`````\n"


def on_config(config):
    config.nav = navigation()


def on_files(files, config):
    unread = files.documentation_pages()

    def include(path):
        uri = site_path(path)
        if uri not in files.src_uris and (ROOT / path).is_file():
            content = (ROOT / path).read_bytes() if path.endswith(DOWNLOADS) else as_page(path)
            files.append(file := File.generated(config, uri, content=content))
            if path.endswith(".md"):
                unread.append(file)
        return path

    for file in unread:
        relinked(file.content_string, file.src_uri, include)
    for module in public_modules():
        content = f"# {module}\n\n::: {module}\n"
        files.append(File.generated(config, f"api/{module}.md", content=content))


def on_page_markdown(markdown, page, **_):
    uri = page.file.src_uri
    folder = posixpath.dirname(uri) or "."
    markdown = relinked(markdown, uri, lambda path: posixpath.relpath(site_path(path), folder))
    # GitHub needs a pipe to be escaped in a table's code, where MkDocs would show the backslash.
    return re.sub(r"(?m)^\|.*", unescape_code, markdown)


def unescape_code(row):
    return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])
