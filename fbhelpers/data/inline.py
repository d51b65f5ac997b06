"""Names that carry their own options, such as "dirichlet(alpha=0.3)" or "krum(f=2)"."""

import re
from typing import Any

import yaml

from fbhelpers.data.yaml_text import parse_yaml
from fbhelpers.errors import InputError, brief

_SYNTAX = re.compile(r"(?P<name>[^()]*?)\s*(?:\((?P<options>.*)\))?", re.DOTALL)


def _option_value(text: str) -> Any:
    """Parse one value as YAML, and return None if it cannot be read."""
    try:
        if re.fullmatch(r"[\d.]+e[-+]?\d+", text):  # YAML would read 1e-3 as text
            return float(text)
        return parse_yaml(text, yaml.SafeLoader)
    except (ValueError, yaml.YAMLError):
        return None


def name_and_options(text: object, example: str) -> tuple[str, dict[str, Any]]:
    """Split a name from its options. The name is empty for anything that does not have this form."""
    if not isinstance(text, str):
        return "", {}
    match = _SYNTAX.fullmatch(text.strip())
    if match is None:
        return "", {}
    options = {}
    for pair in filter(str.strip, (match["options"] or "").split(",")):
        name, _, written = pair.partition("=")
        value = _option_value(written.strip())
        if value is None:
            raise InputError(f"Cannot read the options in {brief(text)}. Write them as in {example!r}.")
        options[name.strip()] = value
    return match["name"], options
