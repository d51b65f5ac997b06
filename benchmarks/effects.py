"""The published analyses: `python benchmarks/effects.py [exact] [coverage] [tails] [survival] [speed]`.

randhie and dialysis are read from FBHELPERS_DATA. The noise is simulated, except for the timings.
"""

import os
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from joblib import Parallel, delayed
from scipy.special import expit

import fbhelpers as fb

EPSILONS = (0.5, 1.0, 3.0)
RESAMPLES = 500
STROKE_TERMS = "RXASP + AGE + SEX + RCONSC + STYPE"
FAMILIES = {"logistic": sm.families.Binomial, "linear": sm.families.Gaussian, "poisson": sm.families.Poisson}


class Case(NamedTuple):
    """A regression, whose exact fit to the whole table is the truth for resamples of so many rows."""

    table: fb.Table
    formula: str
    family: str
    options: dict[str, Any]
    sizes: tuple[int, ...]

    def fit(self, table: fb.Table, epsilon: float | None, **options: Any) -> pd.DataFrame:
        with warnings.catch_warnings(action="ignore"):
            return fb.estimate(table, self.formula, self.family, epsilon=epsilon, **self.options, **options)


def declared(source: Any, **options: Any) -> fb.Table:
    return fb.load(source, schema=fb.load(source, **options).schema)


def from_data_folder(name: str, **options: Any) -> fb.Table:
    return declared(Path(os.environ["FBHELPERS_DATA"], name, f"{name}.csv.gz"), **options)


def made_up(rows: int = 200_000) -> fb.Table:
    """Levels of 2% and 0.5% with strong effects, a log-normal input, and outcomes with long tails."""
    rng = np.random.default_rng(0)
    level = rng.choice(4, rows, p=[0.6, 0.375, 0.02, 0.005])
    treated = rng.integers(2, size=rows)
    marker = rng.lognormal(size=rows)
    effect = np.array([0, 0.4, 2, -2])[level] - 0.3 * treated
    columns = {"level": np.array(list("abcd"))[level], "treated": treated, "marker": marker}
    columns["ill"] = (rng.random(rows) < expit(effect + 0.3 * marker - 2)).astype(int)
    columns["visits"] = rng.poisson(np.exp(effect / 2 + 0.03 * marker) * rng.gamma(1, 2, rows))
    columns["cost"] = 10 + effect + 0.2 * marker + rng.lognormal(0, 1, rows)
    return declared(pd.DataFrame(columns))


def cases() -> dict[str, Case]:
    stroke = fb.load("stroke-outcomes")
    randhie = from_data_folder("randhie", client="site", person="person")
    dialysis = from_data_folder("dialysis", client="centre")
    invented = made_up()
    alert = {"reference": {"RCONSC": "F"}}
    on_dialysis = {"duration": "months", "reference": {"disease": "hypert"}}
    terms = "level + treated + marker"
    return {
        "stroke, logistic": Case(stroke, f"dead_or_dependent ~ {STROKE_TERMS}", "logistic", alert, (300, 3000, 19435)),
        "stroke, hazards": Case(
            stroke,
            f"died ~ {STROKE_TERMS}",
            "hazards",
            alert | {"duration": "days", "horizon": 180},
            (300, 3000, 19435),
        ),
        "randhie, Poisson": Case(randhie, "mdvis ~ coins + age + female + disea", "poisson", {}, (300, 3000, 20190)),
        "randhie, linear": Case(randhie, "meddol ~ coins + age + female + disea", "linear", {}, (300, 3000, 20190)),
        "dialysis, hazards": Case(dialysis, "died ~ age + begin + disease", "hazards", on_dialysis, (300, 3000, 6805)),
        "made up, logistic": Case(invented, f"ill ~ {terms}", "logistic", {}, (300, 3000, 20000)),
        "made up, Poisson": Case(invented, f"visits ~ {terms}", "poisson", {}, (300, 3000, 20000)),
        "made up, linear": Case(invented, f"cost ~ {terms}", "linear", {}, (300, 3000, 20000)),
    }


def by_statsmodels(case: Case) -> pd.DataFrame:
    frame = case.table.frame.copy()
    for name, level in case.options.get("reference", {}).items():
        frame[name] = frame[name].cat.reorder_categories([level, *frame[name].cat.categories.drop(level)])
    outcome, _, terms = map(str.strip, case.formula.partition("~"))
    frame = frame.dropna(subset=[outcome, *filter(None, [case.options.get("duration")])])
    if frame[outcome].dtype == "category":
        frame[outcome] = frame[outcome].cat.codes
    frame = frame.astype(dict.fromkeys([outcome, *frame.select_dtypes("boolean"), *frame.select_dtypes(bool)], float))
    if case.family == "hazards":
        durations, horizon = frame[case.options["duration"]], case.options.get("horizon", np.inf)
        events = frame[outcome] * (durations <= horizon)
        model = smf.phreg(
            f"time ~ {terms}", frame.assign(time=durations.clip(upper=horizon)), status=events, ties="efron"
        )
        fit = model.fit()
        return pd.DataFrame({"estimate": fit.params, "se": fit.bse}, model.exog_names)
    errors: dict[str, Any] = {"cov_type": "HC0"}
    if case.table.person:
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(frame[case.table.person])[0]}}
    fit = smf.glm(case.formula, frame, family=FAMILIES[case.family]()).fit(tol=1e-12, **errors)
    return pd.DataFrame({"estimate": fit.params, "se": fit.bse})


def exact() -> None:
    print("| Regression | Largest difference: coefficient | Error | Coefficient, in standard errors |")
    for name, case in cases().items():
        theirs = by_statsmodels(case)
        gaps = (case.fit(case.table, None)[["estimate", "se"]] - theirs).abs()
        cells = *gaps.max(skipna=False), (gaps["estimate"] / theirs["se"]).max()
        print(f"| {name} | {' | '.join(f'{cell:.1g}' for cell in cells)} |", flush=True)


def resample(table: fb.Table, rows: int, seed: int) -> fb.Table:
    """Draw people with replacement, until there are about so many rows. Each draw is a new person."""
    rng = np.random.default_rng(seed)
    if not table.person:
        return replace(table, frame=table.frame.iloc[rng.integers(len(table), size=rows)].reset_index(drop=True))
    people = table.people.max() + 1
    drawn = pd.DataFrame({"number": rng.integers(people, size=round(rows * people / len(table)))})
    frame = drawn.reset_index(names="draw").merge(table.frame.assign(number=table.people))
    return replace(table, frame=frame.assign(**{table.person: frame["draw"]})[table.frame.columns])


def _trials(case: Case, rows: int, epsilon: float, seeds: range) -> pd.DataFrame:
    return pd.concat(case.fit(resample(case.table, rows, seed), epsilon, seed=seed) for seed in seeds)


def trials(case: Case, rows: int, epsilon: float) -> pd.DataFrame:
    """Return each term's coverage, share of infinite intervals, and median width over that of a pooled fit."""
    truth = case.fit(case.table, None)
    halves = (range(start, RESAMPLES, 2) for start in (0, 1))
    fits = pd.concat(Parallel(-1)(delayed(_trials)(case, rows, epsilon, half) for half in halves))
    true = truth.loc[fits.index]
    found = {
        "coverage": true["estimate"].between(fits["low"], fits["high"]),
        "infinite": np.isinf(fits["se"]),
        "width": fits["se"] / true["se"] * (rows / len(case.table)) ** 0.5,
    }
    return (
        pd.DataFrame(found).groupby("term", sort=False).agg({"coverage": "mean", "infinite": "mean", "width": "median"})
    )


def coverage() -> None:
    print(f"Least coverage of a term / infinite intervals / median width, at ε = {EPSILONS}")
    for name, case in cases().items():
        for rows in case.sizes:
            found = [trials(case, rows, epsilon) for epsilon in EPSILONS]
            cells = [
                f"{one['coverage'].min():.3f} / {one['infinite'].mean():.0%} / {one['width'].median():.2f}"
                for one in found
            ]
            print(f"| {name} | {rows:,} | {' | '.join(cells).replace('inf', '∞')} |", flush=True)


def tails() -> None:
    """Show how often `fb.describe` covers the raw mean and standard deviation, when no bounds are declared."""
    found = []
    for seed in range(RESAMPLES):
        rng = np.random.default_rng(seed)
        rows = (3000, 20_000)[seed % 2]
        columns = {"uniform": rng.uniform(20, 90, rows), "normal": rng.normal(70, 10, rows)}
        columns |= {f"log-normal, σ = {spread}": rng.lognormal(0, spread, rows) for spread in (1, 1.5)}
        frame = pd.DataFrame(columns)
        raw = frame.agg(["mean", "std"]).rename({"std": "sd"}).unstack()
        described = fb.describe(fb.load(frame), 3, seed=seed).set_index(["column", "statistic"]).loc[raw.index]
        found.append(raw.between(described["low"], described["high"]))
    print(pd.DataFrame(found).mean().unstack().round(3))


def survival() -> None:
    table = from_data_folder("dialysis", client="centre")
    pooled = sm.SurvfuncRight(table.frame["months"], table.frame["died"].astype(float))
    gaps = []
    for seed in range(RESAMPLES):
        curve = fb.survival(table, "months", "died", epsilon=1.0, seed=seed).query("time <= 36")
        assert curve["time"].max() == 36
        truth = np.append(1, pooled.surv_prob)[np.searchsorted(pooled.surv_times, curve["time"], "right")]
        gaps.append(np.abs(curve["value"] - truth).max())
    print(f"Largest gap to 36 months: median {np.median(gaps):.4f}; within 0.02 in {np.mean(np.less(gaps, 0.02)):.1%}")


def speed() -> None:
    for name, case in cases().items():
        if name.startswith("stroke"):
            seconds = []
            for table in (case.table, case.table, resample(case.table, 10 * len(case.table), 0)):
                start = time.perf_counter()
                case.fit(table, 1.0)
                seconds.append(time.perf_counter() - start)
            print(f"{name}: {seconds[1]:.2f} s, and {seconds[2] / seconds[1]:.1f} times that for ten times the rows")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in (exact, coverage, tails, survival, speed):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
