"""How much of a model to keep, given the evidence that it beats the base rate."""

import math

import numpy as np

_NO_EVIDENCE = 0.5  # the z-score up to which a model shrinks to the base rate
_FULL_EVIDENCE = 2.0  # and that from which it is kept whole
_OPTIMISM = math.sqrt(2 / math.pi)  # the correlation between a normal score and its sign


def share_to_keep(counts: np.ndarray, deviation: float, inputs: int, gradient_noise: float) -> float:
    """Test the agreement between the true and the predicted classes, as for Cohen's kappa, and turn it into a share.

    The counts are of the rows that the model was trained on, so even a useless model agrees with them somewhat. It fits
    chance in each of its inputs, as far as the gradients' sampling error is not drowned by their noise.

    Args:
        counts: Noised, and indexed [true class, predicted class].
        deviation: The standard deviation of their noise.
        gradient_noise: That of the noise in the mean of the summed gradients over all steps.
    """
    total = max(counts.sum(), 1.0)
    true, predicted = (np.clip(counts.sum(axis) / total, 0, 1) for axis in (1, 0))
    by_chance = true @ predicted
    influence = np.eye(len(counts)) - predicted[:, None] - true + by_chance  # of each count on the excess
    excess = np.trace(counts) - total * by_chance
    sampling = total * true @ influence**2 @ predicted
    noise = deviation**2 * (influence**2).sum()
    gradient_variance = 2 * max(total * (1 - true.max()), 1) / inputs  # the classes' clipped gradients balance
    chance_fit = inputs * gradient_variance / (gradient_variance + gradient_noise**2)
    z = (excess - _OPTIMISM * math.sqrt(chance_fit * sampling)) / math.sqrt(sampling + noise + 1e-9)
    return round(float(np.interp(z, (_NO_EVIDENCE, _FULL_EVIDENCE), (0, 1))), 2)


def shrinkage_in_words(shrinkage: float, continuous: bool = False) -> str:
    """Say why the model was shrunk, or nothing if it was not."""
    constant, answer = ("the mean", "prediction") if continuous else ("the base rate", "probabilities")
    if shrinkage == 1:
        return f"The model was not shown to beat {constant}, so it gives every row the same {answer}."
    if shrinkage:
        return f"The model is not clearly better than {constant}, so it was shrunk {shrinkage:.0%} of the way to it."
    return ""
