"""The keys that results are stored under."""

import hashlib
import json
import warnings
from typing import Any, NamedTuple

from fbhelpers.errors import listing
from fbhelpers.training.fusion.catalogue import is_built_in, resolve_fusion
from fbhelpers.training.outcome import ALGORITHM_VERSION
from fbhelpers.training.recipe import Recipe
from fbhelpers.usercode.hashing import CodeHash, version_of
from fbhelpers.usercode.naming import label

# A short key leaves out the settings that have these values. They are listed here, and not read from `Recipe`, so that
# a changed default cannot make a stored entry stand for another recipe.
_LEFT_OUT_OF_SHORT_KEYS = {
    **{"rounds": 500, "epochs": 1, "batch_size": 256, "learning_rate": 0.05, "momentum": 0.0, "average": 0.0},
    **{"centre": False, "model": "dense", "hidden": (32, 32), "unit": "record", "clip": 1.0, "clipping": "flat"},
    **{"update_clip": 0.1, "class_weights": False, "group_weights": False, "thresholds": False, "weighting": "size"},
    **{"participation": 1.0, "faulty": 0, "fault": "reverse", "fault_scale": 10.0, "device": "cpu"},
    **{"evaluate_every": 25, "batches": None, "cuts": 0, "calibrate": False, "noise": "local", "honest": None},
    **{"add_noise": True, "undersample": False},
}
# Add a new setting here with its neutral value, so that entries from before it keep both their keys.
_LEFT_OUT_OF_ALL_KEYS = {"loss": "cross-entropy", "optimizer": "sgd"}


class Key(NamedTuple):
    """The two names that a result can have in a store. It is written under `full`, and looked up under both."""

    full: str
    short: str


def warn_unstored(code: Any) -> None:
    unseen = listing(sorted(CodeHash(code).unseen))
    warnings.warn(
        f"The runs of {label(code)!r} are not stored: it refers to {unseen}, which the "
        "hash of its code cannot follow. Pass what it needs as plain values, or give the function or class an "
        "attribute version, which stands for its code but not for its settings.",
        stacklevel=1,
    )


def training_key(subject: Any, recipe: Recipe, epsilon: float | None, delta: float) -> Key | None:
    """Hash everything that determines a result. `subject` is JSON that identifies the data and the kind of result.

    Return None if any of the user's code declares no version and cannot be hashed.
    """
    user_code = recipe.torch_code
    if not is_built_in(recipe.fusion):
        user_code["fusion"] = recipe.fusion

    settings = vars(recipe) | {"engine": "fused" if recipe.fused else "opacus"}
    for name, code in user_code.items():
        settings[name] = version_of(code)
        if settings[name] is None:
            warn_unstored(code)
            return None
    settings = dict(settings.items() - _LEFT_OUT_OF_ALL_KEYS.items())
    if "fusion" not in user_code:
        settings["fusion"] = repr(resolve_fusion(recipe.fusion))

    def digest(settings: dict[str, Any]) -> str:
        text = json.dumps([ALGORITHM_VERSION, subject, settings, epsilon and [epsilon, delta]], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    short_settings = dict(settings.items() - _LEFT_OUT_OF_SHORT_KEYS.items())
    return Key(digest(settings), digest(short_settings))
