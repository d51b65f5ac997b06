"""Shapley values of any game: exact, or from sampled orders of arrival."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fbhelpers.data.limits import LIMITS, check_limit
from fbhelpers.errors import InputError, whole
from fbhelpers.streams import stream

Coalition = frozenset[int]
EXACT_UP_TO = 8  # 256 coalitions; sampling would need about as many
MOST_EXACT = 14
DEFAULT_ORDERS = 40


@dataclass(frozen=True)
class Shapley:
    """A plan for computing the Shapley values of players 0, 1, …. `orders` is None for exact values.

    `coalitions` is known before any utility is, so that the coalitions can be evaluated in parallel.
    """

    players: int
    orders: np.ndarray | None

    @classmethod
    def exact(cls, players: int) -> "Shapley":
        if players > MOST_EXACT:
            raise InputError(
                f"Exact Shapley values of {players} clients take 2^{players} trainings; the limit is {MOST_EXACT} "
                "clients. Sample them instead, with shapley=True or a number of orders."
            )
        return cls(players, None)

    @classmethod
    def sampled(cls, players: int, orders: int, seed: int) -> "Shapley":
        """Each random order comes with its reverse, which cancels much of the noise of arriving early or late."""
        pairs = math.ceil(whole("shapley, as a number of orders,", orders, 4, LIMITS["orders"]) / 2)
        check_limit("orders × clients²", orders * players**2, "The sample for Shapley values")
        forward = stream(seed, "shapley").permuted(np.tile(np.arange(players), (pairs, 1)), axis=1)
        return cls(players, np.concatenate([forward, forward[:, ::-1]]))

    @property
    def coalitions(self) -> list[Coalition]:
        sizes = range(self.players + 1)
        if self.orders is None:
            return [frozenset(members) for size in sizes for members in combinations(range(self.players), size)]
        sampled = (frozenset(order[:size]) for order in self.orders.tolist() for size in sizes)
        return list(dict.fromkeys([*sampled, *(frozenset({player}) for player in range(self.players))]))

    def values(self, utility: Callable[[Coalition], float]) -> tuple[np.ndarray, np.ndarray]:
        """Return the values, which add up to utility(everyone) − utility(no one), and their standard errors."""
        worth = {coalition: utility(coalition) for coalition in self.coalitions}
        n = self.players
        if self.orders is None:
            values = np.zeros(n)
            for coalition, value in worth.items():
                for player in coalition:
                    values[player] += (value - worth[coalition - {player}]) / (n * math.comb(n - 1, len(coalition) - 1))
            return values, np.zeros(n)
        # Whoever comes first takes the model from nothing to most of its score. Left to chance, that one step would be
        # nearly all the error, and hidden from the standard error of a player who never came first. So it is worked out
        # exactly, and the sample is of the game in which no player and any single player are worth the same.
        alone = np.array([worth[frozenset({player})] for player in range(n)])
        first_step = (alone.mean() - worth[frozenset()]) / n + (alone - alone.mean()) / max(n - 1, 1)
        worth |= {coalition: alone.mean() for coalition in worth if len(coalition) < 2}
        orders = self.orders.tolist()
        worth_by_place = []
        for order in orders:
            worth_by_place.append([worth[frozenset(order[:size])] for size in range(n + 1)])
        steps = np.diff(worth_by_place).reshape(2, -1, n)
        # Early places gain more whoever holds them. What is usual for a place, judged by the other orders so that no
        # bias enters, is shared equally.
        usual = (steps.sum(axis=(0, 1)) - steps.sum(axis=0)) / (len(orders) - 2)
        steps = (steps - usual + usual.mean(axis=1, keepdims=True)).reshape(-1, n)
        gains = np.take_along_axis(steps, self.orders.argsort(axis=1), axis=1)
        pairs = gains.reshape(2, -1, n).mean(axis=0)  # an order and its reverse are one draw
        return first_step + pairs.mean(axis=0), pairs.std(axis=0, ddof=1) / math.sqrt(len(pairs))
