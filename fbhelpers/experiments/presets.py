"""Parameter files: the presets, and the user's own."""

from pathlib import Path
from typing import Any

import yaml

from fbhelpers.data.named.catalogue import DATASETS
from fbhelpers.data.reading.files import expand
from fbhelpers.errors import InputError, unknown
from fbhelpers.experiments import coercion


def _beside(file: Path, source: str) -> str:
    return str(file.parent / source) if source not in DATASETS and expand(file.parent / source) else source


def read_parameter_file(choice: str, presets: Path) -> dict[str, Any]:
    """The values in a YAML file, given by its path or by the name of a preset.

    They stay text, since YAML's own rules would turn a class called no into False. A data file is looked for beside
    the YAML file first.
    """
    named = {path.stem: path for path in sorted(presets.glob("*.yaml"))}
    path = Path(choice) if Path(choice).is_file() else named.get(choice.removesuffix(".yaml"))
    if path is None:
        raise unknown("preset or parameter file", choice, named)
    try:
        raw = path.read_bytes()
        values, node = yaml.load(raw, yaml.BaseLoader), yaml.compose(raw)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {choice} as YAML in UTF-8 or UTF-16: {error}") from None
    if node is None or values is None:
        return {}
    if not isinstance(values, dict):
        raise InputError(f"{choice} must hold lines of the form 'name: value', with a space after the colon.")
    names = [key.value for key, _ in node.value]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{choice} sets {name} twice. Keep one of the lines.")
    if values.get("dataset") and isinstance(sources := coercion.to_sources(values["dataset"]), str | list):
        found = [_beside(path, str(one)) for one in ([sources] if isinstance(sources, str) else sources)]
        values["dataset"] = found[0] if isinstance(sources, str) else found
    return values
