"""Turn one chunk of the input into a block, wherever that chunk is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_cupy_array

from scalek.data.labels import OMITTED
from scalek.kernels.block import Array, Block, Host, Space
from scalek.kernels.devices import beside, to_host


@dataclass(frozen=True)
class Loader:
    """The settings that apply to every chunk."""

    space: Space
    missing: str
    library: str | None  # "numpy" or "cupy" moves the rows there.
    portable: bool
    n_copiers: int  # Threads that may copy one block to a GPU.

    def load(
        self,
        rows: Array,
        weights: Any,
        codes: Host | None,
        truth: Host | None,
        number: int,
        start: int,
    ) -> Block:
        gaps = [self._gaps(rows, start)]
        if isinstance(rows, np.ndarray):
            rows = _readable(np.asarray(rows))
        if codes is not None:
            gaps.append(codes == OMITTED)
        if weights is not None:
            gaps.append(weights.mask if np.ma.is_masked(weights) else None)
            weights = np.asarray(to_host(weights))
        found = [gap for gap in gaps if gap is not None and gap.any()]
        kept = ~np.logical_or.reduce(found) if found else None
        if kept is not None:
            indices = np.flatnonzero(kept)
            rows = array_namespace(rows).take(rows, beside(indices, rows), axis=0)
            weights, codes, truth = (
                None if v is None else v[indices] for v in (weights, codes, truth)
            )
        if weights is not None:
            weights = _checked_weights(weights)
        rows = self._placed(rows)
        block = Block(rows, self.space, weights, codes, kept, number, start, self.portable, truth)
        return block.with_weights_placed()

    def _gaps(self, rows: Array, start: int) -> Host | None:
        """Which rows lack a value. Kernels report any NaN that is not looked for here."""
        masked = isinstance(rows, np.ma.MaskedArray)
        gaps = _any_in_row(np.ma.getmaskarray(rows)) if np.ma.is_masked(rows) else None
        if self.missing == "raise":
            if gaps is not None and gaps.any():
                raise ValueError(
                    f"X has a masked value in row {start + gaps.argmax()}, and missing='raise'"
                )
        elif masked or self.missing == "omit":
            values = rows.data if masked else rows
            xp = array_namespace(values)
            has_floats = values.shape[0] > 0 and xp.isdtype(values.dtype, "real floating")
            if has_floats and xp.isnan(xp.max(values)):
                nans = _any_in_row(xp.isnan(values))
                gaps = nans if gaps is None else gaps | nans
        return gaps

    def _placed(self, rows: Array) -> Array:
        if self.library == "cupy" and not is_cupy_array(rows):
            from scalek.backends.gpu import upload

            return upload(to_host(rows), self.n_copiers)
        return to_host(rows) if self.library == "numpy" else rows


def _any_in_row(flags: Array) -> Host:
    xp, n_features = array_namespace(flags), flags.shape[1]
    if n_features > 16:
        return to_host(xp.any(flags, axis=1))
    found = flags[:, 0]
    for j in range(1, n_features):  # NumPy reduces short rows slowly.
        found = found | flags[:, j]
    return to_host(found)


def _readable(rows: Host) -> Host:
    """Convert the few types that kernels do not read: swapped bytes and long doubles."""
    if rows.dtype.itemsize > 8:
        return rows.astype(np.float64)
    return rows if rows.dtype.isnative else rows.astype(rows.dtype.newbyteorder("="))


def _checked_weights(weights: Host) -> Host:
    if weights.dtype.kind not in "biufO":
        raise TypeError(f"sample_weight must hold real numbers, not {weights.dtype} values")
    weights = np.require(weights, np.float64, ["C", "A", "W"])
    if len(weights) and not 0 <= weights.min() <= weights.max() < np.inf:
        bad = weights[~((weights >= 0) & (weights < np.inf))][0]
        raise ValueError(f"sample_weight must be finite and not negative, but holds {bad}")
    return weights


def explain_bad_values(block: Block) -> None:
    """Raise for the first row that is not a finite point. Returns if there is none."""
    step = max(1, 2**18 // block.rows.shape[1])
    for first in range(0, block.n_rows, step):
        rows = to_host(block.rows[first : min(first + step, block.n_rows), :])
        finite = np.isfinite(rows)
        if not finite.all():
            row, column = np.argwhere(~finite)[0]
            place = f"row {block.input_rows[first + row]}, column {column}"
            if np.isnan(rows[row, column]):
                raise ValueError(
                    f"X holds NaN in {place}. Pass missing='omit' to leave such rows out"
                )
            raise ValueError(f"X holds infinity in {place} (counting from 0)")
        if (metric := block.space.projection) is not None:
            undefined = np.isnan(block.space.precise.embed(rows)).any(axis=1)
            if undefined.any():
                state = "all zeros" if metric == "cosine" else "constant"
                row = block.input_rows[first + undefined.argmax()]
                raise ValueError(
                    f"the {metric} distance is undefined for row {row}, which is {state}"
                )
