"""Find where the SSE stops falling steeply."""

import numpy as np

_LEAST_BEND = 1.5


def find_elbow(sse: dict[int, float]) -> int | None:
    """The k at which log SSE lies farthest below its chord, if the curve really bends there.

    Data without clusters also has a convex curve, about ``k ** (-2 / d)``. So the exponent of the
    fall must be clearly steeper before the elbow than after it.
    """
    k, errors = np.array(sorted(sse.items())).T
    if errors[0] == 0:
        return None
    if (perfect := errors <= 1e-20 * errors[0]).any():
        return int(k[perfect.argmax()])
    if len(k) < 3:
        return None
    height = np.log(errors)
    chord = np.interp(k, k[[0, -1]], height[[0, -1]])
    elbow = 1 + (chord - height)[1:-1].argmax()
    before, after = -np.diff(height[[0, elbow, -1]]) / np.diff(np.log(k[[0, elbow, -1]]))
    return int(k[elbow]) if before > _LEAST_BEND * after else None
