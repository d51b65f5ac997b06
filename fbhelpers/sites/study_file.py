"""The study file: all that the sites and the coordinator agree on. It is public, and holds no row."""

import hashlib
import json
import textwrap
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic import Field as Constraint

from fbhelpers.analyses.release.study import Field, Study
from fbhelpers.data.options import Options, fold
from fbhelpers.data.reading.recoding import label_key
from fbhelpers.data.table import MAX_LEVELS
from fbhelpers.data.yaml_text import parse_yaml, repeated_key
from fbhelpers.errors import InputError, counted, listing, nearest
from fbhelpers.experiments.parameters import Label, Many, Numeric
from fbhelpers.folders import write_whole
from fbhelpers.privacy.accounting import check_delta, check_epsilon
from fbhelpers.privacy.discrete import rho_for
from fbhelpers.privacy.secure_sum import MAX_PARTIES
from fbhelpers.training.sharing import against

FORMAT = "fbhelpers study"
FORMAT_VERSION = 1
PARTS = ("model", "scores", "diagnostics", "monitoring")
_COMMENTS = {
    "format": "Public: check that no name or level here tells of a person. Every party needs the same file.",
    "name": "A study is answered once. For new rows, change the name.",
    "epsilon": "The budget for all that a site sends, and how many sites are trusted to add their share of the noise.",
    "release": "What leaves the sites, besides the model: any of scores, diagnostics and monitoring.",
    "held_out": "Each row's chance of being kept out of training, to score the models on.",
    "columns": "A site is refused if it lacks a column, or often has a code that is not among its levels.",
    "sites": "Each site's public key, and then the coordinator's certificate, from `fbhelpers keys`.",
}


def _each_once(labels: Iterable[str]) -> Iterable[str]:
    if len(set(map(label_key, labels))) < len(list(labels)):
        raise ValueError("it lists a value twice")
    return labels


_Labels = Annotated[tuple[str, ...], Many, AfterValidator(_each_once)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class StudyColumn(_Part):
    """Without `levels`, a category's values are not checked, and go by code. A group column need not be an `input`."""

    type: Literal["number", "boolean", "date", "category"]
    levels: Annotated[_Labels, Constraint(max_length=MAX_LEVELS - 1)] = ()
    bounds: tuple[float, float] | None = None
    input: bool = True

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if self.levels and self.type != "category":
            raise ValueError("only a category has levels")
        if self.bounds and (self.type != "number" or self.bounds[0] >= self.bounds[1]):
            raise ValueError("bounds are a number's [low, high]")
        return self


class StudyFile(_Part):
    """docs/sites.md describes each field. The defaults are part of the format."""

    name: Annotated[str, Constraint(min_length=1, max_length=100)]
    epsilon: Annotated[float, AfterValidator(check_epsilon)]
    delta: Annotated[float, AfterValidator(check_delta)] = 1e-5
    honest: Annotated[int | None, Constraint(ge=1), Numeric] = None
    release: Annotated[tuple[Literal["model", "scores", "diagnostics", "monitoring"], ...], Many] = PARTS  # type: ignore[assignment]
    held_out: Annotated[float, Constraint(gt=0, lt=1)] = 0.25
    split: Label = None
    person: Label = None
    target: str
    classes: Annotated[_Labels, Constraint(min_length=2)]
    positive: str
    group: _Labels = ()
    thresholds: bool = False
    class_weights: bool = False
    group_weights: bool = False
    columns: dict[str, StudyColumn]
    recode: dict[str, Any] = {}
    sites: Annotated[dict[str, Label], Constraint(max_length=MAX_PARTIES)]
    coordinator: Label = None

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        names = [*self.columns, self.target, *filter(None, [self.person, self.split])]
        rules = Options.of({"recode": self.recode}).recode
        keys = [key for key in self.sites.values() if key]
        problems = {
            "release must have model": "model" not in self.release,
            "no column is an input": not self.inputs,
            "a column is named twice among columns, target, person and split": len(set(map(fold, names))) < len(names),
            f"positive must be one of the classes, {listing(self.classes)}": self.positive not in self.classes,
            "group names a column that is not in columns": set(self.group) - set(self.columns),
            "recode names a column that the study does not use": set(rules) - set(names),
            "a site's own rule of recode belongs at that site": any(
                isinstance(new, Mapping) for rule in rules.values() if isinstance(rule, dict) for new in rule.values()
            ),
            "thresholds and group_weights need a group": (self.thresholds or self.group_weights) and not self.group,
            "the sites' names must differ by more than case": len(set(map(str.casefold, self.sites))) < len(self.sites),
            "a site's name must have 1 to 60 characters": not all(0 < len(name.strip()) <= 60 for name in self.sites),
            "two sites have the same key": len(set(keys)) < len(keys),
        }
        for problem, found in problems.items():
            if found:
                raise ValueError(problem)
        if self.trusted >= len(self.sites):
            raise ValueError(_too_few(len(self.sites), self.trusted))
        return self

    @classmethod
    def of(cls, values: Mapping[str, Any], source: str = "The study") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = min(error.errors(include_input=False), key=lambda one: one["type"] != "extra_forbidden")
            place = ".".join(map(str, first["loc"]))
            cause = first["msg"].removeprefix("Value error, ").removesuffix(".") + "."
            if first["type"] == "extra_forbidden":
                known = [*cls.model_fields, *StudyColumn.model_fields]
                cause = f"there is no such field.{nearest(first['loc'][-1], known)}"
            raise InputError(f"{source} cannot be used: {place}{': ' if place else ''}{cause}") from None

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            text = path.read_bytes()
            values = parse_yaml(text)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, yaml.YAMLError) as error:
            raise InputError(f"Cannot read {path} as YAML in UTF-8 or UTF-16: {error}") from None
        if not isinstance(values, dict) or values.pop("format", None) != FORMAT:
            raise InputError(f"{path} is not a study file. `fbhelpers study` drafts one.")
        version = values.pop("version", None)
        if version != str(FORMAT_VERSION):
            raise InputError(
                f"{path} has study format version {version}, and this fbhelpers reads version {FORMAT_VERSION}. All "
                "parties need the same version of fbhelpers."
            )
        name = repeated_key(text)
        if name:
            raise InputError(f"{path} sets {name} twice. Keep one of the lines.")
        return cls.of(values, str(path))

    def save(self, path: Path) -> None:
        shown = {"delta": self.delta, "honest": self.trusted, "release": list(self.release), "held_out": self.held_out}
        values = self.terms | shown | {"coordinator": self.coordinator}
        fields = {"format": FORMAT, "version": FORMAT_VERSION} | {
            name: values[name] for name in type(self).model_fields if name in values
        }
        lines = []
        for name, value in fields.items():
            if name in _COMMENTS:
                lines += ["\n", *(f"# {line}\n" for line in textwrap.wrap(_COMMENTS[name], 118))]
            inline = None if isinstance(value, list | dict) and name != "sites" else False
            lines.append(
                yaml.safe_dump(
                    {name: value}, default_flow_style=inline, allow_unicode=True, width=4096, sort_keys=False
                )
            )
        write_whole(path, "".join(lines[1:]))

    @cached_property
    def terms(self) -> dict[str, Any]:
        """The content, without what layout, comments or spelling out a default can change."""
        terms = self.model_dump(mode="json", exclude_defaults=True)
        return terms | {"honest": self.trusted, "sites": dict(sorted(self.sites.items()))}

    @cached_property
    def fingerprint(self) -> str:
        """The order of the columns counts, since it is that of the model's inputs."""
        return hashlib.sha256(json.dumps([self.terms, list(self.columns)], sort_keys=True).encode()).hexdigest()

    @property
    def short_fingerprint(self) -> str:
        """The 160 bits that people compare. Making two study files that share them would take 2⁸⁰ tries."""
        return self.fingerprint[:40]

    @property
    def title(self) -> str:
        return f"“{self.name}” (fingerprint {self.short_fingerprint})"

    @property
    def rho(self) -> float:
        return rho_for(self.epsilon, self.delta)

    @property
    def layout(self) -> list[Any]:
        """What two studies must have in common to be compared. A new draft may list other rare levels."""
        types = {name: column.type for name, column in self.inputs.items()}
        return [self.target, self.classes, types, self.recode, self.person]

    @property
    def inputs(self) -> dict[str, StudyColumn]:
        return {name: column for name, column in self.columns.items() if column.input}

    @property
    def names(self) -> list[str]:
        """The sites, in the order of every sum."""
        return sorted(self.sites)

    @property
    def trusted(self) -> int:
        return self.honest or max(len(self.sites) - 1, 2)

    @property
    def against(self) -> str:
        """Whom ε holds against."""
        whom = against("shared", self.trusted, len(self.sites)).removesuffix(", given a secure sum")
        return whom.replace("server", "coordinator").replace("client", "site")

    @property
    def unit(self) -> str:
        return "person" if self.person else "row"

    @property
    def rules(self) -> dict[str, Any]:
        return dict(Options.of({"recode": self.recode}).recode)

    def for_release(self, share: float = 1.0) -> Study:
        """What `fb.release` takes as public, with this share of the study's ρ."""
        return Study(
            tuple(Field(name, one.type, one.bounds, one.levels or None) for name, one in self.inputs.items()),
            self.target,
            _as_values(self.classes),
            self.epsilon,
            self.delta,
            len(self.sites),
            self.trusted,
            self.group if self.thresholds or self.group_weights else (),
            self.classes.index(self.positive),
            self.person,
            self.class_weights,
            self.group_weights,
            self.thresholds,
            {name: rule for name, rule in self.rules.items() if name in self.columns},
            share,
        )


def _as_values(labels: tuple[str, ...]) -> tuple[Any, ...]:
    """Whole numbers and flags as such, so that a model predicts what the target column holds."""
    if set(labels) == {"False", "True"}:
        return tuple(label == "True" for label in labels)
    whole = all(label.removeprefix("-").isdecimal() and str(int(label)) == label for label in labels)
    return tuple(map(int, labels)) if whole else labels


def _too_few(sites: int, honest: int) -> str:
    remedy = "With one site, use fb.release on its table" if sites < 2 else f"Add sites, or set honest to {sites - 1}"
    each = ", so that each adds the whole noise" if sites == 2 else ""
    return (
        f"{counted(sites, 'site is', 'sites are')} too few. If {honest} share the noise, it takes {honest + 1}, since "
        f"every site sees the sums and knows its own noise. {remedy}{each}"
    )
