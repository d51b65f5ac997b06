"""Phrases, and the sentences that every chapter needs."""

from collections.abc import Iterable

import numpy as np

from fbhelpers.data.table import Table
from fbhelpers.display.tables import number
from fbhelpers.errors import counted
from fbhelpers.experiments.study import Study
from fbhelpers.training.dense import dense_widths
from fbhelpers.training.fusion.catalogue import fusion_label
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.run import READS_LOSSES

_STILL_RISING = 0.01
NO_GROUPS = "The data has no group column, so there is nothing to show here. Name one with the parameter group."


def joined(items: Iterable[object], most: int = 6) -> str:
    names = [str(item) for item in items]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def span(values: Iterable[float]) -> str:
    """ "0.812 to 0.834", or one number if both ends read the same."""
    finite = [value for value in values if not np.isnan(value)] or [np.nan]
    return " to ".join(dict.fromkeys([number(min(finite)), number(max(finite))]))


def setting(epsilon: float) -> str:
    return "without DP" if np.isinf(epsilon) else f"at ε = {epsilon:g}"


def nearest_one(epsilons: Iterable[float]) -> float:
    return float(min(epsilons, key=lambda epsilon: abs(np.log(epsilon))))


def signed(value: float) -> str:
    return "+" * bool(value >= 0.0005) + number(value)


def model_name(recipe: Recipe, table: Table) -> str:
    if recipe.model != "dense":
        return "your own module" if callable(recipe.model) else "a small convolutional network"
    return (
        f"a {'-'.join(map(str, dense_widths(recipe, table)))} dense network"
        if recipe.hidden
        else "a logistic regression"
    )


def _extras(recipe: Recipe) -> str:
    """The settings that the set-up's sentences do not cover, where they are not the defaults."""
    said = {"rounds", "epochs", "batch_size", "learning_rate", "clip", "model", "hidden", "weighting", "fusion"}
    said |= {"engine", "device", "evaluate_every"}
    changed = [
        f"{name} = {value}"
        for name, value in vars(recipe).items()
        if name not in said and value != getattr(Recipe, name)
    ]
    return f" Also: {', '.join(changed)}." if changed else ""


def guarantee(study: Study) -> str:
    if "void" in study.guarantees:
        return (
            f"{READS_LOSSES} Where a figure names an ε, it is the one that the noise was set for, and is not a "
            "guarantee."
        )
    return "Each ε protects a whole client, by noise that a trusted server adds." * ("client" in study.guarantees)


def training(study: Study) -> str:
    keys, recipe = study.keys, study.cells[0].recipe
    model, varies = model_name(recipe, study.table), len({cell.recipe.learning_rate for cell in study.cells}) > 1
    batches = f"batches of up to {recipe.batch_size} rows on average" if recipe.batch_size else "full batches"
    server = (
        "averages their models" if recipe.fusion == "fedavg" else f"fuses their models by {fusion_label(recipe.fusion)}"
    )
    clipped = (
        f"row's gradient is clipped to {recipe.clip:g}"
        if recipe.unit == "record"
        else f"client's update is clipped to {recipe.update_clip:g}"
    )
    clients = " or ".join(map(str, sorted({len(outcome.clients) for outcome in study.outcomes})))
    settings = keys["epsilon"].nunique()
    privacy = f" Under DP each {clipped}, and δ = {study.cells[0].delta:g}."
    seeds = keys["seed"].nunique()
    skewed = (cell.scenario.settings(study.table) for cell in study.cells if cell.scenario.takes("n"))
    takes = {counted(one["n"], *(("group",) if one["by"] == "group" else ("class", "classes"))) for one in skewed}
    return (
        f"{counted(len(keys), 'run')}: {counted(keys['scenario'].nunique(), 'scenario')} × "
        + (f"{settings} privacy settings × " if settings > 1 else "")
        + f"{counted(seeds, 'seed')}. In each, {clients} clients train {model} for "
        f"{counted(recipe.rounds, 'round')} of "
        f"{counted(recipe.epochs, 'epoch')}, with {batches} and a learning "
        f"rate of {recipe.learning_rate:g}. The server {server}"
        + (", weighted by size." if recipe.weighting == "size" else " with equal weights.")
        + _extras(recipe)
        + " The recipe adapts to ε; these are its settings in the first run." * varies
        + (f" Under non-iid, a client's skewed rows come from {' or '.join(sorted(takes))}." if takes else "")
        + (privacy if np.isfinite(keys["epsilon"]).any() else "")
        + (
            " Scores are means over seeds, with 95% intervals; a seed redraws the split, the deal and the training."
            if seeds > 1
            else " With one seed there are no intervals over seeds, and no difference can be called clear."
        )
    )


def caveats(study: Study) -> str:
    """What a reader must know before trusting the scores: runs that diverged, learned nothing, or were cut short."""
    notes = []
    if len(failed := study.diverged):
        where = joined(f"{row.scenario} {setting(row.epsilon)} (seed {row.seed})" for row in failed.itertuples())
        notes.append(f"{counted(len(failed), 'run')} diverged and are left out: {where}. Lower learning_rate.")
    answers, runs = study.counts.sum(axis=(1, 2)), counted(len(study.cells), "run")
    answers = answers[answers.any(axis=1)]
    constant = (answers > 0).sum(axis=1) == 1
    if constant.any():
        notes.append(f"In {constant.sum()} of {runs} the model gives every test row the same answer.")
    positive = study.table.positive
    silent = ~constant & (answers[:, study.table.classes.names.index(positive)] == 0) & bool(study.table.group)
    if silent.any():
        notes.append(f"In {silent.sum()} of {runs} the model tells classes apart but never answers “{positive}”.")
    if study.table.group and (constant.any() or silent.any()):
        notes.append("Such a model shows no gap in recall between groups, which is no sign of fairness.")
    curve = study.history.query("model == 'global' and part == 'test'").groupby("round")["accuracy"].mean()
    if len(curve) > 1 and curve.iloc[-1] - curve.iloc[-2] > _STILL_RISING:
        notes.append(
            f"Training has not levelled off: mean accuracy rose by {number(curve.iloc[-1] - curve.iloc[-2])} from "
            f"round {curve.index[-2]} to {curve.index[-1]}. More rounds would change the results."
        )
    return " ".join(notes)
