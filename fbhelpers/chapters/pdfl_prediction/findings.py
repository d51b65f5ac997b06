"""The sentences of the chapter on predicting benefit and contribution."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.diagnosis import NO_ROWS, in_range
from fbhelpers.analyses.pdfl.examples import TARGETS, Examples, shipped
from fbhelpers.chapters.decision.analysis import JOIN
from fbhelpers.data.federation import Federation
from fbhelpers.data.table import TINY, Table
from fbhelpers.errors import counted
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.report.phrases import joined, protection, sentences, setting, signed, span, whose_clients
from fbhelpers.report.style import sentence_case
from fbhelpers.report.tables import number

_LIKELY = 2 / 3
_MOST_NAMED = 4  # clients in one sentence; the table has them all
_WEAK = 0.1  # a rank correlation below this is called none
_PHRASES = {
    "gain": ("likely gains", "may or may not gain", "likely does better alone"),
    "benefit": ("likely benefits", "may or may not benefit", "likely does not benefit"),
    "contribution": ("likely helps the model", "may or may not help the model", "likely does not help the model"),
}
_TITLES = {
    "gain": ("Likely to gain", "Gain uncertain", "Likely to do better alone"),
    "benefit": ("Likely to benefit", "Benefit uncertain", "Likely not to benefit"),
    "contribution": ("Likely to help the model", "Contribution uncertain", "Likely not to help it"),
}


def _leaning(chances: pd.Series) -> np.ndarray:
    """0 for likely, 1 for open, 2 for unlikely."""
    return np.select([chances >= _LIKELY, chances <= 1 - _LIKELY], [0, 2], 1)


def verdicts(predicted: pd.DataFrame, federation: Federation, targets: Sequence[str] = TARGETS) -> pd.DataFrame:
    """Each client's chances, and a plain verdict on the first and the last target. One out of range gets neither."""
    known = in_range(predicted)
    gain, gift = (
        np.where(
            known[f"p_{name}"].isna(),
            "gain not predicted, as it trains on one class",
            np.array(_PHRASES[name])[_leaning(known[f"p_{name}"])],
        )
        for name in (targets[0], targets[-1])
    )
    verdict = pd.Series([f"{one}; {other}" for one, other in zip(gain, gift, strict=True)], predicted.index)
    verdict = verdict.where(predicted["unfamiliar"] == "", "none: out of range †")
    rows = federation.counts().sum(axis=1)[predicted.index]
    chances = {f"chance of {name}": known[f"p_{name}"].map("{:.0%}".format, na_action="ignore") for name in targets}
    return pd.DataFrame({"training rows": rows, **chances, "verdict": verdict.where(rows > 0, "has no rows")})


def set_up(federation: Federation, recipe: str, rounds: int | None, stands_in: bool = False) -> str:
    """Whose data and which training the measurements are of."""
    hidden = f", {len(federation.tiny)} of them too small to show" if federation.tiny else ""
    return f"{whose_clients(federation, stands_in)}{hidden}; {recipe}" + (
        f", {counted(rounds, 'round')}" if rounds else ""
    )


def protects(privacy: pd.Series) -> str:
    """To follow `set_up`, from a row of `Comparison.privacy`."""
    if privacy["guarantee"] == "void":
        return ". ε is void, as chapter 0 explains"
    text = protection([(privacy["guarantee"], privacy["against"])])
    return text and f"{text}, in each training by itself"


def is_shown(federation: Federation) -> bool:
    """Whether two clients have rows, and one of them enough to appear in a report."""
    return bool((federation.sizes > 0).sum() > 1 and federation.sizes.max() >= TINY)


def too_few(federation: Federation) -> tuple[str, str]:
    """A title and a text, for a federation that has nothing to show."""
    if (federation.sizes > 0).sum() < 2:
        return "One client", "Only one client has rows, so there is no federation to gain from or give to."
    return "Too few rows", f"No client has {TINY} training rows, so none is shown. Use fewer clients."


def left_out(federation: Federation) -> str:
    tiny = pd.Index(federation.tiny)
    who = name_clients(tiny, len(federation.clients))
    return f"Left out below for having under {TINY} training rows: {who}." if len(tiny) else ""


def name_clients(names: pd.Index, everyone: int) -> str:
    if len(names) == everyone:
        return f"all {everyone}"
    if len(names) > _MOST_NAMED:
        return f"{len(names)} clients"
    return f"{'client' if len(names) == 1 else 'clients'} {joined(names)}"


def sampled(measured: Sequence[Hashable], federation: Federation) -> str:
    """Says so, if `analysis.measured_clients` took a sample."""
    shown = len(federation.clients) - len(federation.tiny)
    if len(measured) == shown:
        return ""
    return (
        f"Measuring a contribution takes a training without the client. So that is done for {len(measured)} of the "
        f"{shown:,} clients, drawn at random, and the figures show those."
    )


def outlook(predicted: pd.DataFrame, targets: Sequence[str] = TARGETS) -> str:
    """For the clients in range."""
    known = in_range(predicted)
    parts = [
        f"{_TITLES[target][leaning]}: {name_clients(names, len(predicted))}."
        for target in targets
        for leaning in (0, 2, 1)
        if len(names := (chances := known[f"p_{target}"].dropna()).index[_leaning(chances) == leaning])
    ]
    return sentences(*parts) or "Nothing is predicted, since no client lies in the predictor's range."


def unfamiliar(predicted: pd.DataFrame, advice: str = "Go by what is measured.") -> str:
    outside = predicted.loc[~predicted["unfamiliar"].isin(["", NO_ROWS]), "unfamiliar"]
    if outside.empty:
        return ""
    ways = joined(dict.fromkeys(way for ways in outside for way in ways.split(", ")), 10)
    who = name_clients(outside.index, len(predicted))
    return f"The predictor has seen nothing like {who} ({ways}), and gives no verdict there. {advice}"


def _excludes_zero(estimates: pd.DataFrame, prefix: str = "") -> pd.Series:
    return (estimates[f"{prefix}low"] > 0) | (estimates[f"{prefix}high"] < 0)


def _checked(predicted: pd.DataFrame, target: str, measured: pd.Series, clear: pd.Series) -> str:
    """`clear` says for which clients the measured sign is beyond doubt."""
    both = in_range(predicted).assign(value=measured, clear=clear).dropna(subset=[target, "value"])
    text = f"measured {target} is {span(measured.dropna())}"
    if len(both):
        inside = both["value"].between(both[f"{target}_low"], both[f"{target}_high"])
        text += f", inside the predicted interval for {inside.sum()} of {len(both)}"
    if len(cases := both[both["clear"].astype(bool)]):
        right = ((cases[target] > 0) == (cases["value"] > 0)).sum()
        text += f"; the sign is right for {right} of {counted(len(cases), 'clear case')}"
    return f"{text}."


def gain_agreement(predicted: pd.DataFrame, parties: pd.DataFrame, epsilon: float | None) -> str:
    """`parties` are chapter 0's verdicts."""
    clear = (parties["verdict"] == JOIN) | _excludes_zero(parties)
    return f"In AUC and {setting(epsilon or np.inf)}, {_checked(predicted, 'gain', parties['value'], clear)}"


def already_seen(table: Table) -> str:
    """Says so, if the shipped predictor learned from a dataset of this name."""
    learned = {name.removesuffix("-full") for name in shipped("wide_evaluation.csv")["dataset"]}
    seen = table.name.removesuffix("-full") in learned
    return "The predictor learned from this data, which flatters it." if seen else ""


def agreement(predicted: pd.DataFrame, measured: pd.DataFrame, epsilon: float | None = None) -> str:
    benefit, contribution = (
        _checked(predicted, name, measured[name], _excludes_zero(measured, f"{name}_")) for name in TARGETS
    )
    few = int(measured["benefit_n"].between(1, SMALL - 1).sum())
    return sentences(
        f"In weighted F1, {setting(epsilon or np.inf)} and at one seed, {benefit}",
        sentence_case(contribution),
        f"For {counted(few, 'client')}, benefit rests on under {SMALL} rows." if few else None,
    )


def shapley(measured: pd.DataFrame) -> str:
    values = measured["shapley"]
    errors = measured["shapley_error"]
    if values.isna().any():
        return "Some trainings diverged, so there are no Shapley values."
    high = values.idxmax()
    low = values.idxmin()
    how = "Exact" if (errors == 0).all() else "Sampled"
    unclear = how == "Sampled" and values[high] - values[low] <= 2 * (errors[high] + errors[low])
    total = measured.attrs["total"]
    # Beside the others' values, the total would give away those of clients that are left out.
    gain = f"{number(total)} of weighted F1" if np.isclose(values.sum(), total) else "weighted F1"
    return sentences(
        f"{how} Shapley values share out the {gain} that training adds: from "
        f"{number(values[low])} for client {low} to {number(values[high])} for client {high}.",
        "The sample does not tell even these two apart." if unclear else None,
    )


def cohorts(examples: Examples) -> str:
    about = examples.about
    return (
        f"There are {about['cohort'].nunique():,} of these federations, with {len(about):,} measured clients in all, "
        f"made from {joined(about['dataset'].unique(), 20)}."
    )


def imbalance(strongest: pd.DataFrame) -> str:
    parts = []
    for _, row in strongest.iterrows():
        direction = "rises most with" if row["mean"] > 0 else "falls most with"
        if abs(row["mean"]) < _WEAK:
            direction = "is tied to none, not even"
        ends = span([row["min"], row["max"]])
        parts.append(f"{row['target']} {direction} {row['measure']} (rank correlation {ends} across datasets)")
    return f"Of the four measures, {', and '.join(parts)}."


def trade_off(shares: pd.DataFrame) -> str:
    ties = shares["rank correlation"]
    relation = "Contribution and benefit are not tied in the same way in every dataset"
    if ties.max() < -_WEAK:
        relation = "Clients that contribute more tend to benefit less"
    elif ties.min() > _WEAK:
        relation = "Clients that contribute more tend to benefit more"
    both = shares["gain and give"]
    return (
        f"{relation} (rank correlation {span(ties)}). By dataset, {both.min():.0%} to {both.max():.0%} of the "
        "simulated clients do both."
    )


def quality(summary: pd.DataFrame) -> str:
    """From `analysis.wide_summary`."""
    rows = summary.loc["all"]
    right, guessed = (joined(rows[name].map("{:.0%}".format)) for name in ("accuracy", "majority"))
    advice = "Use it as a first look." if (rows["accuracy"] > rows["majority"]).all() else "Do not rely on it."
    return (
        f"On datasets that it has not seen, it gets the sign of {joined(rows.index)} right for {right} of clients; "
        f"guessing gets {guessed}. Its 90% intervals hold {rows['coverage'].mean():.0%} of the values, and "
        f"{rows['worst_coverage'].min():.0%} at worst. {advice}"
    )


def summary_table(summary: pd.DataFrame) -> pd.DataFrame:
    names = {"auc, no DP": "AUC, no DP", "auc, DP": "AUC, DP", "accuracy": "accuracy", "majority": "by guessing"}
    names |= {"coverage": "mean coverage", "worst_coverage": "worst coverage"}
    return summary[list(names)].rename(columns=names).reset_index()


def ceiling(summary: pd.DataFrame) -> str:
    rows = summary.loc["all"]
    other, ours = (joined(rows[name].map("{:.2f}".format)) for name in ("auc_of_other_seed", "auc_for_one_seed"))
    return (
        f"The measured values are noisy themselves. Training again with another seed tells the sign of "
        f"{joined(rows.index)} with an AUC of {other}. For the same signs, the predictor has {ours}."
    )


def importance(means: pd.DataFrame) -> str:
    tops = means.loc[means.groupby("target", sort=False)["value"].idxmax()].itertuples()
    parts = [f"{top.target} on “{top.family}” (shuffled, AUC falls by {number(top.value)})" for top in tops]
    return f"The predictions lean most on this: {joined(parts)}."


def own_cohorts(scores: pd.DataFrame) -> str:
    right, guessed = (joined(scores[name].map("{:.0%}".format)) for name in ("accuracy", "majority"))
    return (
        f"The predictions here come from {scores['cohorts'].max()} federations simulated from this data. "
        f"Cross-validated, they get the sign of {joined(scores['target'])} right for {right} of clients; "
        f"guessing gets {guessed}."
    )


def gains_and_gifts(parties: pd.DataFrame, contributions: pd.DataFrame, epsilon: float) -> str:
    """From chapter 0's verdicts, and `analysis.contributions`."""
    joining = parties[parties["verdict"] == JOIN]
    gains = f"no client clearly gains by joining ({span(parties['value'], signed)} in AUC)"
    if len(joining):
        who = name_clients(joining.index, len(parties))
        gains = f"joining clearly helps {who} ({span(joining['value'], signed)} in AUC)"
    known = contributions.dropna(subset="value")
    if known.empty:
        return f"{sentence_case(setting(epsilon))}, {gains}."
    top = known.loc[known["value"].idxmax()]
    doubt = "" if top["low"] > 0 else ", perhaps by chance"
    owes = (
        "The model owes" if len(contributions) == len(parties) else f"Of {len(contributions)} sampled, the model owes"
    )
    return (
        f"{sentence_case(setting(epsilon))}, {gains}. {owes} most to client {top.name} "
        f"({signed(top['value'])} in AUC{doubt})."
    )
