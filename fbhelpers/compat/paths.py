"""Where the modules of version 0.1 have gone, and what was renamed on the way."""


def _moved(old: str, new: str, modules: str) -> dict[str, str]:
    return {f"{old}.{module}": f"{new}.{module}" for module in modules.split()}


def _drawn(names: str) -> dict[str, str]:
    return {name: f"draw_{name}" for name in names.split()}


HOMES = {
    **_moved("analysis", "diagnostics", "clustering imbalance"),
    **_moved("analysis.audit", "audit", "bound canaries membership"),
    **_moved("analysis.drift", "drift", "detectors monitoring online signals streams watching"),
    **_moved("analysis.pdfl", "diagnostics", "cohorts count_measures diagnosis examples moment_measures predictor"),
    **_moved("analysis.pdfl", "diagnostics", "shapley validation"),
    **_moved("display", "report", "chapter style widgets"),
    **_moved("display.explore", "explore", "data drift federation saving training"),
    **_moved("experiments", "running", "cluster coercion grid presets progress store stored sweep workers"),
    **_moved("reports", "report", "execution html lab runner workbook"),
    "analysis.composition": "metrics.composition chapters.data_bias.analysis compat.data_bias",
    "analysis.drift.trials": "compat.drift chapters.drift.analysis",
    "analysis.frontier": "compat.remedies chapters.remedies.analysis",
    "analysis.hypotheses": "chapters.dp_sweep.hypotheses",
    "analysis.imbalance": "diagnostics.imbalance chapters.data_bias.analysis",
    "analysis.measures": "compat.dp_sweep metrics.measures metrics.derived chapters.dp_sweep.hypotheses",
    "analysis.pdfl.differences": "metrics.differences",
    "analysis.pdfl.patterns": "chapters.pdfl_prediction.analysis",
    "analysis.robustness": "chapters.fusion.analysis",
    "analysis.sampling": "compat.sampling chapters.sampling.analysis chapters.sampling.deciding",
    "analysis.sampling_noise": "chapters.dp_sweep.analysis",
    "analysis.seeds": "metrics.seeds chapters.dp_sweep.analysis",
    "analysis.thesis": "chapters.dp_sweep.thesis",
    "display.drift_plots": "chapters.drift.figures",
    "display.evidence": "chapters.dp_sweep.figures",
    "display.pdfl_plots": "chapters.pdfl_prediction.figures",
    "display.plots": "compat.data_bias report.axes",
    "display.remedy_plots": "chapters.remedies.figures chapters.fusion.figures chapters.privacy_audit.figures",
    "display.tables": "report.tables chapters.dp_sweep.figures",
    "display.prose.audit": "compat.privacy_audit chapters.privacy_audit.findings chapters.privacy_audit.analysis",
    "display.prose.common": "report.phrases compat.dp_sweep",
    "display.prose.data_bias": "compat.data_bias chapters.data_bias.findings",
    "display.prose.dp_sweep": "compat.dp_sweep chapters.dp_sweep.findings",
    "display.prose.drift": "chapters.drift.findings chapters.drift.figures",
    "display.prose.fusion": "compat.fusion chapters.fusion.findings chapters.fusion.analysis",
    "display.prose.pdfl": "compat.pdfl_prediction chapters.pdfl_prediction.findings",
    "display.prose.remedies": "compat.remedies chapters.remedies.findings",
    "display.prose.sampling": "compat.sampling chapters.sampling.findings",
    "experiments.audit": "compat.privacy_audit chapters.privacy_audit.analysis",
    "experiments.cohorts": "diagnostics.cohort_tables",
    "experiments.drift": "compat.drift",
    "experiments.fusion": "compat.fusion chapters.fusion.analysis",
    "experiments.parameters": "compat.parameters",
    "experiments.remedies": "compat.remedies chapters.remedies.analysis",
    "experiments.sampling": "compat.sampling",
    "experiments.study": "running.runs",
    "experiments.valuation": "diagnostics.valuation",
    "training.cookbook": "training.named_recipes",
    "training.loop": "training.simulation",
}
RENAMED = {
    "analysis.audit.canaries": {"Finding": "AuditResult"},
    "analysis.drift.detectors": {"Finding": "Detection", "Reports": "Signals"},
    "analysis.drift.signals": {"Past": "History", "Reports": "Signals"},
    "analysis.drift.trials": {"summarise": "detection_rates"},
    "analysis.frontier": {"Sides": "ComparedGroups", "is_mute": "finds_no_positives"},
    "analysis.imbalance": {"by_scenario": "imbalance_by_scenario"},
    "analysis.pdfl.predictor": {"Predictor": "BenefitModel"},
    "analysis.pdfl.validation": {"Trial": "Holdout", "run_trial": "run_holdout", "trials": "holdouts"},
    "display.drift_plots": _drawn("participation signal by_size") | {"timeline_figure": "timeline"},
    "display.evidence": _drawn("forest budget_use noise_by_size sampling_noise against_published published_groups"),
    "display.pdfl_plots": _drawn("trend cloud by_client"),
    "display.prose.fusion": {"labelled": "with_rule_names"},
    "display.remedy_plots": _drawn("rule_map by_crowd trade_off bounds duplicates"),
    "display.tables": {"beside": "beside_table"},
    "experiments.study": {"Study": "Runs"},
}
