"""The names that results are stored under."""

import hashlib
import json
import warnings
from typing import Any, NamedTuple

from fbhelpers.errors import listing
from fbhelpers.training.fusion.catalogue import is_built_in, resolve_fusion
from fbhelpers.training.outcome import ALGORITHM_VERSION
from fbhelpers.training.recipe import Recipe
from fbhelpers.usercode.hashing import Walk, version_of
from fbhelpers.usercode.naming import label

# Version 0.1 left settings with these values out of its keys. They are written out, so that a change to `Recipe`'s
# defaults cannot make an old entry stand for another recipe. Add a new setting with the value that changes nothing.
_LEFT_OUT_OF_RELEASED_KEYS = {
    **{"rounds": 500, "epochs": 1, "batch_size": 256, "learning_rate": 0.05, "momentum": 0.0, "average": 0.0},
    **{"centre": False, "model": "dense", "hidden": (32, 32), "unit": "record", "clip": 1.0, "clipping": "flat"},
    **{"update_clip": 0.1, "class_weights": False, "group_weights": False, "thresholds": False, "weighting": "size"},
    **{"participation": 1.0, "faulty": 0, "fault": "reverse", "fault_scale": 10.0, "device": "cpu"},
    **{"evaluate_every": 25, "batches": None, "cuts": 0, "calibrate": False, "noise": "local", "honest": None},
    **{"add_noise": True, "undersample": False},
}


class Key(NamedTuple):
    """A result is written under `current`, and also looked for under the name that version 0.1 gave it."""

    current: str
    released: str


def warn_unstored(own: Any) -> None:
    warnings.warn(
        f"The runs of {label(own)!r} are not stored: it refers to {listing(sorted(Walk(own).unseen))}, which the hash "
        "of its code cannot follow. Pass what it needs as plain values, or give the function or class an attribute "
        "version, which stands for its code but not for its settings.",
        stacklevel=1,
    )


def training_key(subject: Any, recipe: Recipe, epsilon: float | None, delta: float) -> Key | None:
    """A hash of all that decides a result. None if the user's own model or rule has no version and cannot be hashed."""
    own = {"model": callable(recipe.model), "fusion": not is_built_in(recipe.fusion)}
    versions = {name: version_of(getattr(recipe, name)) for name, is_own in own.items() if is_own}
    if unknown := [name for name, version in versions.items() if version is None]:
        warn_unstored(getattr(recipe, unknown[0]))
        return None

    def digest(settings: dict[str, Any]) -> str:
        text = json.dumps([ALGORITHM_VERSION, subject, settings, epsilon and [epsilon, delta]], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    engine = "fused" if recipe.fused else "opacus"
    whole = vars(recipe) | {"engine": engine, "fusion": own["fusion"] or repr(resolve_fusion(recipe.fusion))} | versions
    return Key(digest(whole), digest(dict(whole.items() - _LEFT_OUT_OF_RELEASED_KEYS.items())))
