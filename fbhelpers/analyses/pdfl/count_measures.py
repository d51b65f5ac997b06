"""The predictors' inputs that follow from all clients' class counts."""

import numpy as np
from scipy.special import entr

from fbhelpers.analyses.pdfl.imbalance import count_measures
from fbhelpers.metrics.intervals import ratio


def _shares(counts: np.ndarray) -> np.ndarray:
    return ratio(counts, counts.sum(axis=-1, keepdims=True), 0.0)


def from_counts(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the measures for two or more clients that all have rows. docs/analyses.md defines them."""
    counts = counts[:, counts.any(axis=0)].astype(float)
    pooled = counts.sum(axis=0)
    sizes = counts.sum(axis=1)
    mix = _shares(counts)
    overall = _shares(pooled)
    poster = count_measures(counts, pooled)
    by_client = {
        "LI": np.log((counts.max(axis=1) + 1) / (counts.min(axis=1) + 1)),  # finite when a class is absent
        "LDI": poster["LDI"],
        "QI": poster["QI"],
        "rows": np.log(sizes),
        "relative_size": np.log(sizes / sizes.mean()),
        "top_share": mix.max(axis=1),
        "minority_rows": np.log1p(sizes - counts.max(axis=1)),
        "entropy": entr(mix).sum(axis=1),
        "distance": abs(mix - overall).sum(axis=1) / 2,
        "rarity": np.log(mix @ (1 / overall) / len(overall)),
        "prior_advantage": mix.max(axis=1) - mix[:, overall.argmax()],
        "largest_class_share": (counts / pooled).max(axis=1),
    }
    federation = {
        "clients": len(counts),
        "classes": len(overall),
        "pooled_top_share": overall.max(),
        "pooled_distance": by_client["distance"] @ poster["QI"],
    }
    # FedAvg weights a client by its rows, and a larger client also takes more steps. So the model sees a mix of
    # classes in which clients count by a power of their size above 1, and that mix need not be the pooled one.
    for name, power in (("mild", 1.4), ("strong", 2.0)):
        pull = mix * sizes[:, None] ** power
        seen = _shares(pull.sum(axis=0))
        unseen = _shares(np.maximum(pull.sum(axis=0) - pull, 0))
        for goal_name, goal in (("pooled", overall), ("even", _shares(overall**0.6))):
            miss, miss_without = (-(np.log(shares + 1e-3) @ goal) for shares in (seen, unseen))
            by_client[f"{name}_correction_to_{goal_name}"] = np.arcsinh(1e3 * (miss_without - miss))
            by_client[f"{name}_direction_to_{goal_name}"] = (mix - seen) @ (goal / (seen + 1e-3))
        by_client[f"{name}_misfit"] = -(mix @ np.log(seen + 1e-3)) - by_client["entropy"]
        federation[f"{name}_pooled_misfit"] = -(overall @ np.log(seen + 1e-3)) - entr(overall).sum()
    return by_client | {name: np.full(len(counts), value, float) for name, value in federation.items()}
