"""The sentences and tables of the drift chapter."""

import pandas as pd

from fbhelpers.analyses.drift.streams import CLIENTS, ROWS_PER_ROUND, Drift
from fbhelpers.chapters.drift.analysis import HORIZON, PROMPT, QUIET_ROUNDS
from fbhelpers.data.table import Table
from fbhelpers.errors import counted
from fbhelpers.report.phrases import joined, sentences
from fbhelpers.report.tables import number

_WORTHWHILE = 0.01  # a response that gains less F1 is no help
_RESTLESS = 1 / 8  # of the rounds with an alarm
_BLIND = 0.5  # a detector that finds a drift in fewer runs than this is called blind to it


def _share(value: float) -> str:
    return f"{value:.0%}"


def set_up(table: Table, seeds: int, rows: int = ROWS_PER_ROUND) -> str:
    return (
        f"Each simulated stream has {CLIENTS} clients that get about {counted(rows, 'row')} a round, drawn from "
        f"{table.name}. Some join late, leave early or skip rounds. Streams without drift last {QUIET_ROUNDS} rounds, "
        f"and the others {HORIZON} rounds past the onset. Every case runs on {counted(seeds, 'seed')}. Label shift "
        f"raises the share of “{table.positive}”."
    )


def setting(table: Table, seeds: int, rows: int = ROWS_PER_ROUND, private: bool = False) -> str:
    if not seeds:
        return f"{table.name}, with no simulation"
    protects = ". ε protects one row in training against the server and all other clients, but not what detectors read"
    return (
        f"{table.name}; in simulated streams, {CLIENTS} clients each draw about {counted(rows, 'row')} from it per "
        f"round; a dense network, {counted(seeds, 'seed')}{protects if private else ''}"
    )


def nothing_to_watch(table: Table) -> str:
    return (
        f"{table.name} has no time column, so there is no drift to look for. Name one with time, or set in_row_order. "
        "To try the monitor on simulated streams of this size, set streams to 6."
    )


def _who(client: object) -> str:
    return "the whole federation" if pd.isna(client) else f"client {client}"


def example(alarms: pd.DataFrame, drift: Drift) -> str:
    early = alarms[alarms["round"] < drift.onset]
    after = alarms[alarms["round"] >= drift.onset]
    text = f"Client 0, drawn dark, has a {drift.kind} drift from round {drift.onset}. "
    if after.empty:
        return text + "No alarm follows."
    first = after.iloc[0]
    return sentences(
        f"{text}The first alarm after that comes in round {first['round']}, and names {_who(first['client'])} and "
        f"{first['kind']} drift.",
        f"{counted(len(early), 'alarm')} came before the onset." if len(early) else None,
    )


def _sudden(rates: pd.DataFrame) -> pd.DataFrame:
    return rates.query("kind != 'none' and shape == 'sudden' and scope == 'one'")


def _runs(rows: pd.DataFrame, name: str) -> str:
    return f"{round((rows[name] * rows['runs']).sum())} of {rows['runs'].sum()}"


def headline(rates: pd.DataFrame, rows: int = ROWS_PER_ROUND) -> str:
    default = rates[rates["detector"] == "default"]
    return (
        f"On simulated streams without DP, in which a client gets {counted(rows, 'row')} a round, the monitor catches "
        f"{_runs(_sudden(default), 'prompt')} sudden changes in one client within {PROMPT} rounds."
    )


def _false_alarms(default: pd.DataFrame) -> str:
    quiet = default[default["kind"] == "none"]
    return f"a false alarm in {_runs(quiet, 'false_alarm')} quiet streams"


def detection(rates: pd.DataFrame) -> str:
    default = rates[rates["detector"] == "default"]
    sudden = _sudden(default)
    highest = default.loc[default["kind"] == "none", "high"].item()
    weakest = sudden.loc[[sudden["prompt"].idxmin()]]
    return sentences(
        f"It names the right client first in {_runs(sudden, 'right_client')} changes, and raises "
        f"{_false_alarms(default)}; the true rate could be up to {_share(highest)}.",
        f"It is slowest on {weakest['kind'].item()} drift ({_runs(weakest, 'prompt')} within {PROMPT} rounds)."
        if weakest["prompt"].item() < sudden["prompt"].max()
        else None,
    )


def detector_table(summary: pd.DataFrame) -> pd.DataFrame:
    """Per detector: false alarms, and for a sudden drift in one client, detected / median delay / right client."""
    sudden = _sudden(summary)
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
    sudden = _sudden(summary)
    missed = sudden[sudden["detected"] < _BLIND].groupby("detector", sort=False)["kind"].agg(joined)
    if missed.empty:
        return "Every detector finds each kind of sudden drift in one client in half of the runs or more."
    parts = [
        f"{joined(map('“{}”'.format, names))} {'misses' if len(names) == 1 else 'miss'} {kinds} drift"
        for kinds, names in missed.groupby(missed, sort=False).groups.items()
    ]
    return f"In over half of the runs with a sudden change in one client: {'; '.join(parts)}."


def under_dp(rates: pd.DataFrame, epsilon: float) -> str:
    default = rates[rates["detector"] == "default"]
    return (
        f"At ε = {epsilon:g} it catches {_runs(_sudden(default), 'prompt')} in time, with {_false_alarms(default)}. "
        "What the monitor reads is exact, and lies outside ε."
    )


def responses(means: pd.DataFrame) -> str:
    """From weighted F1 by size, scope and response."""
    parts = []
    for scope, rows in means[means["size"] > 0].groupby("scope", sort=False):
        scores = rows.set_index("response")["value"]
        best = scores.idxmax()
        when = f"If {'three clients' if scope == 'some' else 'all'} change every label"
        if scores[best] - scores["none"] < _WORTHWHILE:
            parts.append(f"{when}, no response helps: F1 stays at {number(scores['none'], 2)}.")
        else:
            parts.append(f"{when}, choose “{best}”: F1 is {number(scores[best], 2)}, not {number(scores['none'], 2)}.")
    return sentences(*parts, f"Without drift it is {number(means.loc[means['size'] == 0, 'value'].iloc[0], 2)}.")


def own_data(alarms: pd.DataFrame, signals: pd.DataFrame) -> str:
    rounds = signals["round"].nunique()
    undated = alarms.attrs["undated"]
    left_out = f"Left out: {counted(undated, 'row')} without a time." if undated else None
    if alarms.empty:
        rows = signals["rows"].sum() / rounds
        return sentences(f"No alarm in {counted(rounds, 'round')} of about {rows:,.0f} rows.", left_out)
    kinds = joined(f"{count} {kind}" for kind, count in alarms["kind"].value_counts().items())
    top = alarms.loc[alarms["strength"].idxmax()]
    restless = alarms["round"].nunique() > rounds * _RESTLESS
    return sentences(
        f"{counted(len(alarms), 'alarm')} in {counted(rounds, 'round')} ({kinds}). Look first at round {top['round']}, "
        f"for {_who(top['client'])}.",
        "With alarms this frequent, the data is never steady for long." if restless else None,
        left_out,
    )


def alarm_table(alarms: pd.DataFrame) -> pd.DataFrame:
    when = alarms["time"].dt.date if alarms["time"].dtype.kind == "M" else alarms["time"]
    return alarms.assign(client=alarms["client"].fillna("everyone"), time=when)
