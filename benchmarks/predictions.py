"""The shipped wide cohorts, and their test on whole real federations: `python benchmarks/predictions.py [ship] [real]`.

Both parts read FBHELPERS_DATA. `ship` rewrites the wide_ tables in fbhelpers/analyses/pdfl/shipped.
"""

import sys
import warnings
from pathlib import Path

import pandas as pd
from real_tables import NAMES, real_table

import fbhelpers as fb
from fbhelpers.analyses.pdfl.cohort_tables import write_cohorts
from fbhelpers.analyses.pdfl.examples import shipped
from fbhelpers.experiments.workers import Workers

COHORTS = dict.fromkeys(NAMES, 64) | {"covtype": 128}  # it alone has the rows for the largest federations
SHIPPED = Path(fb.__file__).parent / "analyses" / "pdfl" / "shipped"
WITH_SITES = ("heart", "postures", "stroke", "oulad")


def ship() -> None:
    cohorts = pd.concat(
        fb.cohorts(real_table(name), count, wide=True).assign(dataset=name) for name, count in COHORTS.items()
    )
    evaluation = write_cohorts(cohorts, SHIPPED, Workers())
    print(fb.pdfl.mean_over_datasets(evaluation).round(3).to_string())
    overall = evaluation.query("measures == 'all' and privacy == 'with or without DP'")
    print(overall.pivot_table(["auc", "coverage"], "dataset", "target", sort=False).round(3).to_string())


def real() -> None:
    """Each table's own sites, as predicted from the other datasets' cohorts and as `fb.compare` measures."""
    cohorts = shipped("wide_cohorts.csv.gz")
    print("| Sites | ε | In range | Inside the interval | Clear cases | Sign right | Rank correlation |")
    for name in WITH_SITES:
        federation = fb.federate(real_table(name), "natural")
        comparison = fb.compare(federation, [None, 1.0], details=True, progress=False)
        for epsilon in (None, 1.0):
            predicted = fb.diagnose(federation, epsilon=epsilon, cohorts=cohorts[cohorts["dataset"] != name])
            both = comparison.decision(epsilon).parties.join(predicted).dropna(subset=["measured", "gain"])
            known = both[both["unfamiliar"] == ""]
            clear = known[(known["measured_low"] > 0) | (known["measured_high"] < 0)]
            cells = [
                f"{len(known)} of {len(both)}",
                known["measured"].between(known["gain_low"], known["gain_high"]).sum(),
                len(clear),
                ((clear["gain"] > 0) == (clear["measured"] > 0)).sum(),
                f"{known['gain'].corr(known['measured'], 'spearman'):.2f}",
            ]
            print(f"| {name} | {epsilon or 'none'} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for part in (ship, real):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
