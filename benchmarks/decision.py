"""The figures in docs/results.md: `python benchmarks/decision.py [real] [flamby] [simulated] [baseline] [study]`.

The first two parts need heart, stroke and oulad in FBHELPERS_DATA.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from real_tables import real_table
from scipy.special import expit
from sites import in_process
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import fbhelpers as fb
from fbhelpers.analyses.compare.verdicts import ESTIMATE, JOIN, STAY, WORTHWHILE, verdict_of
from fbhelpers.data.encoding import Encoder
from fbhelpers.data.named.formats import HEART

FEWEST_ROWS = 25  # 20 training rows in each of five folds
HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")


def scikit_learn_alone(table: fb.Table, client: str, folds: list[np.ndarray]) -> float:
    """The AUC of LogisticRegressionCV on one client's rows, on the folds of `fb.compare`."""
    own = table.owners.codes == table.owners.names.index(client)
    classes = table.classes.codes
    scores = []
    for tested in folds:
        learn = np.flatnonzero(own & ~tested)
        test = np.flatnonzero(own & tested)
        if len(set(classes[test])) == 2 and (rarest := np.bincount(classes[learn], minlength=2).min()) > 1:
            encode = Encoder.fit(table.inputs, table.frame, learn).transform
            search = LogisticRegressionCV(
                cv=StratifiedKFold(min(rarest, 5)), scoring="neg_log_loss", solver="newton-cholesky"
            )
            model = make_pipeline(StandardScaler(), search).fit(encode(table.frame.iloc[learn]), classes[learn])
            scores.append(roc_auc_score(classes[test], model.decision_function(encode(table.frame.iloc[test]))))
    return float(np.mean(scores))


def real() -> None:
    for name in ("heart", "stroke", "oulad"):
        table = real_table(name)
        for noise in ("shared", "local"):
            found = fb.compare(table, [1.0], noise=noise, details=True)
            large = found.rows.index[found.rows >= FEWEST_ROWS]
            print(f"\n{name}, {noise} noise, {len(large)} clients\n{found.mean(large, ['auc', 'brier']).round(4)}")
            brier = found.scores.query("arm == 'personalised' and metric == 'brier' and client in @large")
            print(f"Personalised has the better Brier score for {(brier['gain'] > 0).sum()}")
            parties = found.decision().parties
            as_measured = parties[["measured", "measured_low", "measured_high"]].set_axis(ESTIMATE, axis=1)
            for label, gains in (("measured", as_measured), ("shrunk", parties)):
                print(f"Verdicts by the {label} gain: {pd.Series(verdict_of(gains)).value_counts().to_dict()}")
            print(found.decision(), found.decision().harms)
        folds = [numbers == fold for numbers in found.folds.numbers for fold in range(5)]
        with threadpool_limits(1):
            print(f"scikit-learn alone: {np.mean([scikit_learn_alone(table, one, folds) for one in large]):.4f}")


def flamby_heart() -> fb.Table:
    """Fed-Heart-Disease (Ogier du Terrail et al., 2022): 486 training and 254 test rows."""
    parts = []
    for name in HOSPITALS:
        path = Path(os.environ["FBHELPERS_DATA"]) / f"heart/processed.{name}.data"
        rows = (
            pd.read_csv(path, names=[*HEART, "disease"], na_values="?").drop(columns=["slope", "ca", "thal"]).dropna()
        )
        rows = rows.assign(disease=(rows["disease"] > 0).astype(int), hospital=name)
        strata = rows["disease"] if rows["disease"].value_counts().min() > 2 else None
        learn, test = train_test_split(rows, test_size=0.34, train_size=0.66, random_state=43, stratify=strata)
        parts += [learn.assign(part="train"), test.assign(part="test")]
    types = {"cp": "category", "restecg": "category"}
    return fb.load(pd.concat(parts, ignore_index=True), target="disease", client="hospital", split="part", types=types)


def flamby() -> None:
    table = flamby_heart()
    print(table.frame["part"].value_counts())
    for noise in ("shared", "local"):
        found = fb.compare(table, [0.1, 1.0, None], repeats=20, delta=1e-4, noise=noise, details=True)
        print(f"\n{noise} noise\n{found.mean(metrics=['accuracy']).round(3)}")


def simulated_frame(rules: np.ndarray, rows: int | np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """A site for each row of `rules`, which are the coefficients of its logistic model."""
    site = np.repeat(np.arange(len(rules)), rows)
    inputs = rng.normal(size=(len(site), rules.shape[1]))
    ill = rng.random(len(site)) < expit((inputs * rules[site]).sum(axis=1))
    return pd.DataFrame(inputs).add_prefix("x").assign(ill=ill, site=site)


def simulated_sites(rules: np.ndarray, rows: int | np.ndarray, rng: np.random.Generator) -> fb.Table:
    return fb.load(simulated_frame(rules, rows, rng), target="ill", client="site")


def _own_rules(count: int, rng: np.random.Generator) -> np.ndarray:
    rules = rng.normal(size=(count, 6))
    return 1.5 * rules / np.linalg.norm(rules, axis=1)[:, None]


ONE_RULE = np.full((30, 6), 0.6)
ALIKE = np.zeros(30, int)
ODD = (np.arange(30) < 3).astype(int)
SIZES = np.repeat([30, 100, 400], [15, 10, 5])
WORLDS = {  # each site's rule, its rows, and its kind: sites of a kind differ only by chance
    "no signal": (lambda rng: 0 * ONE_RULE, 30, ALIKE),
    "one rule": (lambda rng: ONE_RULE, 30, ALIKE),
    "a rule each": (lambda rng: _own_rules(30, rng), 30, ALIKE),
    "one rule, unequal sizes": (lambda rng: ONE_RULE, SIZES, SIZES),
    "three sites with their own rule": (lambda rng: np.where(ODD[:, None], _own_rules(30, rng), ONE_RULE), 60, ODD),
    "three sites with the opposite rule": (lambda rng: np.where(ODD[:, None], -ONE_RULE, ONE_RULE), 30, ODD),
    "six sites, two of them unlike": (
        lambda rng: ONE_RULE[:6] + ODD[1:7, None] * rng.normal(0, 0.6, (6, 6)),
        150,
        ODD[1:7],
    ),
}


def _judged(parties: pd.DataFrame, value: str, low: str, high: str) -> dict[str, float]:
    """Judge each party by one estimate of its gain. A verdict is false if the truth is on its other side."""
    verdict = verdict_of(parties[[value, low, high]].set_axis(ESTIMATE, axis=1))
    truth = parties["truth"]
    is_false = ((verdict == JOIN) & (truth <= 0)) | ((verdict == STAY) & (truth >= WORTHWHILE))
    covers = truth.between(parties[low], parties[high])
    shares = {"join": verdict == JOIN, "stay": verdict == STAY, "false": is_false, "coverage": covers}
    return {name: share.mean() for name, share in shares.items()} | {
        "least coverage of a kind": covers.groupby(parties["kind"]).mean().min()
    }


def simulated(draws: int = 20) -> None:
    """The truth is the mean of the measured values over all draws, and over the sites of a kind."""
    for name, (rules, rows, kinds) in WORLDS.items():
        tables = [simulated_sites(rules(rng), rows, rng) for rng in map(np.random.default_rng, range(draws))]
        compared = Parallel(-1)(delayed(fb.compare)(table, details=True, progress=False, jobs=1) for table in tables)
        parties = pd.concat(one.decision().parties for one in compared).dropna(subset="value").reset_index()
        parties["kind"] = kinds[parties["party"].astype(int)]
        parties["truth"] = parties.groupby("kind")["measured"].transform("mean")
        judged = {
            "measured": _judged(parties, "measured", "measured_low", "measured_high"),
            "shrunk": _judged(parties, "value", "low", "high"),
        }
        scores = pd.concat(one.scores for one in compared).query("metric != 'calibration_slope'").dropna(subset="value")
        scores = scores.assign(kind=kinds[scores["client"].astype(int)]).reset_index(drop=True)
        truth = scores.groupby(["metric", "arm", "kind"])["value"].transform("mean")
        covers = truth.between(scores["low"], scores["high"]).groupby([scores["metric"], scores["arm"]]).mean()
        gains = parties["truth"].unique().round(3)
        print(f"\n{name}: true gains {gains}, least coverage of a score {covers.min():.3f}")
        print(pd.DataFrame(judged).T.round(3))
        print(pd.Series([one.decision().verdict for one in compared]).value_counts().to_dict(), flush=True)


def baseline(draws: int = 5) -> None:
    """Six sites of 300 rows with a rule each, so that all should stay alone, and the same rows in two other forms."""
    found = []
    for rng in map(np.random.default_rng, range(draws)):
        frame = simulated_frame(ONE_RULE[:6] + rng.normal(0, 0.6, (6, 6)), 300, rng)
        forms = {
            "as drawn": frame,
            "exp(1.5x)": frame.assign(**np.exp(1.5 * frame.filter(like="x"))),
            "every row twice": pd.concat([frame, frame], ignore_index=True),
        }
        for form, rows in forms.items():
            decision = fb.compare(fb.load(rows, target="ill", client="site"), details=True, progress=False).decision()
            found.append(decision.by_epsilon.assign(form=form, joins=decision.verdict == JOIN))
    print(pd.concat(found).groupby("form", sort=False)[["alone", "pooled", "value", "joins"]].mean().round(3))


def _study_s_auc(table: fb.Table) -> float:
    """Run a study's own procedure, with its keys, masks and exact noise. Return its model's mean AUC over the sites."""
    model = in_process(table)[0].model
    test = table.frame[table.frame["part"] == "test"]
    risks = model.probabilities(test).iloc[:, 1]
    return np.mean([roc_auc_score(rows["ill"], risks[rows.index]) for _, rows in test.groupby("site")])


def study() -> None:
    """Both train on the same rows of four sites, and are scored on the same 2,000 further rows."""
    for rows, columns, draws in ((600, 6, 40), (600, 20, 200), (3_000, 20, 20)):
        rules = np.full((4, columns), 1.5 / columns**0.5)
        frame = simulated_frame(rules, rows // 4 + 500, np.random.default_rng(0))
        frame["part"] = np.where(frame.groupby("site").cumcount() < 500, "test", "train")
        table = fb.load(frame, target="ill", client="site", split="part")
        real_aucs = pd.Series(Parallel(-1)(delayed(_study_s_auc)(table) for _ in range(draws)))
        seeds = (fb.compare(table, repeats=100, seed=seed, details=True, progress=False) for seed in (0, 100))
        compared = np.mean([one.mean(metrics=["auc"]).set_index("arm")["value"]["federated"] for one in seeds])
        real_auc = f"{real_aucs.mean():.3f} ± {real_aucs.sem():.3f}"
        print(f"{rows} rows, {columns} columns: fb.compare {compared:.3f}, {draws} studies {real_auc}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    pd.set_option("display.width", 200, "display.max_columns", 20)
    for part in (real, flamby, simulated, baseline, study):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
