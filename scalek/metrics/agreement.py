"""Agreement between two labellings of the same rows.

Labels may be integers or strings, in NumPy, pandas, CuPy, Dask or xarray. Rows where either is
masked, null, a fill value or `ignore_label` are left out.
"""

from typing import Any

import numpy as np

from scalek.checks import number_between
from scalek.data.labels import Labels
from scalek.data.pairs import fold_pairs
from scalek.metrics.contingency import Contingency

_MOST_EPS = 1e-3  # What `contingency_matrix` may have added to whole counts.


def agreement_scores(
    labels_true: Any, labels_pred: Any, *, ignore_label: Any = None
) -> dict[str, float]:
    """Every agreement score, from one pass.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        Known classes, and clusters. Two xarray objects are matched by their coordinates.
    ignore_label : optional
        Leave out the rows that have this label in either.

    Returns
    -------
    dict
        With the keys "rand", "adjusted_rand", "mutual_info", "normalized_mutual_info",
        "adjusted_mutual_info", "homogeneity", "completeness", "v_measure" and "fowlkes_mallows".

    Examples
    --------
    >>> from scalek.metrics import agreement_scores
    >>> scores = agreement_scores([0, 0, 1, 1], ["a", "a", "b", "c"])
    >>> round(scores["adjusted_rand"], 4), scores["homogeneity"]
    (0.5714, 1.0)
    """
    return _table(labels_true, labels_pred, ignore_label).scores()


def rand_score(labels_true: Any, labels_pred: Any, *, ignore_label: Any = None) -> float:
    """The share of pairs of rows on which the labellings agree.

    Takes the parameters of `agreement_scores`.
    """
    return _table(labels_true, labels_pred, ignore_label).rand()


def adjusted_rand_score(labels_true: Any, labels_pred: Any, *, ignore_label: Any = None) -> float:
    """The Rand index, adjusted so that chance gives 0 and a perfect match 1.

    Takes the parameters of `agreement_scores`.
    """
    return _table(labels_true, labels_pred, ignore_label).adjusted_rand()


def fowlkes_mallows_score(labels_true: Any, labels_pred: Any, *, ignore_label: Any = None) -> float:
    """The geometric mean of the precision and recall of pairs of rows.

    Takes the parameters of `agreement_scores`.
    """
    return _table(labels_true, labels_pred, ignore_label).fowlkes_mallows()


def mutual_info_score(
    labels_true: Any, labels_pred: Any, *, contingency: Any = None, ignore_label: Any = None
) -> float:
    """The mutual information, in nats.

    Takes the parameters of `agreement_scores`, and:

    Parameters
    ----------
    contingency : array or sparse matrix, optional
        A table from `contingency_matrix`, to use instead of the labels.
    """
    if contingency is None:
        return _table(labels_true, labels_pred, ignore_label).mutual_info()
    from scipy.sparse import coo_array

    cells = coo_array(contingency, dtype=np.float64)
    counts = cells.data
    if not ((counts >= 0) & (counts < np.inf) & (np.modf(counts)[0] < _MOST_EPS)).all():
        raise ValueError("contingency must hold counts: whole numbers that are not negative")
    cells = cells.astype(np.int64)
    cells.eliminate_zeros()
    true, pred = map(Labels, map(np.arange, cells.shape), cells.coords)
    return Contingency.count(true, pred, cells.data).mutual_info()


def normalized_mutual_info_score(
    labels_true: Any,
    labels_pred: Any,
    *,
    average_method: str = "arithmetic",
    ignore_label: Any = None,
) -> float:
    """The mutual information, scaled to lie between 0 and 1.

    Takes the parameters of `agreement_scores`, and:

    Parameters
    ----------
    average_method : {"min", "geometric", "arithmetic", "max"}, default "arithmetic"
        Which mean of the two entropies to divide by.
    """
    return _table(labels_true, labels_pred, ignore_label).normalized_mutual_info(average_method)


def adjusted_mutual_info_score(
    labels_true: Any,
    labels_pred: Any,
    *,
    average_method: str = "arithmetic",
    ignore_label: Any = None,
) -> float:
    """The mutual information, adjusted so that chance gives 0 and a perfect match 1.

    Takes the parameters of `agreement_scores`, and:

    Parameters
    ----------
    average_method : {"min", "geometric", "arithmetic", "max"}, default "arithmetic"
        Which mean of the two entropies to divide by.
    """
    return _table(labels_true, labels_pred, ignore_label).adjusted_mutual_info(average_method)


def homogeneity_score(labels_true: Any, labels_pred: Any, *, ignore_label: Any = None) -> float:
    """From 0 to 1: how far each cluster holds a single class.

    Takes the parameters of `agreement_scores`.
    """
    return _table(labels_true, labels_pred, ignore_label).homogeneity()


def completeness_score(labels_true: Any, labels_pred: Any, *, ignore_label: Any = None) -> float:
    """From 0 to 1: how far each class lies in a single cluster.

    Takes the parameters of `agreement_scores`.
    """
    return _table(labels_true, labels_pred, ignore_label).completeness()


def v_measure_score(
    labels_true: Any, labels_pred: Any, *, beta: float = 1.0, ignore_label: Any = None
) -> float:
    """The harmonic mean of homogeneity and completeness.

    Takes the parameters of `agreement_scores`, and:

    Parameters
    ----------
    beta : float, default 1.0
        Above 1, completeness counts for more than homogeneity.
    """
    return _table(labels_true, labels_pred, ignore_label).v_measure(number_between("beta", beta, 0))


def homogeneity_completeness_v_measure(
    labels_true: Any, labels_pred: Any, *, beta: float = 1.0, ignore_label: Any = None
) -> tuple[float, float, float]:
    """Those three scores, from one pass.

    Takes the parameters of `agreement_scores`, and:

    Parameters
    ----------
    beta : float, default 1.0
        Above 1, completeness counts for more than homogeneity.
    """
    table = _table(labels_true, labels_pred, ignore_label)
    v_measure = table.v_measure(number_between("beta", beta, 0))
    return table.homogeneity(), table.completeness(), v_measure


def contingency_matrix(
    labels_true: Any,
    labels_pred: Any,
    *,
    eps: float | None = None,
    sparse: bool = False,
    dtype: Any = np.int64,
    ignore_label: Any = None,
) -> Any:
    """How many rows of each class (down) are in each cluster (across), both in sorted order.

    Takes the parameters of `agreement_scores`, and:

    Parameters
    ----------
    eps : float, optional
        Added to every cell.
    sparse : bool, default False
        Whether to return a `scipy.sparse.csr_matrix`.
    dtype : data type, default int64
    """
    if sparse and eps is not None:
        raise ValueError("eps cannot be added to a sparse matrix")
    table = _table(labels_true, labels_pred, ignore_label)
    true, pred = (np.cumsum(sizes > 0) for sizes in table.sizes)
    cells = true[table.rows] - 1, pred[table.columns] - 1
    shape = true.max(initial=0), pred.max(initial=0)
    if sparse:
        from scipy.sparse import csr_matrix

        return csr_matrix((table.counts, cells), shape, dtype)
    matrix = np.zeros(shape, dtype)
    matrix[cells] = table.counts
    return matrix if eps is None else matrix + eps


def _table(labels_true: Any, labels_pred: Any, ignore_label: Any) -> Contingency:
    table = fold_pairs(labels_true, labels_pred, ignore_label, Contingency.count, Contingency.merge)
    if table.n == 0:
        raise ValueError("there is no row that has both labels")
    return table
