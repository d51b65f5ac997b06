"""`Changes`: how the sites' rows differ from those of their earlier studies."""

from collections.abc import Sequence

import pandas as pd

from fbhelpers.analyses.drift.watching import Monitor
from fbhelpers.errors import counted
from fbhelpers.sites.records import Record
from fbhelpers.sites.watching import watch

_MOST_NAMED = 4


def _in_words(test: pd.Series) -> str:
    subjects = {
        "label": f"the share of the class “{test['cell']}”",
        "concept": "the error rate of the reference model",
        "feature": f"the share with {test['signal']} {test['cell']}",
    }
    return f"{subjects[test['kind']]} went from {test['before']:.0%} to {test['now']:.0%}"


class Changes:
    """Each site compared with itself in earlier studies, back to its last change. `str` words the result.

    If no site has changed, the chance of naming any is at most 1%.

    Attributes:
        tests: The latest study's comparisons, strongest first: the `site`, the `kind` of drift, the `signal`, its most
            changed `cell`, that cell's share `before` and `now`, the `strength` in standard deviations, whether it
            raised an `alarm`, and the `change` in words. It is empty without monitoring or an earlier study.
        monitor: An `fb.Monitor` with a round for each study.
        earlier: The names of the earlier studies.
    """

    def __init__(self, series: Sequence[Record]) -> None:
        self._series = series
        self.earlier = [study["name"] for study in series[:-1]]
        self.monitor = Monitor()
        tests = pd.DataFrame(columns=["site", "kind", "signal", "cell", "before", "now", "strength", "alarm"])
        if series:
            self.monitor, tests = watch(series)
        self.tests = tests.assign(change=[_in_words(test) for _, test in tests.iterrows()])

    def __str__(self) -> str:
        if not self._series:
            return "This study has no counts to monitor."
        if self.tests.empty:
            return "There is no earlier study of these columns. A later one, on new rows, is compared with this."
        earlier = counted(len(self.earlier), "earlier study", "earlier studies")
        return " ".join([f"Against {earlier}, {self._found()}", *self.left_out])

    def __repr__(self) -> str:
        return f"<Changes: {self}>"

    def _found(self) -> str:
        alarms = self.tests[self.tests["alarm"]]
        is_noised = self._series[-1]["tallies"]["classes"]["deviation"] > 0
        if alarms.empty and is_noised:
            return (
                "no site's change stands out of the noise. A small site can change much unseen, so ask each: its own "
                "report has the exact comparison."
            )
        if alarms.empty:
            return "nothing has clearly changed."
        if is_noised:
            alarms = alarms.drop_duplicates("site")
        parts = [f"the rows have changed at {', '.join(alarms['site'].unique())}."]
        parts += [f"At {test.site}, {test.change}." for test in alarms.head(_MOST_NAMED).itertuples()]
        return " ".join([*parts, "Check the export before you use the new model."])

    @property
    def left_out(self) -> list[str]:
        """Sentences on the sites and columns that could not be compared with the earlier studies."""
        if self.tests.empty:
            return []
        latest = self._series[-1]
        notes = []
        new = sorted(set(latest["sites"]) - set(self.tests["site"]))
        if new:
            notes.append(f"{', '.join(new)} had no part in those.")
        compared = set(self.tests.loc[self.tests["kind"] == "feature", "signal"])
        columns = [name for name in latest["tallies"].get("columns", {"layout": ()})["layout"] if name not in compared]
        if set(self.tests["kind"]) == {"label"} and "errors" in latest["tallies"]:
            notes.append(
                "Only the classes are compared, since not every site has the earlier studies' model. This study is the "
                "baseline for errors and columns from now on."
            )
        elif columns:
            notes.append(f"Not compared, since the study files list other levels: {', '.join(columns)}.")
        return notes
