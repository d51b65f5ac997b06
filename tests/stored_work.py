"""One piece of each kind of work that the store keeps. Release 5c8d2e9 wrote tests/formats/store-1-release from it."""

from samples import make_table

import fbhelpers as fb

SMALL = {"rounds": 4, "hidden": [4], "batch_size": 32, "jobs": 1}
REMEDIES = {"class_weights": True, "group_weights": True, "clipping": "global-adapt", "thresholds": True}
# What the release's tuned recipe chose for these, as its recipe.yaml spells it out.
SPELT = {"learning_rate": 1.4, "momentum": 0.0, "average": 0.3, "centre": True, "clip": 0.3}
FAULTS = {"fusions": ["krum", "fed+"], "faulty": 1, "participation": 0.7}
DUPLICATES = {copies: {"copies": copies, "batch_size": None, "rounds": 5} for copies in (1, 2, 4, 8)}
WORK = {
    "the thesis recipe": lambda: fb.sweep(fb.load("adult"), ["non-iid-70"], [None, 1], rounds=10, jobs=1),
    "remedies": lambda: fb.sweep(make_table(), ["normal"], [2], recipe="tuned", clients=3, **REMEDIES, **SMALL | SPELT),
    "faults": lambda: fb.sweep(make_table(), ["quantity"], [2], clients=5, **FAULTS, **SMALL),
    "client-level DP": lambda: fb.sweep(make_table(), ["iid"], [2], unit="client", clients=3, **SMALL),
    "coalitions": lambda: fb.valuate(fb.federate(make_table(), clients=2), epsilon=2, **SMALL),
    "a cohort": lambda: fb.cohorts(make_table(2500), 1, jobs=1),
    "a stream": lambda: fb.drift.trials(
        fb.drift.Simulator(make_table()),
        [fb.drift.Drift("concept", 1.0, affects="all", onset=6)],
        seeds=[0],
        epsilons=[2.0],
        responses=["restart"],
        jobs=1,
    ),
    "audits": lambda: fb.audit.canary_test(DUPLICATES, [1], canaries=100, jobs=1),
}
