"""What a `Chapter` says of a sweep: its setting, how it trained, and what makes its scores or its ε doubtful."""

from collections.abc import Iterable, Mapping

import numpy as np

from fbhelpers.data.federation import Federation
from fbhelpers.data.table import TINY, Table
from fbhelpers.errors import counted
from fbhelpers.experiments.runs import Runs
from fbhelpers.report.tables import number
from fbhelpers.report.text import at, joined, sentences, span
from fbhelpers.training.dense import dense_widths
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.run import why_void
from fbhelpers.usercode.naming import label

_STILL_RISING = 0.01
_SAID_IN_WORDS = (
    "rounds epochs batch_size batches learning_rate clip model hidden weighting fusion engine device evaluate_every"
)


def withheld(federations: Mapping[str, Federation]) -> str:
    """Whose mix of classes is not shown, and why. Empty if all are."""
    where = [
        f"{counted(len(federation.withheld), 'client')} under {scenario} ({joined(federation.withheld, 4)})"
        for scenario, federation in federations.items()
        if federation.withheld
    ]
    why = f"Their rows would show the outcomes of under {TINY} people, directly or when taken from a total."
    return f"Withheld: {joined(where)}. {why}" if where else ""


def model_name(recipe: Recipe, table: Table) -> str:
    if recipe.model != "dense":
        return "your own module" if callable(recipe.model) else "a small convolutional network"
    if not recipe.hidden:
        return "a linear regression" if table.continuous else "a logistic regression"
    return f"a {'-'.join(map(str, dense_widths(recipe, table)))} dense network"


def protection(guarantees: Iterable[tuple[str, str]]) -> str:
    """To end a setting with: what each ε protects, and whom it holds against. Empty if there is none that holds."""
    units = {"record": "one row", "person": "one person's rows at one client", "client": "a whole client"}
    kinds = [f"{units[unit]} against {whom}" for unit, whom in dict.fromkeys(guarantees) if unit in units]
    return f". ε protects {'; or '.join(kinds)}" if kinds else ""


def study_setting(runs: Runs) -> str:
    """Whose data and which model an answer is about."""
    sizes = {spec.scenario.label: len(outcome.clients) for spec, outcome in zip(runs.specs, runs.outcomes, strict=True)}
    if "natural" in sizes:
        clients = f"its own {counted(sizes['natural'], 'client')}"
        clients += ", except where it says simulated" if len(sizes) > 1 else ""
    else:
        ways = next(iter(sizes)) if len(sizes) == 1 else f"{len(sizes)} scenarios"
        clients = f"{span(sizes.values())} simulated clients ({ways})"
    models = list(dict.fromkeys(model_name(spec.recipe, runs.table) for spec in runs.specs))
    model = joined(models) if len(models) < 3 else "a model to suit each recipe and ε"
    lengths = {spec.recipe.rounds for spec in runs.specs}
    rounds = counted(max(lengths), "round") if len(lengths) == 1 else f"{span(lengths)} rounds"
    return (
        f"{runs.table.name}, with {clients}; {model}, "
        f"{rounds}, {counted(runs.keys['seed'].nunique(), 'seed')}"
        + protection((outcome.guarantee, outcome.against) for outcome in runs.outcomes)
    )


def guarantee(runs: Runs) -> str:
    if "void" in runs.guarantees:
        cause = "ε is void: after resampling, one person can move several rows."
        void = runs.specs[runs.guarantees.index("void")]
        cause = cause if void.resample else why_void(void.recipe)
        meaning = "Where a figure names an ε, it is the one that the noise was set for, and is not a guarantee."
        private = len(runs.guarantees) - runs.guarantees.count("none")
        if runs.guarantees.count("void") < private:
            meaning = (
                f"This applies to {runs.guarantees.count('void')} of the {private} runs with DP. Their ε is the one "
                "that the noise was set for, and is not a guarantee."
            )
        return f"{cause} {meaning}"
    return "Each ε protects a whole client, by noise that a trusted server adds." if "client" in runs.guarantees else ""


def grid_size(runs: Runs) -> str:
    """ "210 runs: 6 scenarios × 7 privacy settings × 5 seeds." """
    nouns = {"epsilon": "privacy setting", "fusion": "rule", "fault": "condition", "remedy": "recipe"}
    sizes = [
        counted(count, nouns.get(str(name), str(name))) for name, count in runs.keys.nunique().items() if count > 1
    ]
    return counted(len(runs), "run") + (f": {' × '.join(sizes)}." if sizes else ".")


def training(runs: Runs) -> str:
    """The set-up of a grid with one recipe."""
    first = runs.specs[0]
    recipe = first.recipe
    clients = " or ".join(map(str, sorted({len(outcome.clients) for outcome in runs.outcomes})))
    batches = f"batches of up to {recipe.batch_size} rows on average" if recipe.batch_size else "full batches"
    if recipe.batches:
        batches = f"{counted(recipe.batches, 'batch', 'batches')} to an epoch"
    fuses = "averages their models" if recipe.fusion == "fedavg" else f"fuses them by {label(recipe.fusion)}"
    parts = [
        grid_size(runs),
        f"In each, {clients} clients train {model_name(recipe, runs.table)} for {counted(recipe.rounds, 'round')} of "
        f"{counted(recipe.epochs, 'epoch')}, with {batches} and a learning rate of {recipe.learning_rate:g}.",
        f"The server {fuses}, {'weighted by size' if recipe.weighting == 'size' else 'with equal weights'}.",
    ]
    others = {name: value for name, value in vars(recipe).items() if name not in _SAID_IN_WORDS.split()}
    changed = [f"{name} = {value}" for name, value in others.items() if value != getattr(Recipe, name)]
    if changed:
        parts.append(f"Also: {', '.join(changed)}.")
    if any(spec.recipe != recipe for spec in runs.specs):
        parts.append("The settings differ between runs; these are the first run's.")
    skewed = (spec.scenario.settings(runs.table) for spec in runs.specs if spec.scenario.kind == "non-iid")
    nouns = {"group": ("group", "groups"), "target": ("class", "classes")}
    if runs.table.continuous:
        nouns["target"] = "band of the target", "bands of the target"
    takes = sorted({counted(options["n"], *nouns[options["by"]]) for options in skewed})
    if takes:
        parts.append(f"Under non-iid, a client's skewed rows come from {' or '.join(takes)}.")
    if np.isfinite(runs.keys["epsilon"]).any():
        clipped = {"record": "row's gradient", "person": "person's gradient", "client": "client's update"}[recipe.unit]
        private = (spec.recipe for spec in runs.specs if spec.epsilon)
        clips = span((one.update_clip if one.unit == "client" else one.clip for one in private), "{:g}".format)
        parts.append(f"Under DP each {clipped} is clipped to a norm of {clips}, and δ = {first.delta:g}.")
        if recipe.unit != "client" and first.delta * runs.clients["rows"].max() >= 1:
            parts.append(
                "δ is not below 1 / rows for the largest client, which weakens the guarantee: set a smaller delta."
            )
    if runs.keys["seed"].nunique() > 1:
        parts.append(
            "Scores are means over seeds, with 95% intervals; a seed redraws the split, the partition and the training."
        )
    else:
        parts.append("With one seed there are no intervals over seeds, and no difference can be called clear.")
    return sentences(*parts)


def left_out(runs: Runs) -> str:
    failed = len(runs.diverged)
    return f"{counted(failed, 'run')} diverged and {'is' if failed == 1 else 'are'} left out." if failed else ""


def caveats(runs: Runs) -> str:
    """What a reader must know before trusting the scores: runs that diverged, learned nothing, or were cut short."""
    troubles = runs.troubles()
    total = counted(len(runs), "run")
    notes = runs.cautions
    if len(runs.diverged):
        where = joined(dict.fromkeys(f"{row.scenario} {at(row.epsilon)}" for row in runs.diverged.itertuples()), 3)
        notes.append(f"{left_out(runs)} Lower learning_rate for {where}.")
    if troubles.constant:
        notes.append(f"In {troubles.constant} of {total} the model gives every test row the same answer.")
    if runs.table.group and troubles.no_positives:
        notes.append(f"In {troubles.no_positives} of {total} the model never answers “{runs.table.positive}”.")
    if runs.table.group and (troubles.constant or troubles.no_positives):
        notes.append("Such a model shows no disparity between groups, which is no sign of fairness.")
    if troubles.no_better_than_mean:
        notes.append(f"In {troubles.no_better_than_mean} of {total} the model does no better than the mean would.")
    if troubles.last_rise > _STILL_RISING:
        score = "R²" if runs.table.continuous else "Accuracy"
        notes.append(f"{score} still rose by {number(troubles.last_rise)} at the last evaluation, so add rounds.")
    return sentences(*notes)
