"""`fb.release`: a table's clients as sites in one process, and the model that comes of their sums."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fbhelpers.analyses.release.coordinator import Coordinator, Released
from fbhelpers.analyses.release.notes import notes
from fbhelpers.analyses.release.questions import OwnRows
from fbhelpers.analyses.release.rounding import rounded_up
from fbhelpers.analyses.release.site import Sampler, Site, site_step
from fbhelpers.analyses.release.study import Field, Study
from fbhelpers.data.federation import check_table
from fbhelpers.data.options import find_column
from fbhelpers.data.people import People
from fbhelpers.data.reading.matching import as_known
from fbhelpers.data.reading.recoding import label_key
from fbhelpers.data.table import MAX_LEVELS, Table, label_text
from fbhelpers.errors import DataWarning, InputError, listing, whole
from fbhelpers.privacy.accounting import MIN_EPSILON, check_delta, check_epsilon
from fbhelpers.privacy.discrete import add_discrete_gaussian, epsilon_of
from fbhelpers.privacy.sums import Summer, plain_sum
from fbhelpers.provenance import record
from fbhelpers.training.predictor import WHOLE_FILE, Offsets, Predictor, classes_of, common_rules
from fbhelpers.training.sharing import against, honest_clients
from fbhelpers.training.thresholds import checked_criterion

_MOST_MASKED = 20  # clients. In one process, masks and separate draws take long and change nothing


def _levels(table: Table, categories: Mapping[str, Iterable[object]] | None) -> dict[str, tuple[str, ...]]:
    if not isinstance(categories, Mapping | None):
        raise InputError('categories must be {column: levels}, such as {"sex": ["F", "M"]}.')
    kinds = {column.name: column.kind for column in table.inputs}
    public_levels = {}
    for given, levels in (categories or {}).items():
        name = find_column(given, kinds, "categories")
        if kinds[name] != "category":
            raise InputError(
                f"categories names {name!r}, which holds no categories. Load it with types= to make it so."
            )
        labels: tuple[str, ...] = ()
        if isinstance(levels, Iterable) and not isinstance(levels, str):
            labels = tuple(map(label_text, levels))
        if not 0 < len(set(map(label_key, labels))) == len(labels) < MAX_LEVELS:
            raise InputError(f"categories must list 1 to {MAX_LEVELS - 1} levels of {name!r}, each once.")
        values = as_known(table.frame[name], labels).dropna()
        others = values[~values.isin(labels)]
        if len(others):
            warnings.warn(
                f"categories leaves out {listing(others.unique(), 4)} of {name!r}.", DataWarning, stacklevel=4
            )
        public_levels[name] = labels
    return public_levels


def study_of(
    table: Table,
    epsilon: float,
    delta: float = 1e-5,
    honest: int | None = None,
    categories: Mapping[str, Iterable[object]] | None = None,
    **remedies: bool,
) -> Study:
    """Check the arguments of `release`, and collect them with the public facts about the table."""
    check_table(table)
    if check_epsilon(epsilon) is None:
        raise InputError("A release needs an ε. For a model without DP, save fb.train(...).predictor.")
    if table.image:
        raise InputError(f"fb.release fits a logistic regression to a table's columns, and {table.name} holds images.")
    for name, value in remedies.items():
        if not isinstance(value, bool):
            only = " A release has those for equal opportunity alone." if name == "thresholds" else ""
            raise InputError(f"{name} must be True or False, but is {value!r}.{only}")
        if value and name != "class_weights":
            table.require_groups(name, f"leave {name} out")
    levels = _levels(table, categories)
    clients = len(table.owners.names)
    if honest is not None:
        honest = whole("honest", honest, 1)
    study = Study(
        tuple(Field(column.name, column.kind, column.bounds, levels.get(column.name)) for column in table.inputs),
        table.target,
        classes_of(table),
        float(epsilon),
        check_delta(delta),
        clients,
        honest_clients(honest, clients),
        person=table.person,
        recode=common_rules(table),
        **remedies,  # type: ignore[arg-type]
    )
    group = table.group if study.thresholds or study.group_weights else ()
    return replace(study, group=group, positive=table.positive_code if study.thresholds else 0)


def sites_of(
    table: Table, study: Study, sampler: Sampler = add_discrete_gaussian, used: np.ndarray | bool = True
) -> list[Site]:
    """Make a site of each client's rows, ignoring any split. `used` is a mask of the rows to include."""
    sites = []
    for client in range(study.clients):
        rows = np.flatnonzero((table.owners.codes == client) & used)
        people = People.of(table.people[rows] if study.person else rows)
        rows = rows[people.order]
        sites.append(Site(study, OwnRows(table.frame.iloc[rows], table.classes.codes[rows], people), sampler))
    return sites


def run_release(study: Study, sites: list[Site], add: Summer = plain_sum) -> Released:
    """Carry each of the server's requests to every site, and the sum of their replies back."""
    if len(sites) != study.clients:
        raise InputError(
            f"Only {len(sites)} of {study.clients} clients are here, so a sum would have too little noise."
        )
    server = Coordinator(study)
    while server.request:
        server.step(add([site_step(site, server.request) for site in sites]))
    return server.result


def _in_one_process(sites: list[Site]) -> tuple[list[Site], Summer]:
    """Return the sites, and the function that adds their replies.

    If there are many sites, the first draws the noise for all of them, and the sum has no masks.
    """
    from fbhelpers.privacy.secure_sum import SecureSum

    count = len(sites)
    if count <= _MOST_MASKED:
        return sites, SecureSum(count, count)

    def noise_of_all(exact: np.ndarray, deviation: float) -> np.ndarray:
        return add_discrete_gaussian(exact, deviation * count**0.5)

    first = replace(sites[0], sampler=noise_of_all)
    others = [replace(site, sampler=lambda exact, _: exact) for site in sites[1:]]
    return [first, *others], plain_sum


def predictor_of(study: Study, released: Released) -> Predictor:
    """Build the model from the study and the server's result alone, without reading any row."""
    epsilon = study.epsilon
    if study.budget_share < 1:
        epsilon = max(rounded_up(epsilon_of(study.rho, study.delta), 3), MIN_EPSILON)
    unit = "record"
    neighbours = "one row"
    if study.person:
        unit = "person"
        neighbours = "one person's rows at one client" if study.clients > 1 else "one person's rows"
    privacy = {
        "guarantee": unit,
        "epsilon": epsilon,
        "delta": study.delta,
        "seeded": False,
        "covers": WHOLE_FILE,
        "neighbours": f"{neighbours}, added or removed",
        "epsilon_replace_one": rounded_up(epsilon_of(4 * study.rho, study.delta)),
        "rho": rounded_up(study.rho),
        "noise": "shared",
        "clients": study.clients,
        "honest": study.honest,
        "against": against("shared", study.honest, study.clients),
        "noised_count": max(round(released.units), 0),
        "public": study.public,
        "outside": [],
    }
    design = released.model.design
    weights = released.model.weights
    bias = weights[:, -1] - weights[:, :-1] @ design.centre
    offsets: Offsets = {}
    for code, offset in zip(design.groups, released.offsets, strict=True):
        if offset:
            offsets[(str(code),)] = float(offset)
    return Predictor(
        study.target,
        study.classes,
        privacy,
        design.encoder,
        ((weights[:, :-1].astype(np.float32), bias.astype(np.float32)),),
        study.positive,
        study.group if offsets else (),
        offsets,
        dict(study.recode),
        design.basis.ramps,
        bool(offsets),
    )


def release(
    table: Table,
    epsilon: float = 1.0,
    delta: float = 1e-5,
    *,
    honest: int | None = None,
    categories: Mapping[str, Iterable[object]] | None = None,
    thresholds: bool | str = False,
    class_weights: bool = False,
    group_weights: bool = False,
) -> Predictor:
    """A calibrated logistic regression from all rows, whose whole file is (ε, δ)-differentially private.

    The encoder, the row count, the calibration and any thresholds are inside that ε. Only the columns, their types and
    the classes are public, with any `bounds` of `fb.load`. The unit is a row, or a person if the table has `person`.
    The table's own clients share the noise; without any there is one curator. The noise is cryptographic and has no
    seed, so every call gives another model, and spends ε again.

    Args:
        table: From `fb.load`.
        epsilon, delta: The budget for everything.
        honest: How many clients are trusted to add their share of the noise. By default, all but one.
        categories: {column: levels} that are public. Other columns' common levels are found under DP, and are known
            to the model by a code, not by name.
        thresholds, class_weights, group_weights: As in `fb.Recipe`. With class weights there is no calibration.
            Thresholds are for equal opportunity only.
    """
    remedies: dict[str, Any] = {
        "thresholds": checked_criterion(thresholds),
        "class_weights": class_weights,
        "group_weights": group_weights,
    }
    study = study_of(table, epsilon, delta, honest, categories, **remedies)
    record("release", table, [{"epsilon": study.epsilon, "delta": study.delta, "honest": study.honest} | remedies])
    released = run_release(study, *_in_one_process(sites_of(table, study)))
    for note in notes(table, study, released):
        warnings.warn(note, DataWarning, stacklevel=2)
    return predictor_of(study, released)
