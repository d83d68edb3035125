"""Lists each public name that has no docstring, and fails if there is one.

    python -m tests.docstrings

A method may inherit its docstring, from our own class or a framework's. A class documents its
attributes, so they are not listed.
"""

import sys

import griffe

from docs._site.hooks import public_modules

FRAMEWORKS = ("agents.", "langchain", "pydantic_ai.")


def is_documented(member):
    if member.docstring:
        return True
    owner = member.final_target.parent if member.is_alias else member.parent
    bases = owner.mro() if owner.is_class else []
    return any(member.name in base.members and base[member.name].docstring for base in bases)


def extends_a_framework(cls):
    return any(base.canonical_path.startswith(FRAMEWORKS) for base in cls.bases)


def public_members():
    loader = griffe.GriffeLoader()
    for package in {"dsh_support", *(name.partition(".")[0] for name in public_modules())}:
        loader.load(package)
    loader.expand_wildcards(loader.modules_collection["dsh_judgment"])
    for name in public_modules():
        module = loader.modules_collection[name]
        for member in (module[str(export)] for export in module.exports):
            yield member
            if member.is_class and not extends_a_framework(member):
                for inner in member.all_members.values():
                    if inner.is_function and not inner.name.startswith("_"):
                        yield inner


if __name__ == "__main__":
    missing = {each.canonical_path for each in public_members() if not is_documented(each)}
    if missing:
        sys.exit("These public names have no docstring:\n" + "\n".join(sorted(missing)))
