"""`Decision`: whether each party should join, and whether to federate at all."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from fbhelpers.analyses.compare.arms import ALONE, ARMS, FEDERATED, PERSONALISED, POOLED
from fbhelpers.analyses.compare.verdicts import (
    ESTIMATE,
    JOIN,
    OPEN,
    STAY,
    WORTHWHILE,
    gain_in_words,
    harms,
    harms_in_words,
    overall_verdict,
    pays_from,
    verdict_of,
    verdicts,
)
from fbhelpers.data.federation import Client
from fbhelpers.data.table import TINY
from fbhelpers.errors import counted
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.metrics.measures import measure
from fbhelpers.training.run import why_void

if TYPE_CHECKING:
    from fbhelpers.analyses.compare.comparison import Comparison

_SIZES = (0, SMALL, 100, 300, 1000, 3000, math.inf)
_FALSE_ALARMS = 0.05


@dataclass(frozen=True, eq=False)
class Decision:
    """Whether joining beats going alone at one ε. `comparison.decision(epsilon)` makes it, and `str` words it.

    A verdict rests on one quantity: the personalised model's gain in AUC over going alone. For a party, that is the
    `shrunk` gain of `fb.compare`. For the average party, it is the mean measured gain, smoothed over ε.

    - "join" if its 95% interval is above 0, and the estimate is 0.005 or more;
    - "stay alone" if the interval is below 0.01, and the estimate is under 0.005;
    - otherwise "too few rows to tell".

    For a continuous target, R² takes the place of the AUC, and `mae` that of `brier`.

    A table of verdicts has the `n` rows scored, each arm's AUC, that gain (`value`, `low`, `high`) and the `verdict`.
    It also has the gain as `measured` on those rows alone, and that in `brier` score, each with `_low` and `_high`.
    Every table here is fit to share: it has no score of a party with under five rows, nor of a small party that hides
    such a one in a total.
    """

    comparison: "Comparison"
    epsilon: float

    def __str__(self) -> str:
        label = self.comparison.measure.label
        if not self.averaged:
            rows = "values" if self.comparison.table.continuous else "classes"
            return (
                f"Too few rows to tell. An {label} takes a party with five rows or more, and held-out rows of two "
                f"{rows}. No party has that, so merge small ones, or gather more rows."
            )
        if not self.has_estimate:
            return "No answer: training diverged. Lower learning_rate."
        lead = {JOIN: "Federate", STAY: "Do not federate", OPEN: "Too few rows to tell"}[self.verdict]
        if self.verdict == JOIN and self._average["verdict"] != JOIN:
            lead = "Federate, for the sake of some"
        settings = {"none": "Without DP", "void": f"At ε = {self.epsilon:g} (void)"}
        setting = settings.get(self.guarantee, f"At ε = {self.epsilon:g}")
        return f"{lead}. {setting}, joining changes the average party's {label} {gain_in_words(self._average)}."

    def __repr__(self) -> str:
        return f"<Decision: {self}>"

    @cached_property
    def _sizes(self) -> pd.Series:
        return self.comparison.rows.sort_values(ascending=False, kind="stable")

    @cached_property
    def _shown(self) -> pd.Index:
        sizes = self._sizes
        hides_others = sizes.index.isin(self.comparison.folds.whole.withheld) & (sizes < SMALL)
        return sizes.index[(sizes >= TINY) & ~hides_others]

    @property
    def _mix_shown(self) -> pd.Index:
        return self._shown.difference(self.comparison.folds.whole.withheld, sort=False)

    @property
    def observed_expected(self) -> pd.DataFrame:
        """The rows of the comparison's `observed_expected` for this ε that may be shared, largest party first."""
        rows = self.comparison.observed_expected.set_index("client")
        rows = rows.loc[self._mix_shown.intersection(rows.index, sort=False)].rename_axis("party")
        return rows[(rows["epsilon"] == self.epsilon) | rows["arm"].isin([ALONE, POOLED])].reset_index()

    @property
    def scores(self) -> pd.DataFrame:
        """The rows of the comparison's `scores` that may be shared."""
        scores = self.comparison.scores
        return scores[scores["client"].isin(self._shown)]

    @cached_property
    def averaged(self) -> list[Client]:
        """The parties that make up the average party. It is empty if none has an AUC.

        They are those with 30 rows, five of them outside their commonest class, if there are two such. Smaller ones
        would add much noise and little else.
        """
        alone = self.scores.query("arm == 'alone'")
        scored = alone[alone["metric"] == self.comparison.measure.name].dropna(subset="value")["client"]
        names = self._shown.intersection(scored, sort=False)
        counts = self.comparison.folds.whole.counts().loc[names]
        large = names[(self._sizes[names] >= SMALL) & (counts.sum(axis=1) - counts.max(axis=1) >= TINY)]
        return list(large if len(large) > 1 else names)

    @cached_property
    def means(self) -> pd.DataFrame:
        """The average party's scores at every ε, as from `Comparison.mean`."""
        return self.comparison.mean(self.averaged)

    @cached_property
    def by_epsilon(self) -> pd.DataFrame:
        """The average party's verdict at every ε. It is empty if no party has an AUC."""
        if not self.averaged:
            return pd.DataFrame(columns=["epsilon", "verdict"])
        return verdicts(self.means)

    @property
    def _average(self) -> pd.Series:
        return self.by_epsilon.set_index("epsilon").loc[self.epsilon]

    @property
    def has_estimate(self) -> bool:
        """Whether the average party's gain is known. It is not if no party has an AUC, or if training diverged."""
        return bool(self.averaged) and not math.isnan(self._average["value"])

    @property
    def pays_from(self) -> float:
        """The smallest ε at and above which the average party should always join, or NaN if there is none."""
        return pays_from(self.by_epsilon)

    @cached_property
    def _judged(self) -> pd.DataFrame:
        return verdicts(self.comparison.scores, "client").rename(columns={"client": "party"})

    def _at_this_epsilon(self, judged: pd.DataFrame) -> pd.DataFrame:
        smallest = {name: pays_from(rows) for name, rows in judged.groupby("party", sort=False)}
        rows = judged[judged["epsilon"] == self.epsilon].set_index("party")
        return rows.assign(pays_from=pd.Series(smallest, dtype=float))

    @cached_property
    def parties(self) -> pd.DataFrame:
        """Each party's verdict, largest first, its rows of the `rarer` class, and the ε that joining `pays_from`."""
        everyone = self._at_this_epsilon(self._judged).loc[self._shown].reindex(self._sizes.index)
        everyone = everyone.assign(n=self._sizes, rarer=self.comparison.rarer[self._mix_shown], epsilon=self.epsilon)
        return everyone.fillna({"verdict": OPEN}).rename_axis("party")

    @cached_property
    def by_size(self) -> pd.DataFrame:
        """Like `parties`, for each band of sizes. Its gain and interval are the medians over its `parties`."""
        scored = self.parties.dropna(subset=ALONE)
        if scored.empty:
            return scored.assign(parties=0)
        bands = []
        for _, band in scored.groupby(pd.cut(scored["n"], _SIZES, right=False), sort=False, observed=True):
            sizes = " to ".join(f"{size:,}" for size in sorted({band["n"].min(), band["n"].max()}))
            judged = verdicts(self.comparison.mean(band.index, self.comparison.metrics[:2])).set_index("epsilon")
            members = self._judged[self._judged["party"].isin(band.index)]
            judged[ESTIMATE] = members.groupby("epsilon")[ESTIMATE].median()
            about = {"party": f"{len(band):,} with {sizes} rows", "parties": len(band)}
            bands.append(judged.assign(verdict=verdict_of(judged), rarer=band["rarer"].sum(), **about).reset_index())
        return self._at_this_epsilon(pd.concat(bands))

    @property
    def verdict(self) -> str:
        """The verdict for the federation as a whole.

        It is the average party's. But it is "join" if more parties should join than a 5% chance each explains, and
        "stay alone" if all should stay alone.
        """
        if not self.averaged:
            return OPEN
        return overall_verdict(self._average["verdict"], self.parties.dropna(subset=ALONE)["verdict"])

    @cached_property
    def harms(self) -> str:
        """In a sentence, which scores joining clearly worsens, for all parties together or for a group. Or ""."""
        comparison = self.comparison
        overall, groups = (rows[rows["epsilon"] == self.epsilon] for rows in (comparison.overall, comparison.by_group))
        return harms_in_words(harms(overall, groups, comparison.table.positive))

    @property
    def advice(self) -> str:
        """What to do next, in a sentence or two."""
        if self.verdict == OPEN:
            until = "the clear harm speaks against joining" if self.harms else "decide by cost"
            return f"Count on no gain yet. Four times the rows would halve the intervals; until then, {until}."
        if self.verdict == STAY:
            text = "Let each party train its own model."
            if (self._average[[FEDERATED, POOLED]] < self._average[ALONE] - WORTHWHILE).all():
                text += " Even pooling does worse, so check that all code their columns alike."
            return text
        text = "Train one model together, and let each party personalise it."
        if self.guarantee in ("record", "person") and not self.comparison.table.continuous:
            text = (
                f"Run a study across sites at ε = {self.epsilon:g}: “fbhelpers study” drafts one. Each party then uses "
                "its personalised model."
            )
        if self.comparison.no_study and not self.comparison.table.continuous:
            text += " Before that, compare again with a study's own model."
        if self.harms:
            text += " Weigh the gain against the clear harm."
        if STAY in set(self.parties["verdict"]):
            text += " The gains assume that all join, also those who gain nothing."
        return text

    @property
    def guarantee(self) -> str:
        """What ε protects: "record", "person" or "client". It is "none" without DP, and "void" if ε does not hold."""
        return str(self.comparison.privacy.loc[self.epsilon, "guarantee"])

    @property
    def protection(self) -> str:
        """In one sentence without a full stop, what ε protects and against whom."""
        return self.comparison.protection(self.epsilon).replace("clients", "parties").replace("client", "party")

    @property
    def promise(self) -> str:
        """What ε means here, for a reader who knows no DP."""
        privacy = self.comparison.privacy.loc[self.epsilon]
        if self.guarantee == "none":
            return "Nothing: this answer is for training without differential privacy."
        if self.guarantee == "void":
            return f"Nothing. {why_void(self.comparison.recipes[self.epsilon])}"
        power = math.exp(min(self.epsilon, 10)) * _FALSE_ALARMS + privacy["delta"]  # the most that any test can have
        bound = "the formal promise is weak"
        if power < 0.99:
            bound = (
                f"a test of whether such data was used, if wrong about {_FALSE_ALARMS:.0%} of outsiders, finds at "
                f"most {math.ceil(100 * power)}% of insiders"
            )
        parts = [
            f"Training adds noise, so that {self.protection}.",
            f"At ε = {self.epsilon:g} and δ = {privacy['delta']:g}, {bound}.",
        ]
        if privacy["noise"] == "shared" and privacy["honest"] > 1:
            parts.append(f"It needs {counted(privacy['honest'], 'party', 'parties')} to add their noise honestly.")
        if self.guarantee == "record":
            parts.append("A person with several rows is protected less.")
        parts.append("It does not cover a personalised model, which must stay with its party, nor any report.")
        return " ".join(parts)

    def measured(self, own: Any) -> pd.DataFrame:
        """Return your own measure, with a row per party and a column per arm. A built-in measure gives no rows."""
        if not measure(own).own:
            return pd.DataFrame()
        rows = self.comparison.measured(own)
        rows = rows[(rows["epsilon"] == self.epsilon) | ~rows["arm"].isin([FEDERATED, PERSONALISED])]
        arms = rows.pivot(index="client", columns="arm", values="value")
        return arms.loc[self._shown, list(ARMS)].rename_axis(index="party", columns=None)
