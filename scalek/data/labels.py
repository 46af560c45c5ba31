"""Labels of any type become cluster numbers."""

from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_dask_array

from scalek.kernels.block import Array, Host
from scalek.kernels.devices import to_host

OMITTED = -1
_GLANCE = 2**14  # So many labels usually show that every number in their range is in use.
MAX_LABELS = 2**24  # Kernels count clusters in float32 lanes.


class Labels(NamedTuple):
    """Sorted distinct labels, and each row's place among them or `OMITTED`."""

    classes: Host
    codes: Array  # int32; lazy for lazy labels


def encode_labels(labels: Array, ignore_label: Any = None) -> Labels:
    """Number a vector of labels. Masked and null ones are omitted, and so is `ignore_label`."""
    encoded = (_encode_lazy if is_dask_array(labels) else _encode)(labels, ignore_label)
    if len(encoded.classes) > MAX_LABELS:
        raise ValueError(
            f"there are {len(encoded.classes):,} distinct labels, and the limit is {MAX_LABELS:,}"
        )
    return encoded


def _encode(labels: Any, ignore_label: Any) -> Labels:
    if isinstance(labels, np.ma.MaskedArray):
        kept = ~np.ma.getmaskarray(labels)
        codes = np.full(len(labels), OMITTED, np.int32)
        classes, codes[kept] = _encode(labels.data[kept], ignore_label)
        return Labels(classes, codes)
    classes, codes = _factorize(labels)
    if ignore_label is None or ignore_label not in classes.tolist():
        return Labels(classes, codes)
    wanted = np.arange(len(classes)) != classes.tolist().index(ignore_label)
    return Labels(classes[wanted], _renumber(codes, np.where(wanted, wanted.cumsum() - 1, OMITTED)))


def _renumber(codes: Host, numbers: Host) -> Host:
    return np.append(numbers, OMITTED).astype(np.int32)[codes]


def _factorize(labels: Any) -> Labels:
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "iu" and len(labels):
        low, high = int(labels.min()), int(labels.max())
        if max(-low, high) < 2**20:
            codes = np.subtract(labels, low, dtype=np.int32, casting="unsafe")
            present = np.bincount(codes[:: len(codes) // _GLANCE + 1], minlength=high - low + 1) > 0
            if len(codes) >= _GLANCE and not present.all():
                present = np.bincount(codes) > 0
            classes = (present.nonzero()[0] + low).astype(labels.dtype)
            if len(classes) < len(present):
                codes = _renumber(codes, present.cumsum() - 1)
            return Labels(classes, codes)
    import pandas as pd

    codes, classes = pd.factorize(labels, sort=True)
    return Labels(np.asarray(classes), codes.astype(np.int32))


def _encode_lazy(labels: Array, ignore_label: Any) -> Labels:
    import dask
    import pandas as pd

    def encode(chunk: Array) -> Labels:
        return _encode(to_host(chunk), ignore_label)

    def codes_of(chunk: Array) -> Host:
        local = encode(chunk)
        if len(local.classes) == len(classes):
            return local.codes
        return _renumber(local.codes, pd.Index(classes).get_indexer(pd.Index(local.classes)))

    classes_of = dask.delayed(lambda chunk: encode(chunk).classes)
    found = dask.compute(*map(classes_of, labels.to_delayed()))
    classes = _factorize(np.concatenate(found)).classes
    return Labels(classes, labels.map_blocks(codes_of, meta=np.empty(0, np.int32)))
