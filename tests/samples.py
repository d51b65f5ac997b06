"""Small made-up tables and federations."""

from dataclasses import replace

import numpy as np
import pandas as pd

import fbhelpers as fb
from fbhelpers.data.federation import TEST, TRAIN
from fbhelpers.data.table import Column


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
    return fb.Table("sample", frame, inputs, "y", ("g",) if "g" in frame else (), client)


def make_table(*args, **keywords):
    return table_of(make_frame(*args, **keywords))


def with_sizes(table, sizes):
    """A federation whose clients have exactly these many training rows. All other rows are test rows."""
    owner = np.full(len(table), -1)
    owner[: sum(sizes)] = np.repeat(np.arange(len(sizes)), sizes)
    return replace(fb.federate(table, clients=len(sizes)), owner=owner, part=np.where(owner < 0, TEST, TRAIN))


def value(metrics, scope, metric, name="all"):
    return metrics.set_index(["scope", "name", "metric"]).loc[(scope, name, metric), "value"]
