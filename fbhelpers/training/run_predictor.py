"""Make the `Predictor` of a training run, and state what its ε covers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data.encoding import Encoder, OneHot
from fbhelpers.data.federation import Federation
from fbhelpers.data.matching import SURELY_MISSING
from fbhelpers.data.schema import Schema
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError
from fbhelpers.training.dense import dense_layers, dense_widths
from fbhelpers.training.outcome import Outcome
from fbhelpers.training.predictor import OUTSIDE_A_RUN, Offsets, Predictor, in_units_of, label_texts
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.simulation import basis_for


def _group_offsets(table: Table, offsets: np.ndarray) -> Offsets:
    codes, first_rows = np.unique(table.groups.codes, return_index=True)
    examples = table.frame[list(table.group)].iloc[first_rows].astype(object).to_numpy()
    pairs = zip(examples, offsets[codes], strict=True)
    return {label_texts(row): offset.tolist() for row, offset in pairs if offset.any()}


def _classes_of(table: Table) -> tuple[Any, ...]:
    if table.continuous:
        return ()
    return tuple(pd.Series(table.target_values(np.arange(len(table.classes.names)))).tolist())


def _schema_for_model(table: Table) -> Schema:
    """Return the part of a table's schema that its model needs. A draft's levels are left to the encoder."""
    used = [*(column.name for column in table.inputs), *table.group]
    schema = table.full_schema.only([*used, str(table.target)])
    if table.declared:
        return schema
    columns = dict(schema.columns)
    for name, variable in schema.columns.items():
        names_files = name == table.client and table.account.clients_from_files
        if variable.is_category and not (variable.cuts or names_files):
            keeps_marks = not set(variable.levels).isdisjoint(SURELY_MISSING)
            columns[name] = variable.but(levels=(), type="verbatim" if keeps_marks else variable.type)
    return schema.but(columns=columns)


def _privacy(outcome: Outcome, seeded: bool) -> dict[str, Any]:
    """Return `Predictor.privacy`. Whoever knows the seed can remove the noise, so a seeded model's ε is void."""
    if outcome.guarantee == "none":
        return {"guarantee": "none", "epsilon": None, "delta": None, "seeded": seeded}
    epsilon, delta = outcome.privacy()[["epsilon", "delta"]].max().tolist()
    void = seeded or outcome.guarantee == "void"
    noised = bool(np.isfinite(epsilon))
    causes = {
        "the weights, which were trained without noise": not noised,
        "the noise, which its known seed gives away": seeded,
        "what resampling or the fusion rule read of the rows": noised and outcome.guarantee == "void",
    }
    return {
        "guarantee": "void" if void else outcome.guarantee,
        "epsilon": epsilon if noised else None,
        "delta": delta,
        "seeded": seeded,
        "covers": "nothing" if void else "the training steps and the noised counts, given what lies outside",
        "noise": outcome.noise,
        "honest": outcome.honest,
        "against": "nobody" if void else outcome.against,
        "outside": [*(cause for cause, applies in causes.items() if applies), *OUTSIDE_A_RUN],
    }


def make_predictor(federation: Federation, recipe: Recipe, outcome: Outcome, seeded: bool) -> Predictor:
    if recipe.model != "dense":
        raise InputError(
            "Only model='dense' makes a Predictor. Keep run.model with torch.save, and federation.encoder."
        )
    if outcome.diverged:
        raise InputError(f"This run diverged in round {outcome.diverged}, and has no model. Lower learning_rate.")
    table = federation.table
    layers = list(dense_layers(outcome.weights, dense_widths(recipe, table)))
    basis = basis_for(recipe, federation)
    if basis.centre is not None:  # fold the centring into the first layer's bias
        matrix, bias = layers[0]
        layers[0] = matrix, bias - matrix @ basis.centre
    if basis.target:
        layers[-1] = in_units_of(basis.target, *layers[-1])
    parts = []
    for part in federation.encoder.parts:
        parts.append(replace(part, levels=label_texts(part.levels)) if isinstance(part, OneHot) else part)
    offsets = _group_offsets(table, outcome.offsets) if len(outcome.offsets) else {}
    return Predictor(
        target=str(table.target),
        classes=_classes_of(table),
        privacy=_privacy(outcome, seeded),
        schema=_schema_for_model(table),
        _encoder=Encoder(tuple(parts)),
        _layers=tuple(layers),
        _positive=0 if table.continuous else table.positive_code,
        _group=table.group if offsets else (),
        _offsets=offsets,
        _ramps=basis.ramps,
    )
