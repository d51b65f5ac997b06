"""Phrases, and the sentences that every chapter needs."""

from collections.abc import Iterable

import numpy as np

from fbhelpers.data.table import Table
from fbhelpers.display.tables import number
from fbhelpers.experiments.study import Study

NO_GROUPS = "The data has no group column, so there is nothing to show here. Name one with the parameter group."


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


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


def data(table: Table) -> str:
    groups = f"{counted(len(table.groups.names), 'group')} by {joined(table.group)}" if table.group else "no groups"
    rates = f" Group rates count “{table.positive}” as the positive class." if table.group else ""
    return (
        f"The data is {table.name}: {len(table):,} rows, encoded as {counted(table.n_features, 'input')}, with "
        f"{len(table.classes.names)} classes of {table.target} and {groups}.{rates}"
    )


def training(study: Study) -> str:
    keys, recipe = study.keys, study.cells[0].recipe
    widths = "-".join(map(str, (study.table.n_features, *recipe.hidden, len(study.table.classes.names))))
    model = f"a {widths} dense network" if recipe.model == "dense" else "a small convolutional network"
    if callable(recipe.model):
        model = "your own module"
    clients = " or ".join(map(str, sorted({len(outcome.clients) for outcome in study.outcomes})))
    settings = keys["epsilon"].nunique()
    privacy = f" Under DP each row's gradient is clipped to {recipe.clip:g}, and δ = {study.cells[0].delta:g}."
    seeds = keys["seed"].nunique()
    skewed = (cell.scenario.settings(study.table) for cell in study.cells if cell.scenario.takes("n"))
    takes = {counted(one["n"], *(("group",) if one["by"] == "group" else ("class", "classes"))) for one in skewed}
    return (
        f"{counted(len(keys), 'run')}: {counted(keys['scenario'].nunique(), 'scenario')} × "
        + (f"{settings} privacy settings × " if settings > 1 else "")
        + f"{counted(seeds, 'seed')}. In each, {clients} clients train {model} for "
        f"{counted(recipe.rounds, 'round')} of "
        f"{counted(recipe.epochs, 'epoch')}, with batches of up to {recipe.batch_size} rows on average and a learning "
        f"rate of {recipe.learning_rate:g}. The server averages their models"
        + (", weighted by size." if recipe.weighting == "size" else " with equal weights.")
        + (f" Under non-iid, a client's skewed rows come from {' or '.join(sorted(takes))}." if takes else "")
        + (privacy if np.isfinite(keys["epsilon"]).any() else "")
        + (
            " Scores are means over seeds, with 95% intervals; a seed redraws the split, the deal and the training."
            if seeds > 1
            else " With one seed there are no intervals over seeds, and no difference can be called clear."
        )
    )


def caveats(study: Study) -> str:
    """What a reader must know before trusting the scores: runs that diverged, or that learned nothing."""
    notes = []
    if len(failed := study.diverged):
        where = joined(f"{row.scenario} {setting(row.epsilon)} (seed {row.seed})" for row in failed.itertuples())
        notes.append(f"{counted(len(failed), 'run')} diverged and are left out: {where}. Lower learning_rate.")
    if constant := int(((study.counts.sum(axis=(1, 2)) > 0).sum(axis=1) == 1).sum()):
        notes.append(
            f"In {constant} of {counted(len(study.cells), 'run')} the model gives every test row the same answer. Such "
            "a model shows no gap between groups, which is no sign of fairness. More rounds or a smaller batch_size "
            "may help."
        )
    return " ".join(notes)
