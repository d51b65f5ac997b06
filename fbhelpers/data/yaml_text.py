"""Parse YAML that a user typed, with limits: a few lines can nest without end, or expand into millions of values."""

import textwrap
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from fbhelpers.errors import InputError

MAX_BYTES = 1_000_000
_MAX_DEPTH = 20


def parse_yaml(text: str | bytes, loader: type[yaml.BaseLoader | yaml.SafeLoader] = yaml.BaseLoader) -> Any:
    """Parse YAML, or raise `yaml.YAMLError`. With the default loader, every value stays text."""
    too_large = yaml.YAMLError(f"it has over {MAX_BYTES:,} characters, counting what its aliases stand for")
    if len(text) > MAX_BYTES:
        raise too_large
    size = 0
    anchored: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            anchored[anchor] = size - before
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1
            size += anchored[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += anchored.get(event.anchor, 1)
        if len(open_collections) > _MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested over {_MAX_DEPTH} levels deep")
        if size > MAX_BYTES:
            raise too_large
    return yaml.load(text, loader)


def repeated_key(text: str | bytes, nested: bool = True) -> str | None:
    """Find the first key that a mapping has twice, which YAML accepts silently. Call `parse_yaml` on the text first."""
    nodes = [yaml.compose(text, yaml.BaseLoader)]
    for node in nodes:
        if isinstance(node, yaml.MappingNode):
            counts = Counter(str(key.value) for key, _ in node.value)
            for name, count in counts.items():
                if count > 1:
                    return name
            if nested:
                nodes += [value for _, value in node.value]
    return None


def read_document(path: Path, format_name: str, newest: int, advice: str) -> dict[str, Any]:
    """Read a file that `write_document` wrote, without its format and version. `advice` says how to get one."""
    try:
        text = path.read_bytes()
        values = parse_yaml(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path} as YAML in UTF-8 or UTF-16: {error}") from None
    noun = format_name.removeprefix("fbhelpers ")
    if not isinstance(values, dict) or values.pop("format", None) != format_name:
        raise InputError(f"{path} is not a {noun} file: it lacks the line 'format: {format_name}'. {advice}")
    version = values.pop("version", None)
    if version not in map(str, range(1, newest + 1)):
        raise InputError(
            f"{path} has {noun} format version {version}, and this fbhelpers reads versions up to {newest}. Upgrade it."
        )
    name = repeated_key(text)
    if name:
        raise InputError(f"{path} sets {name} twice. Keep one of the lines.")
    return values


def write_document(format_name: str, version: int, values: Mapping[str, Any], comments: Mapping[str, str]) -> str:
    """Write YAML for people to edit, with a comment above each of the fields that has one."""
    lines = []
    for name, value in {"format": format_name, "version": version, **values}.items():
        if name in comments:
            lines += ["\n", *(f"# {line}\n" for line in textwrap.wrap(comments[name], 118))]
        is_nested = isinstance(value, list) or (
            isinstance(value, dict) and any(isinstance(item, list | dict) for item in value.values())
        )
        style = None if is_nested else False  # None puts the innermost lists and mappings on one line
        lines.append(
            yaml.safe_dump({name: value}, default_flow_style=style, allow_unicode=True, width=4096, sort_keys=False)
        )
    return "".join(lines).lstrip()
