"""A scenario of the user's own: a function from (rows, clients, rng) and any options to each row's client."""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.errors import InputError, brief
from fbhelpers.usercode.hashing import version_of
from fbhelpers.usercode.naming import Named, call_user_code, label
from fbhelpers.usercode.state import on_copies


@dataclass(frozen=True, eq=False)
class OwnDeal:
    name: Named
    function: Callable[..., Any]

    @property
    def _who(self) -> str:
        return f"The scenario {label(self.name)!r}"

    @cached_property
    def options(self) -> list[str]:
        try:
            signature = inspect.signature(self.function)
            signature.bind_partial("rows", "clients", "rng")
        except (TypeError, ValueError):
            raise InputError(f"{self._who} must be a function of (rows, clients, rng), and any options.") from None
        return list(signature.parameters)[3:]

    @property
    def given(self) -> Mapping[str, Any]:
        return getattr(self.function, "keywords", {})

    @cached_property
    def version(self) -> str | None:
        return version_of(self.function)

    def with_options(self, options: Mapping[str, Any]) -> "OwnDeal":
        return OwnDeal(self.name, partial(self.function, **{**options, **self.given})) if options else self

    def _once(self, rows: pd.DataFrame, clients: int, rng: np.random.Generator) -> np.ndarray:
        with on_copies(self.function):
            dealt = call_user_code(self._who, self.function, rows.copy(deep=False), clients, deepcopy(rng))
        owner = np.asarray(
            dealt.reindex(rows.index) if isinstance(dealt, pd.Series) and rows.index.is_unique else dealt
        )
        if owner.shape != (len(rows),):
            raise InputError(
                f"{self._who} must return a client for each of the {len(rows):,} rows, but returned "
                f"{type(dealt).__name__} of shape {owner.shape}."
            )
        if not (
            known := pd.Series(owner).isin(range(clients)).to_numpy() | (owner.dtype == bool and clients > 1)
        ).all():
            raise InputError(
                f"{self._who} must return client numbers from 0 to {clients - 1}, but returned "
                f"{brief(owner[~known].tolist()[0])}."
            )
        return owner.astype(np.int64)

    def deal(self, rows: pd.DataFrame, clients: int, rng: np.random.Generator) -> np.ndarray:
        """A federation is dealt again wherever it is needed, so it must come out the same."""
        owner = self._once(rows, clients, rng)
        if not np.array_equal(owner, self._once(rows, clients, rng)):
            raise InputError(
                f"{self._who} deals differently at the same seed. Draw only from the rng that it is given."
            )
        return owner
