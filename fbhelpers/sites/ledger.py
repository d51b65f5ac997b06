"""A site's ledger: the studies that it has answered, and what they cost together."""

import math
from pathlib import Path

import pandas as pd

from fbhelpers.analyses.release.rounding import rounded_up
from fbhelpers.privacy.discrete import epsilon_of, rho_for
from fbhelpers.sites.keys import site_name
from fbhelpers.sites.messages import RELEASED
from fbhelpers.sites.records import Journal

_COLUMNS = ["fingerprint", "study", "begun", "sums", "ended", "unit", "epsilon", "delta"]


def ledger(site: Path) -> pd.DataFrame:
    """List a site's studies. Each is charged in full with its first sum, also if it never ends."""
    rows = []
    for journal in Journal.all(site):
        if 1 in journal:
            study = journal.study
            ended = "yes" if RELEASED in journal else "no"
            about = study.short_fingerprint, study.name, journal[1]["time"][:10], journal.step_count, ended
            rows.append((*about, study.unit, study.epsilon, study.delta))
    return pd.DataFrame(rows, columns=_COLUMNS)


def total_rho(studies: pd.DataFrame) -> float:
    """Add up the ρ of a ledger's studies, as if all had the same people."""
    return math.fsum(map(rho_for, studies["epsilon"], studies["delta"]))


def shown_epsilon(rho: float, delta: float) -> float:
    """Convert ρ to ε, rounded up to three digits."""
    return rounded_up(epsilon_of(rho, delta), 3) if rho else 0.0


def total_in_words(studies: pd.DataFrame, delta: float) -> str:
    """Say what a ledger's studies cost together, and whom that protects."""
    units = set(studies["unit"])
    unit = f"one {units.pop()}" if len(units) == 1 else "a person with one row"
    return f"ε = {shown_epsilon(total_rho(studies), delta):g} at δ = {delta:g} for {unit}"


def summary(site: Path, delta: float) -> str:
    """Write out a site's ledger for the terminal."""
    studies = ledger(site)
    if studies.empty:
        return f"{site_name(site)} has spent nothing."
    table = studies.assign(rho=list(map(rho_for, studies["epsilon"], studies["delta"]))).to_string(index=False)
    spent = f"{total_in_words(studies, delta)} (ρ = {total_rho(studies):.4g})"
    return f"{table}\n\nIn all, {site_name(site)} has spent {spent}."
