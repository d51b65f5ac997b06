"""Small made-up tables and federations."""

import os
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fbhelpers as fb
from fbhelpers.data.federation import TEST, TRAIN
from fbhelpers.data.table import Column

# The real datasets are not part of the project. Tests that need them look in FBHELPERS_DATA, or beside the checkout.
DATA = Path(os.environ.get("FBHELPERS_DATA") or Path(__file__).parents[2] / "shared" / "data").resolve()


def needs(dataset):
    return pytest.mark.skipif(not (DATA / dataset).is_dir(), reason=f"needs {dataset}/ in FBHELPERS_DATA")


def make_visits(rows=120):
    """A clean table of the kind that users bring."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 90, rows),
            "cost": rng.uniform(-500, 25_000, rows).round(2),
            "bmi": np.where(np.arange(rows) % 9 == 4, np.nan, rng.normal(26, 4, rows).round(1)),
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, rows), "D"),
            "smoker": rng.random(rows) < 0.3,
            "sex": rng.choice(["Female", "Male"], rows),
            "ward": rng.choice(["North", "South", None], rows),
            "hospital": rng.choice(["Zürich", "Besançon", "Leeds"], rows),
            "readmitted": rng.choice(["yes", "no"], rows),
        }
    )


def make_frame(rows=600, classes=2, groups=3, numbers=5, seed=0):
    """Classes that the numbers predict fairly well, in groups of falling size."""
    rng = np.random.default_rng(seed)
    target = rng.integers(classes, size=rows)
    centres = np.random.default_rng(99).normal(size=(classes, numbers))
    frame = pd.DataFrame(centres[target] + rng.normal(size=(rows, numbers))).add_prefix("x")
    if groups:
        shares = 1 / np.arange(1, groups + 1)
        frame["g"] = pd.Categorical(rng.choice([f"g{i}" for i in range(groups)], rows, p=shares / shares.sum()))
    return frame.assign(y=pd.Categorical([f"c{label}" for label in target]))


def table_of(frame, client=None):
    inputs = tuple(Column.of(frame[name]) for name in frame if name not in ("y", client))
    return fb.Table("sample", frame, inputs, "y", ("g",) if "g" in frame else (), client, declared=True)


def load_declared(source, **options):
    """The table under its own draft, as a user who has read that declares it."""
    return fb.load(source, schema=fb.load(source, **options).schema)


def make_table(*args, **keywords):
    return table_of(make_frame(*args, **keywords))


def with_sizes(table, sizes):
    """A federation whose clients have exactly these many training rows. All other rows are test rows."""
    owner = np.full(len(table), -1)
    owner[: sum(sizes)] = np.repeat(np.arange(len(sizes)), sizes)
    return replace(fb.federate(table, clients=len(sizes)), owner=owner, part=np.where(owner < 0, TEST, TRAIN))


def value(metrics, scope, metric, name="all"):
    return metrics.set_index(["scope", "name", "metric"]).loc[(scope, name, metric), "value"]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)
