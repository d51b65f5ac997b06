"""The study file: all that the sites and the coordinator agree on. It is public, and holds no row."""

import hashlib
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from unicodedata import normalize

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fbhelpers.analyses.release.study import Study
from fbhelpers.analyses.statistics.describe import Describe
from fbhelpers.analyses.statistics.estimate import Estimate
from fbhelpers.analyses.statistics.survival import Survival
from fbhelpers.analyses.statistics.validate import Validate
from fbhelpers.data.file_format import client_parts
from fbhelpers.data.matching import fold
from fbhelpers.data.options import Options
from fbhelpers.data.schema import Labels, Meaning, Schema, Variable
from fbhelpers.data.yaml_text import read_document, write_document
from fbhelpers.errors import InputError, counted, one_of
from fbhelpers.experiments.parameters import Label, Many, Numeric
from fbhelpers.folders import write_whole
from fbhelpers.privacy.accounting import check_delta, check_epsilon
from fbhelpers.privacy.discrete import rho_for
from fbhelpers.privacy.secure_sum import MAX_PARTIES
from fbhelpers.training.sharing import against

FORMAT = "fbhelpers study"
FORMAT_VERSION = 2  # which only adds fields to version 1
PARTS = ("model", "scores", "diagnostics", "monitoring")
AnyAnalysis = Annotated[Describe | Estimate | Survival | Validate, Field(discriminator="kind")]
NAME_RULE = "a site's name must have 1 to 60 characters"
_MOST_ANALYSES = 50
_LEAST_SHARE = 0.001
_FEWEST_EXACT_SITES = 3
_SITE = "the site's name"  # the column that holds it, if the study names none
_COMMENTS = {
    "format": "Public: check that no name or level here tells of a person. Every party needs the same file.",
    "name": "A study is answered once. For new rows, change the name.",
    "epsilon": "The budget for all that a site sends, or none for exact sums without DP. Then how many sites are "
    "trusted to add their share of the noise.",
    "release": "What leaves the sites: a model, with any of scores, diagnostics and monitoring; or [] for no model.",
    "analyses": "What else leaves. Those without a share of the budget split the rest evenly, with any model.",
    "client": "What the analyses call the site. No site's file needs this column.",
    "held_out": "Each row's chance of being kept out of training, to score the models on.",
    "drafted": "The schema below was guessed from the rows that this rehearsal ran on, so ε does not cover it.",
    "columns": "A site is refused if it lacks a column, or often has a code that is not among its levels.",
    "sites": "Each site's public key, and then the coordinator's certificate, from `fbhelpers keys`.",
}
_FIRST_FIELDS = ("name", "epsilon", "delta", "honest", "release", "held_out", "analyses", "drafted")


def is_site_name(name: str) -> bool:
    return 0 < len(name.strip()) <= 60


def _exact_as_none(epsilon: Any) -> Any:
    """Only the word itself asks for exact sums, and no line that was left blank."""
    return None if str(epsilon).casefold() == "none" else epsilon


class StudyFile(Meaning):
    """What a schema's columns mean, and the terms of a study on them. docs/sites.md describes each field.

    `recode` and `missing` hold at every site that states none of its own. The defaults are part of the format.
    """

    name: Annotated[str, Field(min_length=1, max_length=100)]
    epsilon: Annotated[float | None, BeforeValidator(_exact_as_none), AfterValidator(check_epsilon)]
    delta: Annotated[float, AfterValidator(check_delta)] = 1e-5
    honest: Annotated[int | None, Field(ge=1), Numeric] = None
    release: Annotated[tuple[Literal["model", "scores", "diagnostics", "monitoring"], ...], Many] = PARTS  # type: ignore[assignment]
    held_out: Annotated[float, Field(gt=0, lt=1)] = 0.25
    analyses: Annotated[tuple[AnyAnalysis, ...], Field(max_length=_MOST_ANALYSES)] = ()
    drafted: bool = False
    thresholds: bool = False
    class_weights: bool = False
    group_weights: bool = False
    recode: dict[str, Any] = Field(default_factory=dict)
    missing: dict[str, Labels] = Field(default_factory=dict)
    sites: Annotated[dict[str, Label], Field(max_length=MAX_PARTIES)]
    coordinator: Label = None

    @model_validator(mode="before")
    @classmethod
    def _without_model_if_none_can_be(cls, values: Any) -> Any:
        is_trainable = values.get("target") and _exact_as_none(values.get("epsilon"))
        return values if is_trainable or not values.get("analyses") else {"release": (), **values}

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        names = [*self.read_columns, *filter(None, [self.client])]
        keys = [key for key in self.sites.values() if key]
        problems = {
            "release must have model, or be empty": self.release and not self.has_model,
            "the study has neither a model nor analyses": not (self.has_model or self.analyses),
            "an exact study trains no model, so its release must be []": self.has_model and self.is_exact,
            "a model needs a target": self.has_model and not self.target,
            "a target needs two classes or more, and a positive one": self.target
            and not (self.classes[1:] and self.positive),
            "no column is an input": self.has_model and not self.inputs,
            "a study has no time column": self.time,
            "a column is named twice among columns, target, client, person and split": len(set(map(fold, names)))
            < len(names),
            "recode names a column that the study does not use": set(self.recode) - set(names),
            "thresholds and group_weights need a group": (self.thresholds or self.group_weights) and not self.group,
            "the sites' names must differ by more than case": len(set(map(str.casefold, self.sites))) < len(self.sites),
            NAME_RULE: not all(map(is_site_name, self.sites)),
            "two sites have the same key": len(set(keys)) < len(keys),
        }
        for problem, found in problems.items():
            if found:
                raise ValueError(problem)
        if any(map(client_parts, self.as_schema.file.recode.values())):
            raise ValueError("a site's own rule of recode belongs at that site")
        if self.is_exact and len(self.sites) < _FEWEST_EXACT_SITES:
            raise ValueError("exact sums take three sites, since one of two could take its own part from a total")
        if self.trusted >= len(self.sites):
            raise ValueError(_too_few(len(self.sites), self.trusted))
        self._check_analyses()
        return self

    def _check_analyses(self) -> None:
        """Derive each analysis's first questions, which takes all that the schema can tell."""
        if math.fsum(self.shares) > 1 + 1e-9 or min(self.shares) < _LEAST_SHARE:
            raise ValueError(
                "the analyses' shares add up to over 1, or leave nothing for those without one or the model"
            )
        for number, analysis in enumerate(self.analyses):
            try:
                next(analysis.run(self.for_analysis(self.shares[number])))
            except InputError as error:
                raise ValueError(f"analysis {number + 1}, {analysis.kind}: {error}") from None

    @classmethod
    def of(cls, values: Mapping[str, Any], source: str = "The study") -> Self:
        return super().of(values, source)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.of(read_document(path, FORMAT, FORMAT_VERSION, "`fbhelpers study` drafts one."), str(path))

    def save(self, path: Path) -> None:
        shown: dict[str, Any] = {"epsilon": self.epsilon or "none", "delta": self.delta, "honest": self.trusted}
        shown |= {"release": list(self.release), **({"held_out": self.held_out} if self.has_model else {})}
        values = self.terms | shown | {"coordinator": self.coordinator}
        ordered = {name: values[name] for name in (*_FIRST_FIELDS, *type(self).model_fields) if name in values}
        write_whole(path, write_document(FORMAT, FORMAT_VERSION, ordered, _COMMENTS))

    @cached_property
    def as_schema(self) -> Schema:
        """The schema that a site reads its file by, unless it writes the file in a way of its own."""
        meaning = Schema.of({name: getattr(self, name) for name in Meaning.model_fields} | {"client": None})
        # Cut points among the rules leave the levels that are listed beside them.
        schema = meaning.edited(Options.of({"recode": self.recode, "missing": self.missing}))
        columns = {
            name: variable.but(levels=self.columns[name].levels) if name in self.columns else variable
            for name, variable in schema.columns.items()
        }
        return schema.but(columns=columns, classes=self.classes, positive=self.positive)

    @cached_property
    def with_sites(self) -> Schema:
        """The schema that analyses go by. It has a column for the site, which each site fills with its own name."""
        name = self.client or _SITE
        columns = self.as_schema.columns | {name: Variable(type="verbatim", levels=tuple(self.names))}
        return self.as_schema.but(columns=columns, client=name)

    @property
    def read_columns(self) -> list[str]:
        """The columns that every site's file must have."""
        return [*self.columns, *filter(None, [self.target, self.person, self.split])]

    @property
    def has_model(self) -> bool:
        return "model" in self.release

    @property
    def is_exact(self) -> bool:
        return self.epsilon is None

    @property
    def shares(self) -> list[float]:
        """Each analysis's share of ρ, and then that of the model with its counts, if there is one."""
        stated = [*(analysis.share for analysis in self.analyses), *([None] if self.has_model else [])]
        rest = (1 - math.fsum(filter(None, stated))) / max(stated.count(None), 1)
        return [share or rest for share in stated]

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
        """What the study takes from a site's budget. An exact one has no place in a budget."""
        return rho_for(self.epsilon, self.delta) if self.epsilon else 0.0

    @property
    def privacy(self) -> str:
        """The study's ε in a few words."""
        return f"ε = {self.epsilon:g} for one {self.unit}" if self.epsilon else "exact sums, for which no ε holds"

    @property
    def guarantee(self) -> str:
        """Say in sentences what protects the people in all that the sites send."""
        if self.is_exact:
            return (
                "The sums are exact, and no ε holds. Results on fewer than three people are withheld, but the "
                "coordinator and every site see the exact totals behind them. The study trusts them all not to search "
                "those for individuals, the coordinator to pass on true totals, and at least two sites to keep their "
                "own parts secret."
            )
        protected = "one person at one site" if self.person else "one row"
        budget = f"ε = {self.epsilon:g} and δ = {self.delta:g}"
        return f"Together the sums have {budget} for {protected}, against {self.against}."

    @property
    def layout(self) -> list[Any]:
        """What two studies must have in common to be compared. A new draft may list other rare levels."""
        schema = self.as_schema
        types = {name: (variable.kind, variable.cuts) for name, variable in schema.inputs.items()}
        return [self.target, self.classes, types, schema.file.recode, self.person]

    @property
    def names(self) -> list[str]:
        """The sites, in the order of every sum."""
        return sorted(self.sites)

    @property
    def trusted(self) -> int:
        return self.honest or max(len(self.sites) - 1, 2)

    def among(self, sites: Collection[str]) -> "StudyFile":
        """Return the study as these sites go on with it. Those that left may be the honest ones, so fewer are trusted.

        It keeps the same ε against the same coalitions, since each site that remains adds a larger share of the noise.
        """
        left = len(self.sites) - len(sites)
        if not left:
            return self
        fewest = _FEWEST_EXACT_SITES if self.is_exact else 2
        if len(sites) < fewest:
            raise InputError(f"The study needs {fewest} sites to go on, and only {len(sites)} would remain.")
        return self.but(sites={site: self.sites[site] for site in sites}, honest=max(self.trusted - left, 1))

    def site_named(self, name: str) -> str:
        """Find a site by its name, however a keyboard composes its accents."""
        composed = {normalize("NFC", site): site for site in self.sites}
        return composed[one_of("site", normalize("NFC", name), composed)]

    @property
    def against(self) -> str:
        """Whom ε holds against."""
        whom = against("shared", self.trusted, len(self.sites)).removesuffix(", given a secure sum")
        return whom.replace("server", "coordinator").replace("client", "site")

    @property
    def unit(self) -> str:
        return "person" if self.person else "row"

    def for_analysis(self, share: float) -> Study:
        return replace(self.for_release(share), schema=self.with_sites)

    def for_release(self, share: float = 1.0) -> Study:
        """Return what `fb.release` takes as public, with this share of the study's ρ."""
        return Study(
            self.as_schema,
            self.epsilon or math.inf,
            self.delta,
            clients=len(self.sites),
            honest=self.trusted,
            class_weights=self.class_weights,
            group_weights=self.group_weights,
            thresholds=self.thresholds,
            budget_share=share,
            drafted=self.drafted,
        )


def _too_few(sites: int, honest: int) -> str:
    remedy = "With one site, use fb.release on its table" if sites < 2 else f"Add sites, or set honest to {sites - 1}"
    each = ", so that each adds the whole noise" if sites == 2 else ""
    return (
        f"{counted(sites, 'site is', 'sites are')} too few. If {honest} share the noise, it takes {honest + 1}, since "
        f"every site sees the sums and knows its own noise. {remedy}{each}"
    )
