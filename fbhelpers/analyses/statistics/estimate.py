"""Effect estimates: logistic, linear, Poisson and proportional hazards regression, with robust intervals."""

from dataclasses import replace
from itertools import compress
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from fbhelpers.analyses.release.histogram import NEAR_ZERO
from fbhelpers.analyses.release.site import Asking, together
from fbhelpers.analyses.statistics.analysis import (
    Analysis,
    Findings,
    Withheld,
    left_out_in_words,
    methods_of,
    significant,
    with_interval,
)
from fbhelpers.analyses.statistics.asking import SMALLEST_CELL, Asker, Levels
from fbhelpers.analyses.statistics.columns import Event, Number, check_between, event_of, number_of
from fbhelpers.analyses.statistics.families import Baseline, CompleteLevels, Completeness, EventTime, Family, Outcome
from fbhelpers.analyses.statistics.formula import Term, Terms, parse
from fbhelpers.analyses.statistics.newton import Fit, exact_fit, private_fit
from fbhelpers.analyses.statistics.spread import Spread, spreads
from fbhelpers.analyses.statistics.start import Start, second_moments
from fbhelpers.data.schema import Name, Schema
from fbhelpers.errors import InputError, listing
from fbhelpers.metrics.intervals import CRITICAL_Z

INTERCEPT = "Intercept"
_INPUTS_SHARE = 0.04
_OUTCOME_SHARES = {"logistic": 0, "linear": 0.1, "poisson": 0.1, "hazards": 0.04}
_START_SHARE = 0.03
_OUTSIDE = 4  # standard deviations of noise, at which a count of outcomes beyond their range is believed
_PERIODS = {True: 24, False: 4}  # of follow-up, if the sums are exact and if they are not
_UNDER_DP = ", and allow for the noise. People with unusual inputs were weighted down, to bound their influence"
_MODELS = {
    "logistic": ("logistic regression", "odds ratio"),
    "linear": ("linear regression", "difference"),
    "poisson": ("Poisson regression", "rate ratio"),
    "hazards": ("proportional hazards regression", "hazard ratio"),
}


def _periods(asker: Asker, spread: Spread, horizon: float | None) -> tuple[float, ...]:
    """Cut the follow-up into periods with about equally many events. It ends where no more events can be seen."""
    count = _PERIODS[asker.is_exact]
    edges = spread.quantiles(*np.arange(1, count + 1) / count * (1 - spread.unseen))
    edges = np.where(
        (edges % 1 >= 0.5) | (edges[-1] > count), np.ceil(edges), edges
    )  # `EventTime` has events at halves
    edges = np.unique([*edges[:-1].clip(max=horizon or np.inf), horizon or max(edges[-1], NEAR_ZERO)])
    edges = edges[edges > 0]
    return 0.0, *np.pad(edges, (0, count - len(edges)), "edge").tolist()


class Estimate(Analysis):
    """The arguments of `fb.estimate`."""

    kind: Literal["estimate"]
    formula: str
    family: Family = "logistic"
    reference: dict[str, str] = Field(default_factory=dict)
    adjust_for_site: bool = False
    duration: Name = None
    horizon: Annotated[float | None, Field(gt=0)] = None

    def _model(self, schema: Schema) -> tuple[Event | Number | EventTime, Terms]:
        name, terms = parse(self.formula)
        if name is None:
            raise InputError("The formula needs its outcome before “~”, as in “died ~ aspirin + age”.")
        if (self.family == "hazards") != bool(self.duration) or (self.horizon and not self.duration):
            raise InputError("The family hazards needs a duration, and only it takes a duration or a horizon.")
        if self.adjust_for_site:
            if not schema.client:
                raise InputError("To adjust for site, name the column that holds it with client.")
            terms.append((schema.client,))
        source: Event | Number | EventTime
        if self.duration:
            source = EventTime.of(schema, self.duration, name, self.horizon)
            outcomes = {source.duration, source.event.name}
        else:
            source = (event_of if self.family == "logistic" else number_of)(schema, name, "outcome")
            outcomes = {source.name}
        described = Terms.of(schema, terms, self.reference)
        if outcomes & set(described.columns) or (self.duration and not described.inputs):
            raise InputError("The formula needs terms after “~” other than its outcome.")
        if self.family == "poisson" and isinstance(source, Number) and source.bounds and source.bounds[0] < 0:
            raise InputError(f"A Poisson outcome is 0 or more, and the bounds of {source.name!r} start below that.")
        return source, described

    def check_rows(self, schema: Schema, frame: pd.DataFrame) -> None:
        source, _ = self._model(schema)
        if isinstance(source, EventTime):
            check_between(frame, source.duration, np.inf, "a duration")
        elif self.family == "poisson":
            check_between(frame, source.name, np.inf, "a Poisson outcome")

    def _outcome(self, asker: Asker, source: Event | Number | EventTime, spread: Spread | None) -> Outcome:
        if spread is None:
            return Outcome(self.family, source)
        if isinstance(source, EventTime):
            return Outcome(self.family, source, edges=_periods(asker, spread, self.horizon))
        assert isinstance(source, Number)
        low, high = source.bounds or spread.range
        if self.family == "poisson":
            return Outcome(self.family, source, (0, max(high, 1e-6)))
        return Outcome(self.family, source, (low, high), spread.scaling)

    def steps(self, asker: Asker) -> Asking[Findings]:
        source, terms = self._model(asker.study.schema)
        outcomes = [] if isinstance(source, Event) else [source]
        shares = _INPUTS_SHARE * bool(terms.numbers), _OUTCOME_SHARES[self.family]
        asker, found, of_outcome = yield from together(
            asker.knowing_people(1 - sum(shares)),
            spreads(asker, terms.numbers, shares[0]),
            spreads(asker, outcomes, shares[1]),
        )
        scalings = {number.name: spread.scaling for number, spread in zip(terms.numbers, found, strict=False)}
        terms = replace(terms, scalings=scalings)
        outcome = self._outcome(asker, source, next(iter(of_outcome), None))

        by_levels = [terms.factors(term) for term in terms.terms if asker.is_exact and term != self._site_term(asker)]
        cells = [CompleteLevels(factors, terms, outcome) for factors in dict.fromkeys(by_levels) if factors]
        factors = terms.factors(tuple(terms.columns))
        tables = [Completeness(terms, outcome), Baseline(terms, outcome), *(Levels((one,)) for one in factors), *cells]
        (counts, baseline, *others), deviation = yield from asker.count(tables, _START_SHARE)
        marginals = {number.name: spread for number, spread in zip(terms.numbers, found, strict=False)}
        marginals |= {one.name: totals[: len(one.levels)] for one, totals in zip(factors, others, strict=False)}
        start = Start.of(asker, outcome, baseline, deviation, second_moments(terms, marginals))
        rows = counts[1] + counts[2]
        cautions = []
        if asker.is_exact:
            _check_disclosure(asker, terms, outcome, baseline)
            cautions = _check_levels(asker, cells, others[len(factors) :])
        labels, contrasts = self._reported(asker, terms, outcome)
        fitting = exact_fit if asker.is_exact else private_fit
        fit = yield from fitting(asker.part(1 - _START_SHARE), start, terms, outcome, contrasts)
        quantities = zip([*terms.numbers, *outcomes], [*found, *of_outcome], strict=True)
        lost = [quantity.name for quantity, spread in quantities if spread.is_lost]
        if isinstance(source, Number) and not source.bounds and counts[2] > _OUTSIDE * deviation:
            lost.append(source.name)
        if lost and not asker.is_exact:
            fit = fit._replace(errors=fit.errors + np.inf)
            cautions.append(
                f"The noise hides where the values of {listing(dict.fromkeys(lost))} lie. Declared bounds help."
            )

        table = self._table(fit, labels, outcome)
        is_withheld = asker.is_exact and 0 < counts[0] < asker.smallest_cell
        table["rows"] = max(round(rows), 0)
        table["left_out"] = np.nan if is_withheld else float(max(round(counts[0]), 0))
        left_out = left_out_in_words(asker, counts[0], deviation, "a value, or having a level that is not listed")
        cautions += _unknown_terms(asker, table)
        if isinstance(source, Number) and (source.bounds or not (asker.is_exact or lost)):
            low, high = map(significant, outcome.limits)
            cautions.append(f"The outcome is {source.name}, with any value beyond {low} to {high} set to that bound.")
        return self._findings(asker, outcome, table, left_out, cautions)

    def _site_term(self, asker: Asker) -> Term:
        return (str(asker.study.schema.client),) if self.adjust_for_site else ()

    def _reported(self, asker: Asker, terms: Terms, outcome: Outcome) -> tuple[dict[str, str], np.ndarray]:
        """Return the reported terms with their labels, and the matrix that takes the fit's coefficients to them.

        A site's own coefficient is left out, and so is the intercept, which would be the first site's.
        """
        in_own_units = terms.in_own_units() * outcome.scaling[1]
        contrasts = np.c_[np.zeros((len(in_own_units), outcome.periods - 1)), in_own_units]
        columns = [tuple(name for name, _ in parts) for parts in terms.inputs]
        has_intercept = self.family != "hazards" and not self.adjust_for_site
        is_reported = [has_intercept, *(names != self._site_term(asker) for names in columns)]
        if not any(is_reported):
            raise InputError("The formula needs a term other than the site.")
        labels = {INTERCEPT: INTERCEPT} | terms.labels
        return dict(compress(labels.items(), is_reported)), contrasts[is_reported]

    def _table(self, fit: Fit, labels: dict[str, str], outcome: Outcome) -> pd.DataFrame:
        index = pd.Index(labels, name="term")
        estimates = np.where(np.isfinite(fit.errors), fit.estimates + outcome.scaling[0] * (index == INTERCEPT), np.nan)
        centres = np.nan_to_num(estimates)
        margins = CRITICAL_Z * fit.errors
        table = pd.DataFrame({"estimate": estimates, "low": centres - margins, "high": centres + margins}, index)
        with np.errstate(over="ignore"):
            ratios = np.exp(table) * (np.nan if self.family == "linear" else 1)
        table[["ratio", "ratio_low", "ratio_high"]] = ratios.to_numpy()
        return table.assign(se=fit.errors, label=list(labels.values()))

    def _findings(
        self, asker: Asker, outcome: Outcome, table: pd.DataFrame, left_out: str, cautions: list[str]
    ) -> Findings:
        regression, effect = _MODELS[self.family]
        columns = ["estimate", "low", "high"] if self.family == "linear" else ["ratio", "ratio_low", "ratio_high"]
        effects = table.drop(INTERCEPT, errors="ignore") if len(table) > 1 else table
        cells = [with_interval(*row) for row in effects[columns].to_numpy()]
        printed = pd.DataFrame({"term": effects["label"].to_numpy(), f"{effect} (95% interval)": cells})
        source = outcome.source
        subject = source.name if isinstance(source, Number) else str(getattr(source, "event", source))
        within = f" up to {self.horizon:g} {self.duration}" if self.horizon else ""
        site = ", adjusted for site" if self.adjust_for_site else ""
        first = "cannot be estimated" if np.isnan(effects["estimate"].iloc[0]) else f"is {cells[0]}"
        adjusted = ", given the other terms" if len(effects) > 1 else ""
        periods = f"{outcome.is_used.sum()} periods, which ended at {significant(outcome.edges[-1])}"
        errors = "robust standard errors" + (", clustered by person" if asker.study.person else "")
        methods = methods_of(
            asker,
            f"We fitted a {regression} of {subject}{within} on {self.formula.partition('~')[2].strip()}{site}.",
            f"The baseline hazard was constant in each of {periods} {self.duration}." if self.duration else "",
            left_out,
            f"Intervals are 95% Wald intervals from {errors}{'' if asker.is_exact else _UNDER_DP}.",
        )
        summary = f"For {subject}{within}, the {effect} of “{effects['label'].iloc[0]}” {first}{adjusted}{site}."
        title = f"{regression[0].upper()}{regression[1:]} of {subject}"
        return Findings(self.kind, title, f"{summary} {left_out}", table, printed, methods, cautions)


def _check_disclosure(asker: Asker, terms: Terms, outcome: Outcome, baseline: np.ndarray) -> None:
    rows, events = baseline[:, 0].sum(), baseline[:, 1].sum() + baseline[:, 0].sum() / 2
    parameters = len(terms.inputs) + 1
    if rows < SMALLEST_CELL * parameters:
        raise Withheld(f"An exact fit of {parameters} coefficients takes at least three times as many complete rows.")
    if not isinstance(outcome.source, Number) and events < asker.smallest_cell:
        raise Withheld(f"Fewer than {asker.smallest_cell} complete rows have the event, which is too few to fit.")
    if outcome.family == "logistic" and abs(rows - events) < asker.smallest_cell:
        raise Withheld(f"Fewer than {asker.smallest_cell} complete rows lack the event, which is too few to fit.")


def _check_levels(asker: Asker, tables: list[CompleteLevels], totals: list[np.ndarray]) -> list[str]:
    """Refuse a level, or a combination of levels, that rests on too few people. Name those that no row has."""
    absent = []
    for table, counts in zip(tables, totals, strict=True):
        for cell in np.ndindex(*(len(factor.levels) for factor in table.factors)):
            named = (
                f"{factor.name} = {factor.levels[level]}" for factor, level in zip(table.factors, cell, strict=True)
            )
            if counts[cell] <= 0:
                absent.append(" with ".join(named))
            elif counts[cell] < asker.smallest_cell:
                raise Withheld(
                    f"Fewer than {asker.smallest_cell} complete rows have {' with '.join(named)}, so an exact fit "
                    "would disclose them. Merge that level with another, by recode."
                )
    return [f"No complete row has {listing(absent)}."] if absent else []


def _unknown_terms(asker: Asker, table: pd.DataFrame) -> list[str]:
    unknown = table.index[table["estimate"].isna()]
    if unknown.empty:
        return []
    causes = "no row has its level or the reference level, it follows from other terms, or it separates the outcomes"
    if not asker.is_exact:
        causes = f"there are too few rows for this ε, {causes}"
    return [f"The interval of {listing(unknown)} is infinite. Either {causes}."]
