"""Parameter files: the presets, and the user's own."""

import textwrap
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from fbhelpers.data.named.catalogue import DATASETS
from fbhelpers.data.reading.files import expand
from fbhelpers.data.yaml_text import MOST_BYTES, parse_yaml, repeated_key
from fbhelpers.errors import DataWarning, InputError, unknown
from fbhelpers.experiments import coercion
from fbhelpers.experiments.parameters import WORKER_PARAMETERS, SharedParameters
from fbhelpers.folders import write_whole
from fbhelpers.usercode.importing import beside, without_folder
from fbhelpers.usercode.naming import Named

_MAY_BE_CODE = ("fusion", "model", "focus", "score")
_MAY_LIST_CODE = ("fusions", "scenarios", "measures")


def with_import_paths(values: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """These parameters, with `change` made to all that can be an import path."""
    changed = {name: change(values[name]) for name in _MAY_BE_CODE if name in values}
    for name in _MAY_LIST_CODE:
        if items := coercion.to_items_or_none(values.get(name)):
            changed[name] = list(map(change, items))
    return {**values, **changed}


def _beside(file: Path, source: str) -> str:
    return str(file.parent / source) if source not in DATASETS and expand(file.parent / source) else source


def read_parameter_file(choice: str, presets: Path) -> dict[str, Any]:
    """The values in a YAML file, given by its path or by the name of a preset.

    They stay text, since YAML's own rules would turn a class called no into False. A data file, or a Python file that
    an import path names, is looked for beside the YAML file first.
    """
    named = {path.stem: path for path in sorted(presets.glob("*.yaml"))}
    path = Path(choice) if Path(choice).is_file() else named.get(choice.removesuffix(".yaml"))
    if path is None:
        raise unknown("preset or parameter file", choice, named)
    try:
        with path.open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
        values = parse_yaml(raw)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {choice} as YAML in UTF-8 or UTF-16: {error}") from None
    if values is None:
        return {}
    if not isinstance(values, dict):
        raise InputError(f"{choice} must hold lines of the form 'name: value', with a space after the colon.")
    if name := repeated_key(raw, nested=False):
        raise InputError(f"{choice} sets {name} twice. Keep one of the lines.")
    if name := repeated_key(raw):
        warnings.warn(f"{choice} lists {name} twice in one parameter. The last is used.", DataWarning, stacklevel=2)
    if values.get("dataset") and isinstance(sources := coercion.to_sources(values["dataset"]), str | list):
        found = [_beside(path, str(one)) for one in ([sources] if isinstance(sources, str) else sources)]
        values["dataset"] = found[0] if isinstance(sources, str) else found
    return with_import_paths(values, partial(beside, path.parent))


def write_parameter_file(path: Path, parameters: SharedParameters, about: str, keep_folders: bool = True) -> None:
    """Write the parameters that differ from the defaults. Without `keep_folders`, an absolute path loses its folder.

    Code that the user gave as an object has no import path, and is left out.
    """
    defaults = type(parameters)().model_dump()
    lines = [f"# {line}\n" for line in textwrap.wrap(about, 110)]
    values = parameters.model_dump(exclude=set(WORKER_PARAMETERS))
    for name, value in (values if keep_folders else with_import_paths(values, without_folder)).items():
        if any(isinstance(one, Named) for one in (value if isinstance(value, list) else [value])):
            lines.append(f"# {name} was code in a notebook. Give its import path here.\n")
            continue
        if name == "dataset" and not keep_folders:
            names = [Path(one).name if Path(one).is_absolute() else one for one in np.atleast_1d(value).tolist()]
            value = names[0] if isinstance(value, str) else names
        if value != defaults[name] or name == "dataset":
            inline = None if isinstance(value, list | dict) else False
            lines.append(yaml.safe_dump({name: value}, default_flow_style=inline, allow_unicode=True, width=110))
    write_whole(path, "".join(lines))
