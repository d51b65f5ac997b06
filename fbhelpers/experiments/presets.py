"""Parameter files: the presets, and the user's own."""

import textwrap
import warnings
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from fbhelpers.data.named.catalogue import DATASETS
from fbhelpers.data.reading.files import expand
from fbhelpers.data.yaml_text import MAX_BYTES, parse_yaml, repeated_key
from fbhelpers.errors import DataWarning, InputError, unknown
from fbhelpers.experiments import coercion
from fbhelpers.experiments.parameters import WORKER_PARAMETERS, SharedParameters
from fbhelpers.folders import write_whole
from fbhelpers.usercode.importing import resolve_import_path, without_folder
from fbhelpers.usercode.naming import Named

_MAY_BE_CODE = ("fusion", "model", "loss", "optimizer", "focus", "score")
_MAY_LIST_CODE = ("fusions", "scenarios", "measures")


def with_import_paths(values: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """Apply `change` to every value of these parameters that can be an import path."""
    changed = {name: change(values[name]) for name in _MAY_BE_CODE if name in values}
    for name in _MAY_LIST_CODE:
        items = coercion.to_items_or_none(values.get(name))
        if items:
            changed[name] = list(map(change, items))
    return {**values, **changed}


def _resolve_source(folder: Path, source: str) -> str:
    """Prefer a data file in this folder to one in the working folder. A dataset's name stays as it is."""
    if source not in DATASETS and expand(folder / source):
        return str(folder / source)
    return source


def _resolve_dataset(folder: Path, dataset: Any) -> str | list[str]:
    sources = coercion.to_sources(dataset)
    if isinstance(sources, str):
        return _resolve_source(folder, sources)
    return [_resolve_source(folder, str(source)) for source in sources]


def read_parameter_file(choice: str, presets: Path) -> dict[str, Any]:
    """Read the values in a YAML file, given its path or the name of a preset.

    The values stay text, since YAML's rules would turn a class called "no" into False. A data file, a schema, or a
    Python file that an import path names, is looked for beside the YAML file first.
    """
    preset_files = {path.stem: path for path in sorted(presets.glob("*.yaml"))}
    path = Path(choice) if Path(choice).is_file() else preset_files.get(choice.removesuffix(".yaml"))
    if path is None:
        raise unknown("preset or parameter file", choice, preset_files)
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        values = parse_yaml(raw)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {choice} as YAML in UTF-8 or UTF-16: {error}") from None
    if values is None:
        return {}
    if not isinstance(values, dict):
        raise InputError(f"{choice} must hold lines of the form 'name: value', with a space after the colon.")
    name = repeated_key(raw, nested=False)
    if name:
        raise InputError(f"{choice} sets {name} twice. Keep one of the lines.")
    name = repeated_key(raw)
    if name:
        warnings.warn(f"{choice} lists {name} twice in one parameter. The last is used.", DataWarning, stacklevel=2)
    if values.get("dataset"):
        values["dataset"] = _resolve_dataset(path.parent, values["dataset"])
    if values.get("schema") and (path.parent / str(values["schema"])).is_file():
        values["schema"] = str(path.parent / values["schema"])
    return with_import_paths(values, partial(resolve_import_path, path.parent))


def _without_absolute_folders(dataset: str | list[str]) -> Any:
    if isinstance(dataset, list):
        return [_without_absolute_folders(source) for source in dataset]
    return Path(dataset).name if Path(dataset).is_absolute() else dataset


def write_parameter_file(
    path: Path, parameters: SharedParameters, about: str, keep_folders: bool = True, always: Collection[str] = ()
) -> None:
    """Write the parameters that differ from the defaults, and those in `always`, which then override edited chapters.

    Without `keep_folders`, an absolute path loses its folder. Code without an import path is left out.
    """
    defaults = type(parameters)().model_dump()
    lines = [f"# {line}\n" for line in textwrap.wrap(about, 110)]
    values = parameters.model_dump(exclude=set(WORKER_PARAMETERS))
    if not keep_folders:
        values = with_import_paths(values, without_folder)
        values["dataset"] = _without_absolute_folders(values["dataset"])
        if isinstance(values["schema"], str):
            values["schema"] = _without_absolute_folders(values["schema"])
    for name, value in values.items():
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, Named) for item in items):
            lines.append(f"# {name} was code in a notebook. Give its import path here.\n")
        elif value != defaults[name] or name in ("dataset", *always):
            inline = None if isinstance(value, list | dict) else False
            lines.append(yaml.safe_dump({name: value}, default_flow_style=inline, allow_unicode=True, width=110))
    write_whole(path, "".join(lines))
