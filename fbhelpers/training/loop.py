"""The round loop."""

import numpy as np

from fbhelpers.data.federation import TRAIN, Federation
from fbhelpers.privacy.plan import Ledger, PrivacyPlan
from fbhelpers.training.engine import make_engine
from fbhelpers.training.evaluation import Evaluator
from fbhelpers.training.fusion import RULES
from fbhelpers.training.outcome import Outcome
from fbhelpers.training.recipe import Recipe


def plan_privacy(federation: Federation, recipe: Recipe, epsilon: float | None, delta: float) -> list[PrivacyPlan]:
    """Each client's own plan for all its steps of all rounds."""
    sizes = np.bincount(federation.owner[federation.part == TRAIN], minlength=len(federation.clients))
    return [
        PrivacyPlan.make(
            rows,
            epsilon=epsilon,
            delta=delta,
            rounds=recipe.rounds,
            batch_size=recipe.batch_size,
            epochs=recipe.epochs,
            clip=recipe.clip,
        )
        for rows in sizes.tolist()
    ]


def run_rounds(federation: Federation, recipe: Recipe, plans: list[PrivacyPlan], seed: int) -> Outcome:
    from fbhelpers.training.draws import Draws  # loads Numba

    engine = make_engine(recipe, federation.table, seed)
    evaluator = Evaluator(federation, recipe, engine)
    ledgers = [Ledger(plan) for plan in plans]
    held = {at: engine.hold(federation.rows(TRAIN, at)) for at, plan in enumerate(plans) if plan.rows}
    shares = np.array([plans[at].rows if recipe.weighting == "size" else 1 for at in held], float)
    weights, diverged = engine.initial_weights, 0

    for round_ in range(1, recipe.rounds + 1):
        local = {}
        for at, rows in held.items():
            draws = Draws.make(plans[at], seed, federation.clients[at], round_)
            ledgers[at].charge(draws.steps)
            local[at] = engine.train(weights, rows, plans[at], draws)
        weights = RULES[recipe.fusion](np.stack(list(local.values())), shares)
        if not np.isfinite(weights).all():
            diverged = round_
            break
        evaluator.after_round(round_, weights, local)

    spent = [
        (one.epsilon, one.plan.delta, one.plan.noise_multiplier, one.plan.sample_rate, one.steps) for one in ledgers
    ]
    return Outcome(
        clients=federation.clients,
        weights=weights,
        rounds=evaluator.rounds,
        confusion=evaluator.confusion,
        loss=evaluator.loss,
        ledgers=np.array(spent),
        guarantee="record" if plans[0].private else "none",
        diverged=diverged,
    )
