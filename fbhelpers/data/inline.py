"""Names that carry their own options, such as "dirichlet(alpha=0.3)" or "krum(f=2)"."""

import re
from typing import Any

import yaml

from fbhelpers.data.yaml_text import parse_yaml
from fbhelpers.errors import InputError, brief

_SYNTAX = re.compile(r"(?P<name>[^()]*?)\s*(?:\((?P<options>.*)\))?", re.DOTALL)


def name_and_options(text: object, example: str) -> tuple[str, dict[str, Any]]:
    """The name is empty for anything that is not of this form."""
    if not isinstance(text, str) or (match := _SYNTAX.fullmatch(text.strip())) is None:
        return "", {}
    options = {}
    for pair in filter(str.strip, (match["options"] or "").split(",")):
        name, _, value = (part.strip() for part in pair.partition("="))
        try:
            options[name] = (
                float(value) if re.fullmatch(r"[\d.]+e[-+]?\d+", value) else parse_yaml(value, yaml.SafeLoader)
            )
        except (ValueError, yaml.YAMLError):
            options[name] = None
        if options[name] is None:
            raise InputError(f"Cannot read the options in {brief(text)}. Write them as in {example!r}.")
    return match["name"], options
