"""The sentences and tables of the drift chapter."""

import pandas as pd

from fbhelpers.analysis.drift.streams import CLIENTS, KINDS, ROWS_PER_ROUND, Drift
from fbhelpers.analysis.drift.trials import HORIZON, PROMPT, QUIET_ROUNDS
from fbhelpers.data.table import Table
from fbhelpers.display.prose.common import joined
from fbhelpers.display.tables import interval, number
from fbhelpers.errors import counted

SIZE_MEANS = {
    "label": "Rise in the positive share",
    "feature": "Shift, in standard deviations",
    "concept": "Share of labels flipped",
}
_BLIND = 0.5  # a detector that finds a drift in fewer runs than this is called blind to it


def _share(value: float) -> str:
    return f"{value:.0%}"


def set_up(table: Table, seeds: int) -> str:
    return (
        f"Each simulated stream has {CLIENTS} clients that get about {ROWS_PER_ROUND} rows a round, drawn from "
        f"{table.name}. Some join late, leave early or skip rounds. Streams without drift last {QUIET_ROUNDS} rounds, "
        f"and the others {HORIZON} rounds past the onset. Every case runs on {counted(seeds, 'seed')}. Label shift "
        f"raises the share of “{table.positive}”."
    )


def example(alarms: pd.DataFrame, drift: Drift) -> str:
    early, after = alarms[alarms["round"] < drift.onset], alarms[alarms["round"] >= drift.onset]
    text = f"Client 0, drawn dark, has a {drift.kind} drift from round {drift.onset}. "
    if after.empty:
        return text + "No alarm follows."
    first = after.iloc[0]
    who = "the whole federation" if pd.isna(first["client"]) else f"client {first['client']}"
    false = f" {counted(len(early), 'alarm')} came before the onset." * bool(len(early))
    return (
        f"{text}The first alarm after that comes in round {first['round']}, and names {who} and {first['kind']} "
        f"drift.{false}"
    )


def _rate(row: pd.Series, name: str) -> str:
    return f"{round(row[name] * row['runs'])} of {row['runs']}"


def detection(summary: pd.DataFrame) -> str:
    default = summary[summary["detector"] == "default"]
    quiet, sudden = (
        default[default["kind"] == "none"].iloc[0],
        default.query("shape == 'sudden' and scope == 'one'").set_index("kind"),
    )
    caught = joined(f"{_rate(sudden.loc[kind], 'prompt')} for {kind} drift" for kind in KINDS)
    named = sudden.loc[list(KINDS), "right_client"].mean()
    return (
        f"Without drift, the default monitor raises an alarm in {_rate(quiet, 'false_alarm')} runs (95% interval: "
        f"{_share(quiet['low'])} to {_share(quiet['high'])}). It catches a sudden change in one client within {PROMPT} "
        f"rounds in {caught}, and names the right client first in {_share(named)} of these runs."
    )


def detector_table(summary: pd.DataFrame) -> pd.DataFrame:
    """Per detector: false alarms, and for a sudden drift in one client, detected / median delay / right client."""
    sudden = summary.query("kind != 'none' and shape == 'sudden' and scope == 'one'")
    cells = (
        sudden["detected"].map(_share)
        + " / "
        + sudden["delay"].map(lambda d: number(d, 1))
        + " / "
        + sudden["right_client"].map(_share)
    )
    grid = (
        sudden.assign(cell=cells)
        .pivot_table("cell", "detector", "kind", aggfunc="first", sort=False)
        .rename_axis(columns=None)
    )
    quiet = summary[summary["kind"] == "none"].set_index("detector")["false_alarm"].map(_share)
    return pd.concat([quiet.rename("false alarms"), grid], axis=1).rename_axis("detector")


def drift_table(summary: pd.DataFrame) -> pd.DataFrame:
    rows = summary.query("kind != 'none' and detector == 'default'")
    shares = {
        "detected": "detected",
        f"within {PROMPT} rounds": "prompt",
        "right client": "right_client",
        "right kind": "right_kind",
    }
    columns = {title: rows[name].map(_share) for title, name in shares.items()}
    return rows[["kind", "shape", "scope"]].assign(
        **columns, **{"median delay": rows["delay"].map(lambda d: number(d, 1))}
    )


def blind_spots(summary: pd.DataFrame) -> str:
    sudden = summary.query("kind != 'none' and shape == 'sudden' and scope == 'one'")
    missed = sudden[sudden["detected"] < _BLIND].groupby("detector", sort=False)["kind"].agg(joined)
    if missed.empty:
        return "Every detector finds each kind of sudden drift in one client in half of the runs or more."
    parts = [
        f"{joined(map('“{}”'.format, names))} {'misses' if len(names) == 1 else 'miss'} {kinds} drift"
        for kinds, names in missed.groupby(missed, sort=False).groups.items()
    ]
    return f"In over half of the runs with a sudden change in one client: {'; '.join(parts)}."


def under_dp(summary: pd.DataFrame, epsilon: float) -> str:
    return (
        f"The model trains at ε = {epsilon:g}. {detection(summary)} The counts, means, losses and contributions that "
        "the monitor reads are exact, and lie outside ε."
    )


def responses(means: pd.DataFrame) -> str:
    clean = means[means["size"] == 0].iloc[0]
    sentences = [f"Without drift, weighted F1 is {interval(clean)}."]
    for scope, rows in means[means["size"] > 0].groupby("scope", sort=False):
        scores = joined(f"{number(row.value)} with “{row.response}”" for row in rows.itertuples())
        sentences.append(
            f"When {'three clients' if scope == 'some' else 'all clients'} change every label, it is {scores}."
        )
    return " ".join(sentences)


def own_data(alarms: pd.DataFrame, signals: pd.DataFrame) -> str:
    rounds, undated = signals["round"].nunique(), alarms.attrs["undated"]
    left_out = f" Left out: {counted(undated, 'row')} without a time." * bool(undated)
    if alarms.empty:
        return f"No alarm in {counted(rounds, 'round')} of about {signals['rows'].sum() / rounds:,.0f} rows.{left_out}"
    kinds = joined(f"{count} {kind}" for kind, count in alarms["kind"].value_counts().items())
    top = alarms.loc[alarms["strength"].idxmax()]
    who = "the whole federation" if pd.isna(top["client"]) else f"client {top['client']}"
    restless = " With alarms this frequent, the data is never steady for long." * (
        alarms["round"].nunique() > rounds / 8
    )
    return (
        f"{counted(len(alarms), 'alarm')} in {counted(rounds, 'round')} ({kinds}). The first is in round "
        f"{alarms['round'].iloc[0]}, and the strongest in round {top['round']}, for {who}.{restless}{left_out}"
    )


def headline(summary: pd.DataFrame) -> str:
    default = summary[summary["detector"] == "default"]
    quiet = default[default["kind"] == "none"].iloc[0]
    sudden = default.query("kind != 'none' and shape == 'sudden' and scope == 'one'")
    caught, runs = round((sudden["prompt"] * sudden["runs"]).sum()), sudden["runs"].sum()
    return (
        f"The monitor catches {caught} of {runs} sudden changes in one client within {PROMPT} rounds. Without "
        "a change, "
        f"it raises a false alarm in {_rate(quiet, 'false_alarm')} streams."
    )
