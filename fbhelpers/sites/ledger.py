"""A site's ledger: the studies that it has answered, and what they cost together."""

import math
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from fbhelpers.analyses.release.rounding import rounded_up
from fbhelpers.errors import counted
from fbhelpers.privacy.discrete import epsilon_of, rho_for
from fbhelpers.sites.keys import site_name
from fbhelpers.sites.messages import RELEASED
from fbhelpers.sites.records import CLOSED, Journal, Record
from fbhelpers.sites.tallies import ALL, HELD_OUT, TRAINING

_COLUMNS = ["fingerprint", "study", "begun", "sums", "ended", "unit", "epsilon", "delta", "charged"]


def share_of(steps: Iterable[Record]) -> float:
    """Return the share of a study's ρ that these steps take. A person is either trained on or held out."""
    sums = [one for step in steps for one in step["sums"]]
    return max(math.fsum(one["share"] for one in sums if one["rows"] in (ALL, part)) for part in (TRAINING, HELD_OUT))


def ledger(site: Path) -> pd.DataFrame:
    """List a site's studies. Each is `charged` all its ρ at once, until the site closes it. An exact one has no ε."""
    rows = []
    for journal in Journal.all(site):
        if 1 in journal:
            study = journal.study
            ended = "yes" if RELEASED in journal else "no"
            charged = 1.0
            if CLOSED in journal:
                ended, charged = CLOSED, journal[CLOSED]["share"]
            about = study.short_fingerprint, study.name, journal[1]["time"][:10], journal.step_count, ended
            rows.append((*about, study.unit, study.epsilon, study.delta, charged))
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"epsilon": float})


def total_rho(studies: pd.DataFrame) -> float:
    """Add up the ρ of a ledger's studies with DP, as if all had the same people."""
    private = studies.dropna(subset="epsilon")
    return math.fsum(private["charged"] * list(map(rho_for, private["epsilon"], private["delta"])))


def shown_epsilon(rho: float, delta: float) -> float:
    """Convert ρ to ε, rounded up to three digits."""
    return rounded_up(epsilon_of(rho, delta), 3) if rho else 0.0


def total_in_words(studies: pd.DataFrame, delta: float) -> str:
    """Say what a ledger's studies cost together, and whom that protects."""
    units = set(studies["unit"])
    unit = f"one {units.pop()}" if len(units) == 1 else "a person with one row"
    spent = f"ε = {shown_epsilon(total_rho(studies), delta):g} at δ = {delta:g} for {unit}"
    exact = int(studies["epsilon"].isna().sum())
    if not exact:
        return spent
    others = f" (the others cost {spent})" if exact < len(studies) else ""
    return f"more than any ε: it sent exact sums in {counted(exact, 'study', 'studies')}, so no ε holds{others}"


def summary(site: Path, delta: float) -> str:
    """Write out a site's ledger for the terminal."""
    studies = ledger(site)
    if studies.empty:
        return f"{site_name(site)} has spent nothing."
    answered = [journal.study for journal in Journal.all(site) if 1 in journal]
    shown = studies.assign(rho=studies["charged"] * [study.rho or math.nan for study in answered])
    table = shown.to_string(index=False, na_rep="none", formatters={"charged": "{:.0%}".format})
    exact = {f"\nA study with ε “none”: {study.guarantee}" for study in answered if study.is_exact}
    rho = "" if exact else f" (ρ = {total_rho(studies):.4g})"
    return f"{table}\n\nIn all, {site_name(site)} has spent {total_in_words(studies, delta)}{rho}.{''.join(exact)}"
