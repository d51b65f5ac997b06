"""`Predictor`: a trained dense network with its encoder, which predicts on new rows and is saved as plain JSON."""

import json
import os
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from fbhelpers.data.codes import Coded, codes_of
from fbhelpers.data.encoding import ColumnEncoder, Encoder, OneHot, Scaler, with_known_levels
from fbhelpers.data.matching import as_known
from fbhelpers.data.new_rows import NewRows, read_new_rows
from fbhelpers.data.people import number_people
from fbhelpers.data.schema import Schema
from fbhelpers.data.table import label_text
from fbhelpers.errors import DataWarning, InputError, counted, listing
from fbhelpers.folders import write_whole
from fbhelpers.streams import resolve_seed
from fbhelpers.training.basis import Basis, Ramp, TargetScale
from fbhelpers.training.dense import Layers, last_inputs
from fbhelpers.training.ridge import Linear, personalised
from fbhelpers.training.saved_model import SavedModel
from fbhelpers.training.terms import terms_of
from fbhelpers.training.thresholds import decide, row_offsets

FORMAT = "fbhelpers model"
FORMAT_VERSION = 3
WHOLE_FILE = "the whole file"
OUTSIDE_A_RUN = (  # what the ε of a training run never covers
    "the encoder's exact means, scales, cut points and category names",
    "the split, which changes for many rows when one is added",
    "the clients' exact sizes",
)
_LARGEST_FILE = 2_000_000_000
GroupKey = tuple[str | None, ...]  # a group's value in each of the group columns
Offsets = dict[GroupKey, float | list[float]]


def label_texts(values: Any) -> tuple[str | None, ...]:
    return tuple(None if pd.isna(value) else label_text(value) for value in values)


def in_units_of(target: TargetScale, weights: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a last layer that predicts a continuous target itself, from one that predicts it standardised."""
    return target.scale * weights.astype(float), target.restored(bias)


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A model with all that it needs to predict on new rows: from `fb.release`, `run.predictor`, or `load`.

    Attributes:
        target: The column that it predicts.
        classes: That column's values. A continuous target has none.
        privacy: `epsilon`, `delta` and `guarantee`; `seeded`, whether the noise came from a known seed; what ε
            `covers`, whom it holds `against`, and what lies `outside` it. A release lists what it took as `public`,
            with any `shrinkage` to the base rate. A `personalised` model counts the rows that it was refitted on.
        schema: The `fb.Schema` by which it reads new rows.
    """

    target: str
    classes: tuple[Any, ...]
    privacy: dict[str, Any]
    schema: Schema
    _encoder: Encoder
    _layers: Layers
    _positive: int
    _group: tuple[str, ...]
    _offsets: Offsets
    _ramps: tuple[Ramp, ...] = ()
    _groups_by_code: bool = False

    def __repr__(self) -> str:
        return f"<Predictor of {self.target} from {counted(len(self._columns), 'column')}>"

    @property
    def inputs(self) -> list[str]:
        """The columns that its probabilities depend on."""
        return [part.column.name for part in self._encoder.parts]

    @property
    def positive(self) -> Any:
        """The class that counts as positive."""
        self._require_classes("positive class")
        return self.classes[self._positive]

    def _require_classes(self, what: str) -> None:
        if not self.classes:
            raise InputError(f"This model predicts the number {self.target!r}, so it has no {what}. Use predict.")

    @property
    def _columns(self) -> list[str]:
        return list(dict.fromkeys([*self.inputs, *self._group]))

    @property
    def _saw_all_rows(self) -> bool:
        """Whether the encoder was fitted to the exact rows. That of a release knows only noised counts."""
        return not str(self.privacy.get("covers")).startswith(WHOLE_FILE)

    @property
    def _outside_epsilon(self) -> list[str]:
        """What the model holds that its run's ε does not cover. Empty for a release, and for a run without DP."""
        if not self._saw_all_rows:
            return []
        if self.privacy.get("epsilon") is None:
            return list(self.privacy.get("outside", []))
        return list(self.privacy.get("outside") or OUTSIDE_A_RUN)  # older files do not list it

    def _column_warning(self, part: ColumnEncoder, values: pd.Series) -> str:
        """Return a warning if this column's values are unlike those in training, and else an empty text."""
        rows = 0
        if isinstance(part, Coded) and part.codes:
            rows = (~np.isin(codes_of(values), part.codes)).sum()
            rows *= rows > len(values) / 2  # a release knows only the common levels
            problem = "has a value that the model does not know. Check the labels"
        elif isinstance(part, OneHot) and not part.pooled:
            rows = (values.notna() & ~values.isin(part.levels)).sum()
            problem = "has a value that training never saw" if self._saw_all_rows else "has a level that sets no input"
        elif isinstance(part, Scaler) and self._saw_all_rows and part.column.width == 1:
            rows = values.isna().sum()
            problem = "is missing, as it never was in training"
        return f"In {counted(int(rows), 'row')}, {values.name!r} {problem}." if rows else ""

    def _read(self, rows: Any, options: dict[str, Any], *more: str) -> tuple[NewRows, np.ndarray]:
        """Read the rows, with these further columns. Return them, and the inputs of the last layer."""
        new = read_new_rows(rows, self.schema, [*self._columns, *more], options)
        frame = with_known_levels(new.frame, self._encoder)
        parts = [part for part in self._encoder.parts if part.column.name not in new.unfit]
        column_notes = (self._column_warning(part, frame[part.column.name]) for part in parts)
        for note in [*new.warnings, *filter(None, column_notes)]:
            warnings.warn(note, DataWarning, stacklevel=3)
        features = Basis(self._ramps)(self._encoder.transform(frame))
        return new._replace(frame=frame), last_inputs(self._layers, features)

    @property
    def _last_layer(self) -> Linear:
        return Linear(*self._layers[-1])

    def _group_keys(self, frame: pd.DataFrame) -> list[GroupKey]:
        """Return each row's group, spelt as in the keys of `_offsets`."""
        columns = [frame[name] for name in self._group]
        if self._groups_by_code:
            return [(str(code),) for code in codes_of(*columns)]
        known_labels = zip(*self._offsets, strict=True)
        labels = [label_texts(as_known(column, known)) for column, known in zip(columns, known_labels, strict=True)]
        return list(zip(*labels, strict=True))

    def _row_offsets(self, frame: pd.DataFrame, seed: int | None) -> np.ndarray:
        if not self._offsets:
            return np.zeros(len(frame))
        positions = {group: position for position, group in enumerate(self._offsets)}
        groups = np.array([positions.get(group, -1) for group in self._group_keys(frame)], int)
        known = np.array(list(self._offsets.values()))
        offsets = np.concatenate([known, np.zeros_like(known[:1])])  # the last serves every other group
        return row_offsets(offsets, groups, resolve_seed(seed))

    def _predicted(self, frame: pd.DataFrame, inputs: np.ndarray, seed: int | None) -> pd.Series:
        if not self.classes:
            return pd.Series(self._last_layer(inputs)[:, 0], frame.index, name=self.target)
        predicted = decide(self._last_layer(inputs), self._row_offsets(frame, seed), self._positive)
        return pd.Series(self.classes, name=self.target).take(predicted).set_axis(frame.index)

    def _probabilities(self, frame: pd.DataFrame, inputs: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(softmax(self._last_layer(inputs), axis=1), frame.index, list(self.classes))

    def predict(
        self, rows: pd.DataFrame | str | os.PathLike[str], *, seed: int | None = None, **options: Any
    ) -> pd.Series:
        """Predict each row's class, with its group's threshold if the run had `thresholds`; or its value.

        Args:
            rows: A DataFrame or a file with the columns that the model was trained on. Others are ignored.
            seed: Thresholds for parity or equalised odds are randomised. A seed makes their draws repeatable.
            **options: For rows that are written in another way than the model's `schema` says: `rename`, `columns`,
                `missing`, `units`, `dayfirst`, `decimal`, `separator`, `encoding`, `sheet` and `hidden_rows`, as for
                `fb.load`. `recode` takes the place of all the schema's rules.
        """
        new, inputs = self._read(rows, options)
        return self._predicted(new.frame, inputs, seed)

    def probabilities(self, rows: pd.DataFrame | str | os.PathLike[str], **options: Any) -> pd.DataFrame:
        """Return the probabilities, with a column per class, before any thresholds.

        They are calibrated in a release, and with `calibrate`.
        """
        self._require_classes("probabilities")
        new, inputs = self._read(rows, options)
        return self._probabilities(new.frame, inputs)

    def _logits_row_by_row(self, frame: pd.DataFrame) -> np.ndarray:
        """No row affects another's last digit here, as it can in a BLAS product."""
        values = Basis(self._ramps)(self._encoder.transform(with_known_levels(frame, self._encoder))).astype(float)
        for number, (weights, bias) in enumerate(self._layers):
            values = np.einsum("ri,oi->ro", values.clip(0) if number else values, weights.astype(float)) + bias
        return values

    def risks(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the probability of the positive class for rows that have been read already, as in `table.frame`.

        No row affects another's result, so this may be used under DP.
        """
        self._require_classes("risks")
        return softmax(self._logits_row_by_row(frame), axis=1)[:, self._positive]

    def decisions(self, frame: pd.DataFrame) -> np.ndarray:
        """As `risks`, but return the position of each row's predicted class among `classes`."""
        return decide(self._logits_row_by_row(frame), self._row_offsets(frame, None), self._positive)

    def predictions(self, rows: pd.DataFrame | str | os.PathLike[str], **options: Any) -> pd.DataFrame:
        """Return what `fbhelpers predict` writes: each row's line or position, class and probabilities."""
        new, inputs = self._read(rows, options)
        found = pd.DataFrame({new.sheet.unit: new.sheet.lines}, new.frame.index)
        found["predicted"] = self._predicted(new.frame, inputs, None).array
        if not self.classes:
            return found
        chances = self._probabilities(new.frame, inputs)
        for name, label in zip(chances, label_texts(self.classes), strict=True):
            found[f"probability of {label}"] = chances[name].array
        return found

    def terms(self) -> pd.DataFrame:
        """List a regression's terms in the columns' own units, so that a spreadsheet can apply it.

        A row's log odds are the sum over all terms of `coefficient` times the term's value, which `applies` describes.
        With more than two classes, each has a column of coefficients, and the probabilities are their softmax. For
        a continuous target the sum is the prediction itself.
        """
        if len(self._layers) > 1:
            raise InputError("This model has hidden layers, so it has no table of terms. Train it with hidden=[].")
        return terms_of(
            self._encoder, self._ramps, self._last_layer, self.schema, label_texts(self.classes), self._positive
        )

    def personalised(
        self, rows: pd.DataFrame | str | os.PathLike[str], person: str | None = None, **options: Any
    ) -> "Predictor":
        """Refit the last layer on one party's rows, as far as leave-one-out validation shows that to help.

        The result has no DP for those rows, and no thresholds. It costs no ε as long as it stays with that party.

        Args:
            rows, **options: As for `predict`, with the target column too. Rows without a target are left out.
            person: The column that says whose each row is, if some have several.
        """
        new, inputs = self._read(rows, options, self.target, *filter(None, [person]))
        frame = new.frame
        known = label_texts(self.classes)
        labels = as_known(frame[self.target], known) if known else frame[self.target]
        if known and self.target in new.unfit:
            others = sorted(set(new.unfit[self.target]))
            raise InputError(f"{self.target!r} has {listing(others)}, but the model knows {listing(known)}.")
        labelled = labels.notna().to_numpy()
        if not labelled.any():
            raise InputError(f"No row has a value of {self.target!r}, so there is nothing to personalise on.")
        people = number_people(frame[person]) if person else np.arange(len(frame))
        targets = pd.Index(known).get_indexer(labels) if known else labels.to_numpy(float)
        last = personalised(self._last_layer, inputs[labelled], targets[labelled], people[labelled])
        precision = self._last_layer.bias.dtype
        layers = (*self._layers[:-1], (last.weights.astype(precision), last.bias.astype(precision)))
        privacy = {"guarantee": "none", "epsilon": None, "delta": None, "seeded": self.privacy.get("seeded", False)}
        privacy["personalised"] = int(labelled.sum())
        if self._outside_epsilon:  # the encoder still describes the other parties' rows
            privacy["outside"] = self._outside_epsilon
        return replace(self, privacy=privacy, _layers=layers, _group=(), _offsets={}, _groups_by_code=False)

    def to_json(self, *, outside_epsilon: bool = False) -> str:
        """Return the text that `save` writes. It refuses the same models, and takes the same `outside_epsilon`."""
        if self._outside_epsilon and outside_epsilon is not True:
            raise InputError(
                "This model can give rows away, because the ε of its run does not cover "
                f"{'; '.join(self._outside_epsilon)}. For a model that others will see, use fb.release. To keep this "
                "one where the data itself may be kept, pass outside_epsilon=True."
            )
        fields = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "target": self.target,
            "classes": self.classes,
            "privacy": self.privacy,
            "schema": self.schema.as_written(),
            "inputs": [asdict(part) for part in self._encoder.parts],
            "layers": [{"weights": weights.tolist(), "bias": bias.tolist()} for weights, bias in self._layers],
            "positive": self._positive,
            "group": self._group,
            "offsets": list(self._offsets.items()),
        }
        optional = {"ramps": self._ramps, "groups_by_code": self._groups_by_code}
        fields |= {name: value for name, value in optional.items() if value}
        return SavedModel.of(fields).model_dump_json(exclude_unset=True, by_alias=True)

    def save(self, path: str | os.PathLike[str], *, outside_epsilon: bool = False) -> None:
        """Write one JSON file, with the weights and the encoder.

        Unless ε covers the whole file, as it does for `fb.release`, only the file's owner can read it.

        Args:
            path: The file to write.
            outside_epsilon: Save a model from a run with ε, although the file holds exact means and category names
                that ε does not cover. Without this, such a model is refused, and so is one personalised from it.

        Warns:
            UserWarning: for a personalised model, which must stay with the rows that it was refitted on.
        """
        write_whole(Path(path), self.to_json(outside_epsilon=outside_epsilon), private=self._saw_all_rows)
        rows = self.privacy.get("personalised")
        if rows:
            warnings.warn(
                f"This model was refitted on {counted(rows, 'row')} without DP. Keep it with them.", stacklevel=2
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Predictor":
        """Read a file that `save` wrote. No code in it is run."""
        try:
            if Path(path).stat().st_size > _LARGEST_FILE:
                raise ValueError(f"it has over {_LARGEST_FILE:,} bytes")
            saved = json.loads(Path(path).read_bytes())
            if saved["format"] != FORMAT:
                raise ValueError("it is another kind of file")
            if saved["version"] <= FORMAT_VERSION:
                return cls.from_saved(saved)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except RecursionError:
            raise InputError(f"{path} is not a model saved by fbhelpers: it is nested too deeply.") from None
        except (ValueError, KeyError, TypeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
            raise InputError(f"{path} is not a whole model saved by fbhelpers: {cause}. Save it again.") from None
        raise InputError(
            f"{path} has model format {saved['version']}, and this version of fbhelpers reads formats up to "
            f"{FORMAT_VERSION}. Upgrade fbhelpers."
        )

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> "Predictor":
        """Build the model from the parsed text of `to_json`."""
        model = SavedModel.of(saved)
        layers = [(np.array(layer.weights, np.float32), np.array(layer.bias, np.float32)) for layer in model.layers]
        if not model.classes:  # 32 bits would round a target whose spread is small beside its size
            layers[-1] = np.array(model.layers[-1].weights), np.array(model.layers[-1].bias)
        return cls(
            target=model.target,
            classes=model.classes,
            privacy=model.privacy,
            schema=Schema.of(model.reading),
            _encoder=Encoder(tuple(part.built() for part in model.inputs)),
            _layers=tuple(layers),
            _positive=model.positive,
            _group=model.group,
            _offsets=dict(model.offsets),
            _ramps=model.ramps,
            _groups_by_code=model.groups_by_code,
        )
