"""Chapter 5's calls in version 0.1."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

import pandas as pd

from fbhelpers.chapters.drift import analysis
from fbhelpers.chapters.drift.analysis import USUAL_SIZES, Case
from fbhelpers.drift.streams import KINDS, SHAPES, Drift, Simulator
from fbhelpers.running.workers import Workers


def run_cases(simulator: Simulator, cases: Sequence[Case], seeds: Iterable[int], workers: Workers) -> pd.DataFrame:
    return analysis.run_cases(simulator, cases, seeds, **vars(workers))


def standard_cases(epsilon: float | None) -> dict[str, list[Case]]:
    """The cases of the chapter: every kind of drift, a range of sizes, and the responses."""
    forms = [*((shape, "one") for shape in SHAPES), ("sudden", "some"), ("sudden", "all")]
    drifts = {
        "kinds": [Drift(), *(Drift(kind, USUAL_SIZES[kind], *form) for kind in KINDS for form in forms)],
        "sizes": [Drift(kind, USUAL_SIZES[kind] * factor) for kind in KINDS for factor in (0.2, 0.4, 0.7, 1)],
    }
    harms = [
        Drift("concept", 0.0, scope="some"),
        Drift("concept", 1.0, scope="some"),
        Drift("concept", 1.0, scope="all"),
    ]
    responses = [
        Case(harms[0], "none", epsilon),
        *(Case(d, r, epsilon) for d in harms[1:] for r in ("none", "leave-out", "restart")),
    ]
    return {name: [Case(drift, "none", epsilon) for drift in each] for name, each in drifts.items()} | {
        "responses": responses
    }


def of_cases(runs: pd.DataFrame, cases: Sequence[Case]) -> pd.DataFrame:
    """The runs of these cases, in their order."""
    return pd.DataFrame([asdict(case.drift) | {"response": case.response} for case in cases]).merge(runs)
