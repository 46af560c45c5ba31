"""Say in plain words what a sweep found."""

import math
from collections.abc import Iterable

from scalek.selection.scoring import Row

# Kaufman and Rousseeuw's reading of the mean silhouette.
_STRUCTURE = [(0.7, "strong"), (0.5, "reasonable"), (0.25, "weak")]
_TITLES = {
    "silhouette": "the silhouette",
    "elbow": "the elbow",
    "calinski_harabasz": "Calinski-Harabasz",
    "davies_bouldin": "Davies-Bouldin",
    "gap": "the gap statistic",
}
_NEED_TWO = ("silhouette", "elbow", "calinski_harabasz", "davies_bouldin")


def title(criterion: str) -> str:
    return _TITLES.get(criterion, f"agreement with the truth ({criterion})")


def readable(value: float, digits: int = 4) -> str:
    """At least `digits` significant ones, and an exponent only for extremes."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"


def percentage(share: float) -> str:
    """Never 0.0% for what is not none."""
    return "under 0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def read_silhouette(score: float, negative_share: float) -> str:
    strength = next((word for least, word in _STRUCTURE if score > least), "no substantial")
    return (
        f"A silhouette of {score:.3f} means {strength} structure; "
        f"{percentage(negative_share)} of the rows score below zero."
    )


def notes(
    rows: dict[int, Row], criterion: str, choices: dict[str, int | None], tied: list[int]
) -> list[str]:
    """The recommendation, then whatever qualifies it."""
    best = choices[criterion]
    if best is None:
        found = [f"No k is best by {title(criterion)}."]
    else:
        found = [f"The best k is {best}, by {title(criterion)}."]
        if not math.isnan(score := rows[best]["silhouette"]):
            found.append(read_silhouette(score, rows[best]["negative_share"]))
        if rivals := [str(k) for k in tied if k != best]:
            found.append(f"The intervals cannot tell k = {best} from k = {_listed(rivals)}.")
        found += _at_the_edge(best, list(rows), criterion)
    if choices["elbow"] is None:
        found.append("The SSE has no clear elbow.")
    others = [f"{k} by {title(name)}" for name, k in choices.items() if k is not None and k != best]
    if others:
        found.append(f"Other criteria {'disagree' if best else 'give'}: {_listed(others)}.")
    return found


def _at_the_edge(best: int, ks: list[int], criterion: str) -> list[str]:
    if len(ks) == 1:
        return [f"Only k = {best} was tried."]
    if best == ks[-1]:
        return [f"{best} is the largest k tried, so a larger one may be better."]
    if best == 2 and criterion in _NEED_TWO:
        hint = "only criterion 'gap' can test for a single cluster"
        return [f"2 is at the edge of the range: {hint}."]
    if best == ks[0] > 1:
        return [f"{best} is the smallest k tried, so a smaller one may be better."]
    return []


def _listed(items: Iterable[str]) -> str:
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last
