"""YAML that a user typed. A few lines of it can nest without end, or unfold by aliases into millions of values."""

from collections import Counter
from typing import Any

import yaml

MOST_BYTES = 1_000_000
_DEEPEST = 20


def parse_yaml(text: str | bytes, loader: type[yaml.BaseLoader | yaml.SafeLoader] = yaml.BaseLoader) -> Any:
    """Raises `yaml.YAMLError`. With the default loader, every value stays text."""
    too_large = yaml.YAMLError(f"it has over {MOST_BYTES:,} characters, counting what its aliases stand for")
    if len(text) > MOST_BYTES:
        raise too_large
    size = 0
    anchored: dict[str | None, int] = {}
    open_ones: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_ones.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_ones.pop()
            anchored[anchor] = size - before
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1
            size += anchored[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += anchored.get(event.anchor, 1)
        if len(open_ones) > _DEEPEST:
            raise yaml.YAMLError(f"it is nested over {_DEEPEST} levels deep")
        if size > MOST_BYTES:
            raise too_large
    return yaml.load(text, loader)


def repeated_key(text: str | bytes, nested: bool = True) -> str | None:
    """The first that a mapping has twice. YAML would keep the last in silence. Parse the text first."""
    nodes = [yaml.compose(text, yaml.BaseLoader)]
    for node in nodes:
        if isinstance(node, yaml.MappingNode):
            counts = Counter(str(key.value) for key, _ in node.value)
            if twice := [name for name, count in counts.items() if count > 1]:
                return twice[0]
            nodes += [value for _, value in node.value if nested]
    return None
