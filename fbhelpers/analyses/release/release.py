"""`fb.release`: a table's clients as sites in one process, and the model that comes of their sums."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.coordinator import Release, Released
from fbhelpers.analyses.release.notes import notes
from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.analyses.release.rounding import rounded_up
from fbhelpers.analyses.release.shrinking import shrinkage_in_words
from fbhelpers.analyses.release.site import Sampler, Site, answered, site_step
from fbhelpers.analyses.release.study import Study
from fbhelpers.data.drafting.identifiers import refuse_repeated_identifiers
from fbhelpers.data.federation import check_has_target
from fbhelpers.data.matching import as_known, find_column, label_key
from fbhelpers.data.people import People
from fbhelpers.data.schema import OTHER, Schema
from fbhelpers.data.table import Table, label_text, with_columns
from fbhelpers.errors import DataWarning, InputError, listing, whole
from fbhelpers.privacy.accounting import MIN_EPSILON, check_delta, check_epsilon
from fbhelpers.privacy.discrete import add_discrete_gaussian, epsilon_of
from fbhelpers.privacy.sums import Summer, plain_sum
from fbhelpers.provenance import record
from fbhelpers.training.predictor import WHOLE_FILE, Offsets, Predictor, in_units_of
from fbhelpers.training.sharing import against, honest_clients
from fbhelpers.training.thresholds import checked_criterion

_MOST_MASKED = 20  # clients. In one process, masks and separate draws take long and change nothing


_UNFINISHED = (
    "A site left during its last sum, so it lacks its thresholds if it was to have any, and else its calibration. "
    "Personalise it before you use its risks."
)
_DRAFTED = "the schema, whose columns, types, classes and levels were guessed from the same rows without DP"


def check_declared(table: Table) -> None:
    """Refuse a table in which one row could have changed how the others were read, or which of them are there."""
    if not table.declared:
        raise InputError(
            f"The schema of {table.name} was guessed from its rows, so one row could change the columns, classes or "
            "levels in a released file, and ε would not hold. Save the draft, read and edit it, and declare it:\n"
            '    table.schema.save("schema.yaml")\n'
            '    table = fb.load(source, schema="schema.yaml")'
        )
    if table.undeclared_because:
        raise InputError(
            f"{table.name} was {table.undeclared_because}, so one row changes which others it has, and ε would not "
            "hold. Release from the whole table."
        )
    refuse_repeated_identifiers(table.account, "a release")


def with_categories(table: Table, schema: Schema, categories: Mapping[str, Iterable[object]] | None) -> Schema:
    """Return the schema with these levels in place of its own, and warn of the table's values that they leave out."""
    if not isinstance(categories, Mapping | None):
        raise InputError('categories must be {column: levels}, such as {"sex": ["F", "M"]}.')
    columns = dict(schema.columns)
    for given, levels in (categories or {}).items():
        name = find_column(given, schema.inputs, "categories")
        if not columns[name].is_category:
            raise InputError(
                f"categories names {name!r}, which holds no categories. Load it with types= to make it so."
            )
        labels: tuple[str, ...] = ()
        if isinstance(levels, Iterable) and not isinstance(levels, str):
            labels = tuple(map(label_text, levels))
        if not 0 < len(set(map(label_key, labels))) == len(labels):
            raise InputError(f"categories must list the levels of {name!r}, each once.")
        values = as_known(table.frame[name], labels).dropna()
        others = values[~values.isin(labels)]
        if len(others):
            warnings.warn(
                f"categories leaves out {listing(others.unique(), 4)} of {name!r}.", DataWarning, stacklevel=4
            )
        columns[name] = columns[name].but(levels=labels)
    return schema.but(columns=columns)


def check_request(table: Table, epsilon: float, remedies: Mapping[str, Any]) -> None:
    """Refuse what neither a release nor a study across sites can do."""
    check_has_target(table)
    if check_epsilon(epsilon) is None:
        raise InputError("A release needs an ε. For a model without DP, save fb.train(...).predictor.")
    if table.image:
        raise InputError(f"fb.release fits a regression to a table's columns, and {table.name} holds images.")
    table.require_regression_fits("A release", continuous_too=True)
    for name, value in remedies.items():
        if not isinstance(value, bool):
            only = " A release has those for equal opportunity alone." if name == "thresholds" else ""
            raise InputError(f"{name} must be True or False, but is {value!r}.{only}")
        if value and name != "group_weights":
            table.require_classes(name, f"Leave {name} out.")
        if value and name != "class_weights":
            table.require_groups(name, f"leave {name} out")


def _client_names(schema: Schema) -> tuple[str, ...]:
    """The clients are those that the schema lists, since their number is public. Without any there is one curator."""
    return schema.variables[schema.client].labels if schema.client else ()


def study_of(
    table: Table,
    epsilon: float,
    delta: float = 1e-5,
    honest: int | None = None,
    categories: Mapping[str, Iterable[object]] | None = None,
    **remedies: bool,
) -> Study:
    """Check the arguments of `release`, and collect them with the public facts about the table."""
    check_request(table, epsilon, remedies)
    check_declared(table)
    schema = with_categories(table, table.schema, categories)
    clients = max(len(_client_names(schema)), 1)
    if honest is not None:
        honest = whole("honest", honest, 1)
    return Study(schema, float(epsilon), check_delta(delta), clients, honest_clients(honest, clients), **remedies)


def with_study_s_levels(table: Table, study: Study) -> pd.DataFrame:
    """Return the table's frame, in which a level that the study does not list is "other"."""
    columns = {}
    for name, variable in study.schema.inputs.items():
        if variable.labels and variable.levels != table.full_schema.inputs[name].levels:
            values = as_known(table.frame[name], variable.labels).astype(object)
            columns[name] = values.where(values.isin(variable.labels) | values.isna(), OTHER).astype("category")
    return with_columns(table.frame, columns)


def sites_of(
    table: Table, study: Study, sampler: Sampler = add_discrete_gaussian, used: np.ndarray | bool = True
) -> list[Site]:
    """Make a site of each client's rows, ignoring any split. `used` is a mask of the rows to include.

    The first site also holds the rows of any client that the schema does not list.
    """
    frame = with_study_s_levels(table, study)
    owners = pd.Index(_client_names(study.schema)).get_indexer(table.owners.names).clip(0)[table.owners.codes]
    targets = table.targets
    if not table.continuous:
        targets = pd.Index(study.schema.classes).get_indexer(table.classes.names)[targets]
    sites = []
    for client in range(study.clients):
        rows = np.flatnonzero((owners == client) & used)
        people = People.of(table.people[rows] if study.person else rows)
        rows = rows[people.order]
        sites.append(Site(study, OwnRows(frame.iloc[rows], targets[rows], people), sampler))
    return sites


def run_release(study: Study, sites: list[Site], add: Summer = plain_sum) -> Released:
    """Carry each of the server's requests to every site, and the sum of their replies back."""
    if len(sites) != study.clients:
        raise InputError(
            f"Only {len(sites)} of {study.clients} clients are here, so a sum would have too little noise."
        )
    return answered(Release().steps(study), lambda request: add([site_step(site, request) for site in sites]))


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


def _schema_for_model(study: Study) -> Schema:
    """Keep what predicting needs. A rule for the target is left out, since it often quotes a stray cell."""
    used = [*study.schema.inputs, *study.group]
    schema = study.schema.only([*used, str(study.schema.target)])
    files = {client: file.only(used) for client, file in schema.files.items()}
    return schema.but(file=schema.file.only(used), files=files)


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
        "covers": f"{WHOLE_FILE} but its schema" if study.drafted else WHOLE_FILE,
        "neighbours": f"{neighbours}, added or removed",
        "epsilon_replace_one": rounded_up(epsilon_of(4 * study.rho, study.delta)),
        "rho": rounded_up(study.rho),
        "noise": "shared",
        "clients": study.clients,
        "honest": study.honest,
        "against": against("shared", study.honest, study.clients),
        "noised_count": max(round(released.units), 0),
        "public": study.public,
        "outside": [_DRAFTED] if study.drafted else [],
    }
    if released.shrinkage:
        privacy |= {
            "shrinkage": released.shrinkage,
            "caution": shrinkage_in_words(released.shrinkage, bool(study.target)),
        }
    if not released.is_finished:
        privacy["caution"] = f"{privacy.get('caution', '')} {_UNFINISHED}".strip()
    design = released.model.design
    weights = released.model.weights
    bias = weights[:, -1] - weights[:, :-1] @ design.centre
    layer = weights[:, :-1].astype(np.float32), bias.astype(np.float32)
    if design.basis.target:
        layer = in_units_of(design.basis.target, *layer)
    offsets: Offsets = {}
    for code, offset in zip(design.groups, released.offsets, strict=True):
        if offset:
            offsets[(str(code),)] = float(offset)
    return Predictor(
        str(study.schema.target),
        study.classes,
        privacy,
        _schema_for_model(study),
        design.encoder,
        (layer,),
        study.positive,
        study.group if offsets else (),
        offsets,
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

    For a continuous target it is a linear regression, and the target's mean and scale are found under ε too. If
    the rows are too few for that, and the target has no bounds, the release is refused.

    The encoder, the row count, the calibration and any thresholds are inside that ε. Only the schema is public, so it
    must have been declared, as in `fb.load(path, schema=...)`. The unit is a row, or a person if the schema has one.
    The clients that it lists share the noise; without any there is one curator. The noise is cryptographic and has no
    seed, so every call gives another model, and spends ε again. A model that is not shown to beat the base rate is
    shrunk to it, with a warning, and `privacy["caution"]` says so.

    Args:
        table: From `fb.load`, with a declared schema. A named dataset has its own.
        epsilon, delta: The budget for everything.
        honest: How many clients are trusted to add their share of the noise. By default, all but one.
        categories: {column: levels}, in place of the schema's. If a column has none, its common levels are found
            under DP, and are known to the model by a code.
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
    if not released.is_located:
        raise InputError(
            f"At ε = {study.epsilon:g}, the noise hides where the values of {table.target!r} lie, so a model could be "
            "off by any amount. Declare that column's bounds in the schema, or raise ε. This attempt has spent its ε."
        )
    for note in notes(table, study, released):
        warnings.warn(note, DataWarning, stacklevel=2)
    return predictor_of(study, released)
