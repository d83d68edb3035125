"""Parsing the TOML, JSON and YAML files that people write. No error quotes a value."""

import json
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from dsh_judgment._strict_json import Repeated, unless_repeated
from dsh_support.extras import needs


def parser_for(name: str | PurePath) -> Callable[[str], Any] | None:
    return _PARSERS.get(PurePath(name).suffix.lower())


def parse_document(text: str, name: str | PurePath) -> Any:
    """Parse by the file's extension. Raises `ValueError`."""
    parse = parser_for(name)
    if parse is None:
        raise ValueError("its name must end in .toml, .json, .yaml or .yml")
    try:
        return parse(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = unless_repeated(pairs)
    if isinstance(mapping, Repeated):
        raise ValueError(f"the key {mapping.key!r} is given twice; remove one")
    return mapping


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_distinct)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"not valid JSON: {error.msg} (at {place})") from None


def _parse_toml(text: str) -> Any:
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"not valid TOML: {error}") from None


def _parse_yaml(text: str) -> Any:
    with needs("A YAML file", "pyyaml"):
        import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            # Keys stay as written, or the options `yes` and `no` would turn into booleans.
            _distinct([(str(key.value), None) for key, _ in node.value])
            self.flatten_mapping(node)
            return {str(key.value): self.construct_object(item, True) for key, item in node.value}

    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = f" (at line {error.problem_mark.line + 1})" if error.problem_mark else ""
        raise ValueError(f"not valid YAML: {error.problem}{line}") from None
    except yaml.YAMLError:
        raise ValueError("not valid YAML: it holds a control character") from None


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".toml": _parse_toml,
    ".json": parse_json,
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
}
