"""`fb.train`, and the `Run` that it returns."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fbhelpers.cards import card
from fbhelpers.data.federation import TEST, VALIDATION, Client, Federation, check_federation
from fbhelpers.data.table import Table
from fbhelpers.errors import counted, unknown
from fbhelpers.metrics import scores
from fbhelpers.metrics.confusion import headline
from fbhelpers.metrics.measures import fitted_measures, main_measure
from fbhelpers.metrics.predictions import Predictions
from fbhelpers.provenance import record, scenario_settings
from fbhelpers.streams import resolve_seed
from fbhelpers.training.engine import Engine, with_built_model
from fbhelpers.training.evaluation import answers_of, logits_of, predicted_classes
from fbhelpers.training.fusion.catalogue import caution_of, describe_rule
from fbhelpers.training.named_recipes import TrainingContext, resolve_recipe
from fbhelpers.training.outcome import Outcome
from fbhelpers.training.predictor import Predictor
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.run_predictor import make_predictor
from fbhelpers.training.simulation import Training, basis_for, engine_for
from fbhelpers.usercode.state import leaving_state

if TYPE_CHECKING:
    import torch

READS_LOSSES = "ε is void: the fusion rule reads each client's exact loss on its training rows, which no noise covers."
_READS_ROWS = (
    "ε is void for a whole client: the fusion rule reads the server's rows, which are clients' validation rows."
)


def why_void(recipe: Recipe) -> str:
    """Explain why the ε of a run of this recipe is void, given that its rows were not resampled."""
    if not recipe.add_noise:
        return "ε is void: with add_noise=False, training clips and adds no noise."
    return _READS_ROWS if recipe.unit == "client" else READS_LOSSES


def no_effect_warning(rule: Any, where: str = "") -> str:
    return f"{describe_rule(rule)} had no effect{where}: each of its steps was the one that FedAvg takes."


def shared_people_warning(table: Table) -> str:
    """Return a warning if some people have rows at several of the table's own clients, and else an empty text."""
    count = table.shared_people
    if not count:
        return ""
    return (
        f"{counted(count, 'person has', 'people have')} rows at more than one client. ε covers a person's rows at one "
        "client, so such a person counts as two units or more."
    )


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One trained federation. Its tables are computed when first asked for.

    `seed` is None if the randomness came from the operating system; that seed is kept nowhere.
    """

    federation: Federation
    recipe: Recipe
    epsilon: float | None
    seed: int | None
    outcome: Outcome
    _built: Recipe | None = None  # holds the module that was trained, since no seed restores its frozen layers

    def __repr__(self) -> str:
        privacy = "no DP" if self.epsilon is None else f"ε ≤ {self.epsilon:g}"
        privacy += {"void": " (void)", "person": " per person", "client": " per client"}.get(self.outcome.guarantee, "")
        main = main_measure(self.federation.table)
        score = f"{main.label} {main.written(headline(self.outcome.final_counts)[main.name])}"
        privacy += ", its rule without effect" * self.no_effect
        result = f"diverged in round {self.outcome.diverged}" if self.outcome.diverged else score
        return f"<Run {self.federation.table.name}, {self.federation.scenario.label}, {privacy}: {result}>"

    def _repr_html_(self) -> str:
        title = repr(self).strip("<>")
        if self.outcome.diverged:
            return card(title, [], {})

        table = self.federation.table
        main = main_measure(table)

        def by_name(scope: str, *metrics: str) -> pd.DataFrame:
            rows = self.metrics[self.metrics["scope"] == scope].set_index("name")
            values = {name.replace("_", " "): rows.loc[rows["metric"] == name, "value"] for name in metrics}
            return pd.DataFrame({"test rows": rows.loc[rows["metric"] == main.name, "n"], **values}).rename_axis(scope)

        overall = self.metrics[self.metrics["scope"] == "overall"].set_index("metric")
        low, high, rows = overall.loc[main.name, ["low", "high", "n"]]
        others = [one for one in fitted_measures(table) if one is not main]
        notes = [
            f"95% interval: {main.written(low)} to {main.written(high)}, on {rows:,.0f} test rows.",
            ", ".join(f"{one.label} {one.written(overall['value'][one.name])}" for one in others) + ".",
        ]
        tables = {} if table.continuous else {"By class": by_name("class", "recall", "precision", "f1")}
        if table.group and table.continuous:
            tables["By group"] = by_name("group", *(one.name for one in fitted_measures(table)))
        elif table.group:
            rates = by_name("group", "accuracy", "true_positive_rate", "false_positive_rate")
            tables[f"By group, with “{table.positive}” as positive"] = rates
        if self.epsilon is not None:
            notes.append(f"ε holds against {self.outcome.against}.")
            ledgers = self.privacy.drop(columns="against")
            tables["Privacy spent"] = ledgers.assign(delta=ledgers["delta"].map("{:g}".format))
        return card(title, notes, tables)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The final global model on the test rows: scope, name, metric, value, low, high (95%) and n."""
        return scores.score(self.outcome.final_counts, self.federation.table, self.outcome.estimated[0])

    @cached_property
    def metrics_by_client(self) -> pd.DataFrame:
        """The overall scores of `metrics` on each client's test rows, after a column `client`.

        `federation.test_clients` says which rows those are.
        """
        return answers_of(self._engine, self.outcome, self.federation, TEST).by_client(self.federation)

    @cached_property
    def validation_by_client(self) -> pd.DataFrame:
        """The same on each client's validation rows."""
        return answers_of(self._engine, self.outcome, self.federation, VALIDATION).by_client(self.federation)

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """The calibration curve on the test rows.

        It has a row per class (`name`) and tenth of its probability: the mean `predicted`, and the observed share.
        """
        return scores.calibration_curve(self.outcome.bands, self.federation.table.classes.names)

    @property
    def _engine(self) -> Engine:
        return engine_for(self._built or self.recipe, self.federation, self.seed or 0)

    @cached_property
    def history(self) -> pd.DataFrame:
        """Loss and overall scores by round, model (global or local), client and part (test or validation)."""
        return self.outcome.history()

    @cached_property
    def metrics_by_round(self) -> pd.DataFrame:
        """`metrics` for every row of `history`. Only the final model on the test rows has those of probabilities."""
        return self.outcome.metrics_by_round(self.federation.table)

    @cached_property
    def privacy(self) -> pd.DataFrame:
        """The privacy that each client has spent.

        The columns are epsilon, delta, noise_multiplier, sample_rate, steps, count_noise and guarantee; and the noise
        ("local" or "shared"), how many clients must be honest, and whom ε holds against.
        """
        return self.outcome.privacy()

    @cached_property
    def clients(self) -> pd.DataFrame:
        """Each client's part in the run.

        The columns are its training rows, the rounds that it took part in, influence (its share of the aggregate),
        faulty, and bytes_sent, which counts its updates and whatever else the fusion rule asked for.
        """
        return self.outcome.client_roles()

    @property
    def no_effect(self) -> bool:
        """Whether the fusion rule, though not FedAvg, took FedAvg's step in every round."""
        return self.outcome.no_effect

    @property
    def worst_group(self) -> str | None:
        """The group with the lowest test accuracy, or the highest RMSE; None for a table without groups."""
        main = main_measure(self.federation.table)
        by_group = scores.select(self.metrics, "group", main.name).set_index("name")["value"].dropna()
        return str(main.merit(by_group).idxmin()) if len(by_group) else None

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The test rows, indexed like `table.frame`: target, group and predicted."""
        federation = self.federation
        rows = federation.assignment.loc[federation.part == TEST, ["target", "group"]]
        if self.outcome.diverged:
            return rows.assign(predicted=None)
        test = federation.rows(TEST)
        logits = logits_of(self._engine, self.outcome.weights, test, federation.table)
        predicted = predicted_classes(logits, test, self.outcome.offsets, federation.table)
        return rows.assign(predicted=federation.table.target_values(predicted))

    @cached_property
    def tested(self) -> Predictions:
        """The same rows as an `fb.Predictions`, to give to a measure of your own."""
        return answers_of(self._engine, self.outcome, self.federation, TEST).predictions(self.federation.table)

    @cached_property
    def predictor(self) -> Predictor:
        """The final model with its encoder and thresholds, to predict on new rows and to save."""
        return make_predictor(self.federation, self.recipe, self.outcome, self.seed is not None)

    def personalised(self, client: Client) -> Predictor:
        """Refit `predictor` on this client's training and validation rows. It has no DP, and must stay there."""
        federation = self.federation
        if client not in federation.clients:
            raise unknown("client", client, map(str, federation.clients))
        table = federation.table
        rows = table.frame[federation.owner == federation.clients.index(client)]
        return self.predictor.personalised(rows, person=table.person, recode={})  # the rows are recoded already

    @cached_property
    def model(self) -> "torch.nn.Module":
        """The final global model, on the CPU. It takes `federation.encoder.transform(frame)` and returns logits.

        For a continuous target it returns one column, of predictions in the target's units.
        """
        from torch import nn

        from fbhelpers.training.modules import Inputs, Outputs, build_module, set_weights

        module = build_module(self._built or self.recipe, self.federation.table, self.seed or 0)
        set_weights(module, self.outcome.weights)
        basis = basis_for(self.recipe, self.federation)
        if self.recipe.centre or self.recipe.cuts:
            module = nn.Sequential(Inputs(basis, self.federation.table.n_features), module)
        if basis.target:
            module = nn.Sequential(module, Outputs(basis.target))
        return module.eval()


def federation_settings(
    federation: Federation, recipe: Recipe, epsilon: float | None, delta: float, seed: int | None
) -> dict[str, Any]:
    """Return what provenance records of a run on this federation."""
    settings = scenario_settings(federation.scenario, federation.table)
    settings["clients"] = len(federation.clients)
    settings["seed of the federation"] = federation.seed
    settings["resample"] = federation.resampling and federation.resampling.method
    return settings | {"recipe": recipe, "epsilon": epsilon, "delta": delta, "seed": seed}


def _warnings_about(federation: Federation, recipe: Recipe, outcome: Outcome) -> list[str]:
    notes = []
    if outcome.guarantee == "void" and not federation.resampling:
        notes.append(why_void(recipe))
    if outcome.guarantee == "person" and federation.scenario.kind == "natural":
        notes.append(shared_people_warning(federation.table))
    notes.append(caution_of(recipe.fusion, int(np.count_nonzero(federation.sizes))))
    if outcome.no_effect:
        notes.append(no_effect_warning(recipe.fusion))
    if outcome.diverged:
        notes.append(f"Training diverged in round {outcome.diverged}. Lower learning_rate.")
    return [note for note in notes if note]


def train(
    federation: Federation,
    recipe: str | Recipe = "thesis",
    *,
    epsilon: float | None = None,
    delta: float = 1e-5,
    seed: int | None = 0,
    **overrides: Any,
) -> Run:
    """Train one model across the federation.

    Args:
        federation: From `fb.federate`.
        recipe: "thesis", "tuned" or a `Recipe`. "auto" is "tuned" for a table with its own clients, else "thesis".
        epsilon: What may be spent on each record over the whole run: on each person if the table has `person`, and on
            each client with `unit="client"`. None trains without privacy.
        delta: The δ of (ε, δ)-DP.
        seed: Decides the starting weights, the batches and the noise. Whoever knows it can remove the noise, so use
            None, which draws from the operating system, for a model that others will see.
        **overrides: Any field of `Recipe`, such as `rounds`, `batch_size` or `noise`. `batch_size="auto"` is the
            recipe's own, but under "thesis" at most a tenth of a client's rows, so that small tables get enough steps.
    """
    check_federation(federation)
    situation = TrainingContext.of(federation, epsilon, delta)
    epsilon = situation.epsilon
    recipe = resolve_recipe(recipe, overrides, situation)
    record("train", federation.table, [federation_settings(federation, recipe, epsilon, situation.delta, seed)])
    actual_seed = resolve_seed(seed)
    built = with_built_model(recipe, federation.table, actual_seed)
    with leaving_state(recipe.fusion):
        outcome = Training(federation, built, epsilon, situation.delta, actual_seed).run()
    for note in _warnings_about(federation, recipe, outcome):
        warnings.warn(note, stacklevel=2)
    return Run(federation, recipe, epsilon, seed, outcome, built)
