"""Parse YAML that a user typed, with limits: a few lines can nest without end, or expand into millions of values."""

from collections import Counter
from typing import Any

import yaml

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
