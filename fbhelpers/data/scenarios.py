"""Scenarios by name: their options, their checks, and the partition that each one uses."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fbhelpers.data import partitions, thinning
from fbhelpers.data.encoding import Encoder
from fbhelpers.data.inline import name_and_options
from fbhelpers.data.splitting import FIFTH
from fbhelpers.data.table import RowLabels, Table
from fbhelpers.data.user_scenario import UserScenario
from fbhelpers.errors import InputError, between, finite, one_of, positive, unknown, whole
from fbhelpers.usercode.importing import own_code
from fbhelpers.usercode.naming import label

DEFAULT_CLIENTS = 10
THESIS_SCENARIOS = ("iid", "non-iid-30", "non-iid-50", "non-iid-70", "non-iid-100", "normal")
_DEFAULTS: dict[str, dict[str, Any]] = {
    "iid": {"by": None},
    "non-iid": {"by": None, "n": None, "percent": None},
    "normal": {"by": None, "mu": None, "sigma": None},
    "dirichlet": {"by": None, "alpha": 0.5, "min_size": 10},
    "quantity": {"alpha": 0.5, "min_size": 10},
    "feature-noise": {"by": None, "noise": 0.5},
    "feature-cluster": {},
    "natural": {},
    "own": {},
}
_THINNING = ("minority_share", "minority", "dealt_rows")  # every scenario takes these
OPTIONS = frozenset(name for defaults in (*_DEFAULTS.values(), _THINNING) for name in defaults)


def _checked(name: str, value: Any) -> Any:
    if name in ("by", "minority"):
        return one_of(f"value of {name}", value, ("group", "target"))
    if name in ("n", "min_size", "dealt_rows"):
        return whole(name, value, 0 if name == "min_size" else 1)
    if name == "percent":
        return between(name, value, 0, most=100)
    if name == "minority_share":
        return between(name, value, 1e-6, below=1)
    check = finite if name == "mu" else positive
    if name in ("mu", "sigma") and isinstance(value, Mapping):
        return {str(label): check(name, number) for label, number in value.items()}
    return check(name, value)


def labels_of(table: Table, by: str | None) -> RowLabels:
    return table.groups if by == "group" else table.classes


@dataclass(frozen=True)
class Scenario:
    """A way to divide rows among clients. `label` is the text that it was parsed from."""

    label: str
    kind: str
    options: Mapping[str, Any]
    own: UserScenario | None = None

    @classmethod
    def parse(cls, text: Any) -> "Scenario":
        """Read a name such as "iid", "non-iid-70" or "dirichlet(alpha=0.3)", or take the user's own function."""
        if isinstance(text, Scenario):
            return text
        own = own_code(text, "scenario")
        if own:
            return cls(label(text), "own", {}, UserScenario(own, own.thing))
        name, options = name_and_options(text, "dirichlet(alpha=0.3)")
        share = re.fullmatch(r"non-iid-(-?\d+(?:\.\d+)?)", name)
        if not (share or (name in _DEFAULTS and name != "own")):
            kinds = (kind for kind in _DEFAULTS if kind not in ("non-iid", "own"))
            raise unknown("scenario", text, dict.fromkeys([*THESIS_SCENARIOS, *kinds]))
        if share and not 0 <= float(share[1]) <= 100:
            nearest = "non-iid-0" if float(share[1]) < 0 else "non-iid-100"
            raise InputError(f"The share in {text!r} must be from 0 to 100. The nearest valid scenario is {nearest!r}.")
        kind = "non-iid" if share else name
        scenario = cls(text, kind, {"percent": float(share[1])} if share else {})
        return scenario.with_options(options)

    @property
    def _names(self) -> list[str]:
        return [*_DEFAULTS[self.kind], *(self.own.options if self.own else ()), *_THINNING]

    @property
    def given(self) -> list[str]:
        """The options that have been set."""
        return [*self.options, *(self.own.given if self.own else ())]

    def takes(self, option: str) -> bool:
        return option in self._names

    def with_options(self, options: Mapping[str, Any]) -> "Scenario":
        """Add options. Those that the scenario has already, from its text, stay."""
        for name in options:
            if not self.takes(name):
                raise unknown(f"option of the {self.kind} scenario,", name, self._names)
        given = {name: value for name, value in options.items() if value is not None}
        own = self.own and self.own.with_options({name: given.pop(name) for name in self.own.options if name in given})
        checked = {name: _checked(name, value) for name, value in given.items()}
        return replace(self, options={**checked, **self.options}, own=own)

    def settings(self, table: Table) -> dict[str, Any]:
        """Every option, with its default where none was given."""
        settings = {**_DEFAULTS[self.kind], **self.options}
        if settings.get("percent", 0) is None:
            raise InputError("The scenario non-iid needs its share, as in 'non-iid-70', or the option percent.")
        if settings.get("by") == "group":
            table.require_groups("by='group'", "use by='target'")
        if "by" in settings:
            settings["by"] = settings["by"] or ("group" if table.group else "target")
        if "n" in settings:
            settings["n"] = settings["n"] or partitions.usual_n(len(labels_of(table, settings["by"]).names))
        return settings

    def dealt_share(self, table: Table) -> float:
        """Estimate the share of the non-test rows that go to clients, so that a recipe can adapt to it."""
        if self.options.get("dealt_rows"):
            return self.options["dealt_rows"] / (1 - FIFTH) / len(table.first_rows)
        if self.options.get("minority_share"):
            in_minority = thinning.in_minority(table, self.options.get("minority"))
            kept = thinning.most_rows(in_minority, self.options["minority_share"])
            return max(kept, 1) / len(table)
        return 1.0

    def deal(self, table: Table, rows: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        """The client number of each of these rows."""
        if self.own:
            return self.own.deal(table.frame.iloc[rows], clients, rng)
        settings = self.settings(table)
        source = labels_of(table, settings.get("by"))
        labels = RowLabels(source.codes[rows], source.names)
        match self.kind:
            case "non-iid":
                if settings["percent"] > 0:
                    noun = "groups" if settings["by"] == "group" else "classes"
                    partitions.check_n_class(settings["n"], len(labels.names), clients, noun)
                return partitions.partly_n_class(labels, clients, rng, settings["percent"], settings["n"])
            case "normal":
                return partitions.along_an_axis(labels, clients, rng, settings["mu"], settings["sigma"])
            case "dirichlet" | "quantity":
                codes = labels.codes if self.kind == "dirichlet" else np.zeros_like(labels.codes)
                return partitions.by_dirichlet(codes, clients, rng, settings["alpha"], settings["min_size"])
            case "feature-cluster":
                features = Encoder.fit(table.inputs, table.frame, rows).transform(table.frame.iloc[rows])
                return partitions.by_cluster(features, clients, rng)
            case "natural":
                return table.owners.codes[rows]
            case _:
                return partitions.evenly(labels.codes, clients, rng)


def usual_scenarios(table: Table) -> list[str]:
    """The scenarios that the chapters study: `natural` if the table has clients of its own, and the thesis's six."""
    return ["natural", *THESIS_SCENARIOS] if table.client else list(THESIS_SCENARIOS)


def main_scenario(table: Table, among: Iterable[str] | None = None) -> str:
    """Return the scenario that a chapter's answer is about: `natural` if the table has clients, and else `iid`.

    Given scenarios to choose `among`, it is `natural` if that is one of them, and else the first.
    """
    return subject_of(among or usual_scenarios(table))


def subject_of(scenarios: Iterable[str]) -> str:
    """The one of these that a headline is about: the table's own clients, or else the first."""
    names = list(scenarios)
    return "natural" if "natural" in names else names[0]


def usual_clients(table: Table, scenarios: Iterable[Scenario]) -> int:
    """The table's own number of clients, or else 10, moved to the nearest number that suits all these scenarios."""
    skewed = [scenario.settings(table) for scenario in scenarios if scenario.kind == "non-iid"]
    step = math.lcm(*(partitions.client_multiple(one["n"], len(labels_of(table, one["by"]).names)) for one in skewed))
    wanted = len(table.owners.names) if table.client else DEFAULT_CLIENTS
    return partitions.nearest_client_count(step, wanted)
