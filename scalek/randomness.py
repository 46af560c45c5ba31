"""Random generators."""

from typing import TypeAlias

import numpy as np

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None


def generator(random_state: Seed) -> np.random.Generator:
    """A generator for `random_state`. None follows `numpy.random.seed`, as in scikit-learn."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = int((random_state or np.random).randint(2**31 - 1))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ValueError(
            f"random_state must be None, a non-negative integer or a NumPy generator, "
            f"not {random_state!r}"
        ) from None
