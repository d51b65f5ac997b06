"""The figures in docs/results.md: `python benchmarks/decision.py [real] [flamby] [simulated]`.

The first two parts need heart, stroke and oulad in FBHELPERS_DATA.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from real_tables import real_table
from scipy.special import expit
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import fbhelpers as fb
from fbhelpers.data.encoding import Encoder
from fbhelpers.data.named.formats import HEART
from fbhelpers.data.splitting import TEST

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
        folds = [fb.federate(table, fold=(fold, 5), seed=seed).part == TEST for seed, fold in np.ndindex(2, 5)]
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


def simulated_sites(rules: np.ndarray, rows: int, rng: np.random.Generator) -> fb.Table:
    """A site for each row of `rules`, which are the coefficients of its logistic model."""
    site = np.repeat(np.arange(len(rules)), rows)
    inputs = rng.normal(size=(len(site), rules.shape[1]))
    ill = rng.random(len(site)) < expit((inputs * rules[site]).sum(axis=1))
    return fb.load(pd.DataFrame(inputs).add_prefix("x").assign(ill=ill, site=site), target="ill", client="site")


def simulated(draws: int = 20) -> None:
    """The truth is an arm's mean estimate over all sites and draws, since the sites are alike but for chance."""
    worlds = {
        "no signal": lambda rng: np.zeros((30, 6)),
        "one rule": lambda rng: np.full((30, 6), 0.6),
        "a rule each": lambda rng: 1.5 * (rules := rng.normal(size=(30, 6))) / np.linalg.norm(rules, axis=1)[:, None],
    }
    for name, rules in worlds.items():
        rngs = map(np.random.default_rng, range(draws))
        compared = [fb.compare(simulated_sites(rules(rng), 30, rng), details=True, progress=False) for rng in rngs]
        each = [one.scores for one in compared]
        found = pd.concat(each).query("metric != 'calibration_slope'").dropna(subset="value").reset_index(drop=True)
        truth = found.groupby(["metric", "arm"])[["value", "gain"]].transform("mean")
        checks = found.assign(
            covers=truth["value"].between(found["low"], found["high"]),
            covers_gain=truth["gain"].between(found["gain_low"], found["gain_high"]),
            told_it_gains=found["gain_low"] > 0,
        )
        told = pd.concat(one.decision().parties for one in compared)["verdict"].value_counts(normalize=True)
        shown = checks.groupby(["metric", "arm"])[["value", "gain", "covers", "covers_gain", "told_it_gains"]].mean()
        print(f"\n{name}, 30 sites of 30 rows, {draws} draws\n{shown.round(3)}\n{told.round(3)}")
        print(pd.Series([one.decision().verdict for one in compared], name="headline").value_counts())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    pd.set_option("display.width", 200, "display.max_columns", 20)
    for part in sys.argv[1:] or ["real", "flamby", "simulated"]:
        {"real": real, "flamby": flamby, "simulated": simulated}[part]()
