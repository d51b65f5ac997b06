"""Saving a model that is fit to share, and trying such a release on held-out rows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.coordinator import RELEASE_VERSION
from fbhelpers.analyses.release.release import predictor_of, release, run_release, sites_of, study_of
from fbhelpers.analyses.release.site import simulated_noise
from fbhelpers.analyses.remedies.scorecard import Scorecard
from fbhelpers.data.federation import TEST, federate
from fbhelpers.data.table import Table
from fbhelpers.experiments.keys import training_key
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.workers import Workers
from fbhelpers.metrics import probabilities
from fbhelpers.metrics.confusion import count
from fbhelpers.streams import stream
from fbhelpers.training.predictor import Predictor
from fbhelpers.training.recipe import Recipe


def _refusal(table: Table, settings: Mapping[str, Any]) -> str:
    """Say why no model of this table may be released with these settings, or return "" if one may."""
    if not settings.get("epsilon"):
        return "the chosen recipe has no DP and its model could give rows away"
    if table.image:
        return "fb.release cannot fit images and any other model can give rows away"
    if not table.declared:
        return (
            "the schema was guessed from these rows, which ε does not cover. Save it with “fbhelpers inspect … --save "
            "schema.yaml”, read it, and give it as the parameter schema"
        )
    if table.undeclared_because:
        return f"the rows were {table.undeclared_because}, which ε does not cover. Use the whole table"
    if table.account.repeated_identifiers:
        name = table.account.repeated_identifiers[0]
        return f"the identifier {name} repeats. The schema must name the person, or say independent_rows: true"
    return ""


@dataclass(frozen=True, eq=False)
class SavedRelease:
    """What `fb.remedies.save_release` did. `str` says what the file's ε covers, or why there is no file.

    Attributes:
        model: The `fb.Predictor` that was saved, or None.
        notes: The warnings that `fb.release` gave.
    """

    path: Path
    model: Predictor | None
    notes: tuple[str, ...] = ()
    refusal: str = ""

    def __str__(self) -> str:
        if self.model is None:
            return f"No {self.path.name} was written, because {self.refusal}."
        privacy = self.model.privacy
        unit = "person" if privacy["guarantee"] == "person" else "row"
        trust = ""
        if privacy["clients"] == 1:
            trust = ", with one curator"
        elif privacy["honest"] > 1:
            trust = f", if {privacy['honest']} of {privacy['clients']} clients are honest"
        return f"All of {self.path.name} is inside ε = {privacy['epsilon']:g} per {unit}{trust}."

    __repr__ = __str__

    @property
    def assumptions(self) -> str:
        """Who added the noise and what was taken as public, or "" if there is no model."""
        if self.model is None:
            return ""
        privacy = self.model.privacy
        who = "One curator adds the noise."
        if privacy["clients"] > 1:
            clients = f"The data's own {privacy['clients']:,} clients"
            who = f"{clients} share the noise, so ε holds against {privacy['against']}."
        return f"{who} The release took as public: {'; '.join(privacy['public'])}."


def save_release(path: str | Path, table: Table, settings: Mapping[str, Any]) -> SavedRelease:
    """Save a model from `fb.release`, unless it would not be fit to share.

    No model is saved without DP, of images, or without a declared schema. Any earlier file at the path is deleted
    first, so that it cannot pass for this release. Every call draws new noise, and spends ε again.

    Args:
        settings: The keywords of `fb.release`, with `epsilon` among them, such as `choice.release_settings` returns.
    """
    path = Path(path)
    path.unlink(missing_ok=True)
    refusal = _refusal(table, settings)
    if refusal:
        return SavedRelease(path, None, refusal=refusal)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        model = release(table, **settings)
    model.save(path)
    notes = [str(warning.message) for warning in caught if issubclass(warning.category, UserWarning)]
    return SavedRelease(path, model, tuple(notes))


@dataclass(frozen=True, eq=False)
class _Trial:
    """The test rows' counts by [group, true class, predicted class], and the scores of their probabilities."""

    confusion: np.ndarray
    estimated: np.ndarray


def _try_release(table: Table, settings: dict[str, Any], seed: int) -> _Trial:
    """Release a model without one seed's test rows, and score it. It is then thrown away, so its noise is seeded."""
    is_test = federate(table, clients=None if table.client else 1, seed=seed).part == TEST
    noise = simulated_noise(stream(seed, "release trial"))
    study = study_of(table, **settings)
    model = predictor_of(study, run_release(study, sites_of(table, study, noise, ~is_test)))
    rows = table.frame[is_test]
    with warnings.catch_warnings(action="ignore"):  # reading the table has given these already
        predicted = pd.Index(model.classes).get_indexer(model.predict(rows, recode={}))
        logits = np.log(model.probabilities(rows, recode={}).to_numpy().clip(1e-30))
    present = pd.Index(study.schema.classes).get_indexer(table.classes.names)  # a listed class may have no row
    predicted = pd.Index(present).get_indexer(predicted).clip(0)
    logits = logits[:, present]
    classes = table.classes.codes[is_test]
    everyone = np.ones(len(classes), bool)
    return _Trial(
        count(table.groups.codes[is_test], classes, predicted, *table.label_counts),
        probabilities.estimates(logits, classes, [everyone])[0],
    )


def trial_releases(
    scorecard: Scorecard, settings: Mapping[str, Any], seeds: Sequence[int], **workers: Any
) -> pd.DataFrame:
    """Estimate how good a release is: make one without each seed's test rows, and score it on those.

    The result has a row per seed and measure of the scorecard, and no rows where `save_release` would save nothing.
    Its scores are exact, and no ε covers them.

    Args:
        settings: As for `save_release`.
        **workers: `jobs`, `scheduler` and `trusted_network`, as for `fb.sweep`.
    """
    table = scorecard.table
    if _refusal(table, settings):
        return pd.DataFrame(columns=["seed", "n", "measure", "value"])
    subject = ["release", RELEASE_VERSION, table.fingerprint, str(table.schema), dict(settings)]
    tasks = [(training_key([*subject, seed], Recipe(), None, 0.0), seed) for seed in seeds]
    try_release = partial(_try_release, table, dict(settings))
    trials = run_stored(try_release, _Trial, tasks, workers=Workers(**workers), progress="releases tried")
    counts = table.groups.pool(np.stack([trial.confusion for trial in trials]))
    estimates = np.stack([trial.estimated for trial in trials])
    return scorecard.score_counts(pd.DataFrame({"seed": seeds}), counts, estimates)
