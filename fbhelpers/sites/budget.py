"""A site's budget over all its studies. It is stored, and every change to it is logged.

Studies compose in ρ, the measure of zero-concentrated DP, so the budget is the ρ that gives the site's ε at the site's
own δ. Adding the studies' ε would ignore that each has its own δ.
"""

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path

from fbhelpers.errors import InputError, between, listing
from fbhelpers.folders import writing_to
from fbhelpers.privacy.accounting import MIN_EPSILON, check_delta
from fbhelpers.privacy.discrete import rho_for
from fbhelpers.sites import log
from fbhelpers.sites.keys import site_name
from fbhelpers.sites.ledger import ledger, shown_epsilon, total_rho
from fbhelpers.sites.messages import RELEASED
from fbhelpers.sites.records import STUDIES, Journal, read_record, write_record
from fbhelpers.sites.study_file import StudyFile

DEFAULT_DELTA = 1e-5
_MAX_EPSILON = 1e6
_FILE = "budget.json"


@dataclass(frozen=True)
class Budget:
    """The most that a site spends. `rehearsal` marks one that a rehearsal chose, and that a later one may raise."""

    epsilon: float
    delta: float = DEFAULT_DELTA
    rehearsal: bool = False

    def __post_init__(self) -> None:
        between("The budget", self.epsilon, MIN_EPSILON, most=_MAX_EPSILON)
        check_delta(self.delta)

    @property
    def rho(self) -> float:
        return rho_for(self.epsilon, self.delta)

    def __str__(self) -> str:
        return f"ε = {self.epsilon:g} at δ = {self.delta:g}"


def stored_budget(site: Path) -> Budget | None:
    if not (site / _FILE).exists():
        return None
    record = read_record(site / _FILE)
    return Budget(record["epsilon"], record["delta"], record["rehearsal"])


def budget_delta(site: Path) -> float:
    """Return the δ of a site's budget, which need not be that of any of its studies."""
    stored = stored_budget(site)
    return stored.delta if stored else DEFAULT_DELTA


def set_budget(site: Path, budget: Budget) -> None:
    """Log a new budget, and then store it."""
    before = stored_budget(site)
    if budget == before:
        return
    change = f"changed from {before} to {budget}" if before else f"set to {budget}"
    content = f"The budget was {change} (ρ = {budget.rho:.6g})"
    if budget.rehearsal:
        content += ", by a rehearsal"
    log.append(site, {"step": "budget", "content": content})
    write_record(site / _FILE, asdict(budget))


def rho_with(site: Path, study: StudyFile) -> float:
    """Return what the site will have spent once it has answered this study."""
    studies = ledger(site)
    return total_rho(studies[studies["fingerprint"] != study.short_fingerprint]) + study.rho


def _ledger_command(site: Path) -> str:
    return f"fbhelpers ledger --name {shlex.quote(site_name(site))}"


def _check_not_renamed(site: Path) -> None:
    """Refuse a new site name in a home where other sites have spent, since it may be one of them renamed."""
    if not ledger(site).empty:
        return
    others = [site_name(other) for other in sorted(site.parent.glob("*/")) if not ledger(other).empty]
    if others:
        raise InputError(
            f"{site_name(site)!r} is a new name in a home where {listing(others)} has spent privacy, and would start "
            f"with an empty ledger. If it is the same site, carry the ledger over: `{_ledger_command(site)} "
            f"--renamed-from {shlex.quote(others[0])}`. If its rows are of other people, give it a budget of its own: "
            f"`{_ledger_command(site)} --set-budget EPSILON`. Nothing was sent."
        )


def check_budget(site: Path, study: StudyFile, given: float | None) -> Budget:
    """Return the budget that holds for this study, or refuse the study. Nothing is written.

    `given` is the command's --budget. It sets a site's first budget, and after that can only be stricter.
    """
    stored = stored_budget(site)
    if given is not None:
        budget = Budget(given, budget_delta(site))
    elif stored:
        budget = stored
    else:
        raise InputError(f"{site_name(site)!r} has no budget yet. Give --budget EPSILON, for all its studies together.")
    if stored is None:
        _check_not_renamed(site)
    elif budget.epsilon > stored.epsilon:
        raise InputError(
            f"The budget of {site_name(site)!r} is {stored}, and --budget cannot raise it. To do that, run "
            f"`{_ledger_command(site)} --set-budget {budget.epsilon:g}`, which is logged. Nothing was sent."
        )
    needed = rho_with(site, study)
    if needed > budget.rho * (1 + 1e-9) and RELEASED not in Journal.of(site, study):
        raise InputError(
            f"The study takes ε = {study.epsilon:g} at δ = {study.delta:g}. With it, {site_name(site)!r} would have "
            f"spent ε = {shown_epsilon(needed, budget.delta):g} in all, which passes its budget of {budget}. Nothing "
            "was sent. To tell the coordinator, run `fbhelpers decline`."
        )
    return budget


def check_exact(study: StudyFile, is_allowed: bool) -> None:
    if study.is_exact and not is_allowed:
        raise InputError(
            f"The study has “epsilon: none”, which no budget covers. {study.guarantee} If this site agrees to that, "
            "give --allow-exact, and if not, run `fbhelpers decline`. Nothing was sent."
        )


def admit(site: Path, study: StudyFile, given: float | None, allow_exact: bool) -> None:
    """Refuse a study that the site cannot afford or has not allowed, and store the site's first budget."""
    check_exact(study, allow_exact)
    if study.is_exact:
        return
    budget = check_budget(site, study, given)
    if stored_budget(site) is None:
        set_budget(site, budget)


def carry_over(old: Path, new: Path) -> None:
    """Move a site's studies, log and budget to its new name. Each name keeps its own key."""
    if not ledger(new).empty:
        raise InputError(f"{site_name(new)!r} has spent under this name already, so it cannot take over a ledger.")
    if ledger(old).empty:
        raise InputError(f"{site_name(old)!r} has spent nothing, so there is no ledger to carry over.")
    with writing_to(new):
        for name in (STUDIES, log.LOG, _FILE):
            if (new / name).exists():
                (new / name).replace(new / f"unused-{name}")
            if (old / name).exists():
                (old / name).replace(new / name)
    log.append(new, {"step": "budget", "content": f"The ledger was carried over from {site_name(old)!r}"})
