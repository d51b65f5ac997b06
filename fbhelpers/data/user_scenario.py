"""A scenario that the user wrote: a function from (rows, clients, rng) and any options to each row's client."""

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
class UserScenario:
    name: Named
    function: Callable[..., Any]

    @property
    def _who(self) -> str:
        return f"The scenario {label(self.name)!r}"

    @cached_property
    def options(self) -> list[str]:
        """The names of the function's parameters after the first three."""
        try:
            signature = inspect.signature(self.function)
            signature.bind_partial("rows", "clients", "rng")
        except (TypeError, ValueError):
            raise InputError(f"{self._who} must be a function of (rows, clients, rng), and any options.") from None
        return list(signature.parameters)[3:]

    @property
    def given(self) -> Mapping[str, Any]:
        """The options that have been bound to the function."""
        return getattr(self.function, "keywords", {})

    @cached_property
    def version(self) -> str | None:
        return version_of(self.function)

    def with_options(self, options: Mapping[str, Any]) -> "UserScenario":
        """Bind these options. Those that are bound already keep their values."""
        if not options:
            return self
        return UserScenario(self.name, partial(self.function, **{**options, **self.given}))

    def _partition(self, rows: pd.DataFrame, clients: int, rng: np.random.Generator) -> np.ndarray:
        with on_copies(self.function):
            returned = call_user_code(self._who, self.function, rows.copy(deep=False), clients, deepcopy(rng))
        if isinstance(returned, pd.Series) and rows.index.is_unique:
            returned = returned.reindex(rows.index)
        owner = np.asarray(returned)
        if owner.shape != (len(rows),):
            raise InputError(
                f"{self._who} must return a client for each of the {len(rows):,} rows, but returned "
                f"{type(returned).__name__} of shape {owner.shape}."
            )
        is_mask = owner.dtype == bool and clients > 1  # False and True stand for clients 0 and 1
        is_valid = pd.Series(owner).isin(range(clients)).to_numpy() | is_mask
        if not is_valid.all():
            raise InputError(
                f"{self._who} must return client numbers from 0 to {clients - 1}, but returned "
                f"{brief(owner[~is_valid].tolist()[0])}."
            )
        return owner.astype(np.int64)

    def deal(self, rows: pd.DataFrame, clients: int, rng: np.random.Generator) -> np.ndarray:
        """Return each row's client. Federations are rebuilt when needed, so the function must be deterministic."""
        owner = self._partition(rows, clients, rng)
        if not np.array_equal(owner, self._partition(rows, clients, rng)):
            raise InputError(
                f"{self._who} deals differently at the same seed. Draw only from the rng that it is given."
            )
        return owner
