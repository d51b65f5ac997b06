"""What each chapter of the workbook would refuse, found before any chapter trains.

A chapter's own calls make the same checks, but only when its turn comes. A user's own chapter has none here.
"""

from collections.abc import Callable

from fbhelpers.analyses.compare.compare import plan_comparison
from fbhelpers.analyses.drift.streams import rounds_by_time, without_dates
from fbhelpers.analyses.pdfl.wide_dealing import for_wide_cohorts
from fbhelpers.analyses.remedies.scorecard import Scorecard
from fbhelpers.analyses.statistics.formula import Terms, parse
from fbhelpers.data.federation import federate
from fbhelpers.data.matching import find_column
from fbhelpers.data.scenarios import main_scenario, usual_scenarios
from fbhelpers.data.table import Table
from fbhelpers.experiments.checks import check_grid
from fbhelpers.parameters import Parameters
from fbhelpers.training.fusion.catalogue import describe_rule, resolve_fusion


def _decision(parameters: Parameters, table: Table) -> None:
    scenario = parameters.decision_scenario(table)
    if scenario == "natural" and not table.client:
        return
    parties = federate(table, scenario, seed=parameters.seeds[0], **parameters.dealing([scenario]))
    if (parties.sizes > 0).sum() > 1:
        plan_comparison(parties, parameters.decision_epsilons, **parameters.comparing)


def _data_bias(parameters: Parameters, table: Table) -> None:
    check_grid(parameters, table, parameters.scenarios or usual_scenarios(table), [None])


def _dp_sweep(parameters: Parameters, table: Table) -> None:
    check_grid(parameters, table, parameters.scenarios or usual_scenarios(table), parameters.epsilons)


def _pdfl_prediction(parameters: Parameters, table: Table) -> None:
    focus = parameters.focus_scenario(table)
    check_grid(parameters.but(seeds=parameters.seeds[:1]), table, [focus], [parameters.focus_epsilon])
    _decision(parameters.but(focus=focus, epsilons=[]), table)
    if parameters.cohorts:
        for_wide_cohorts(table)


def _sampling(parameters: Parameters, table: Table) -> None:
    scenarios = [f"dirichlet(alpha={alpha:g}, by=target, min_size=0)" for alpha in parameters.skews]
    if table.client:
        scenarios.insert(0, "natural")
    rounds = parameters.shortened(parameters.training, table)["rounds"]
    for rule in dict.fromkeys(["fedavg", parameters.fusion or "fedavg"]):
        as_run = parameters.but(rounds=rounds, fusion=rule, unit="auto", calibrate=False)
        check_grid(as_run, table, scenarios, parameters.with_and_without_dp)


def _drift(parameters: Parameters, table: Table) -> None:
    without_dates(table)
    if table.time:
        rounds_by_time(table, min(parameters.periods, len(table)), parameters.in_row_order)


def _fusion(parameters: Parameters, table: Table) -> None:
    scenarios = parameters.scenarios or [main_scenario(table), "non-iid-100"]
    rounds = parameters.shortened(parameters.training, table)["rounds"]
    as_run = parameters.but(rounds=rounds, fusion=None, noise=None, honest=None, unit="auto", calibrate=False)
    with_faults = as_run.but(faulty=parameters.faulty or 1, fault=parameters.fault or "flip")
    check_grid(with_faults, table, scenarios, parameters.with_and_without_dp)
    for name in filter(None, [*parameters.fusions, parameters.fusion]):
        if resolve_fusion(name).needs_groups:
            table.require_groups(describe_rule(name), "leave it out")


def _remedies(parameters: Parameters, table: Table) -> None:
    scenarios = [main_scenario(table, among=parameters.scenarios)]
    variants = [{}, *parameters.own_rule.values()]
    if parameters.model not in (None, "dense"):
        variants.append({"model": parameters.model})
    for variant in variants:
        settings = parameters.any_recipe | parameters.trust | variant
        check_grid(parameters, table, scenarios, parameters.epsilons, settings)
    Scorecard(table, parameters.gap)


def _privacy_audit(parameters: Parameters, table: Table) -> None:
    scenarios = [main_scenario(table, among=parameters.scenarios)]
    check_grid(parameters, table, scenarios, parameters.with_and_without_dp)


def _effects(parameters: Parameters, table: Table) -> None:
    plan = parameters.effects
    for name in ("arms", "duration", "event", "risk"):
        if plan[name]:
            find_column(plan[name], table.frame, name)
    if plan["formula"]:
        outcome, terms = parse(plan["formula"])
        find_column(outcome or "", table.frame, "outcome")
        Terms.of(table.full_schema, terms, plan["reference"] or {})


# For a continuous target, these say that they do not apply.
NEED_CLASSES = ("pdfl_prediction", "sampling", "drift", "fusion", "remedies", "privacy_audit")
CHECKS: dict[str, Callable[[Parameters, Table], None]] = {  # by the notebook's name, without its number
    "decision": _decision,
    "data_bias": _data_bias,
    "dp_sweep": _dp_sweep,
    "pdfl_prediction": _pdfl_prediction,
    "sampling": _sampling,
    "drift": _drift,
    "fusion": _fusion,
    "remedies": _remedies,
    "privacy_audit": _privacy_audit,
    "effects": _effects,
}
