"""Rows that belong together."""

from __future__ import annotations

import numpy as np

from handofftax.data.readers.trials import Trials
from handofftax.inference.estimate.observed_curve import Codes
from handofftax.inference.profile import Ints


def combined(first: Codes, *others: Codes) -> Ints:
    """One number from 0 for each combination of codes, in the order of the first."""
    codes = first.astype(np.int64)
    for other in others:
        if other.any():
            codes = np.unique(codes * (int(other.max()) + 1) + other, return_inverse=True)[1]
    return codes


def problems_of(trials: Trials) -> Codes | None:
    """The clusters of the trials. A row that names no problem is one by itself."""
    if not trials.has("problem"):
        return None
    column = trials.labels["problem"]
    if "" not in column.values:
        return column.codes
    unnamed = column.codes == column.values.index("")
    return np.where(unnamed, len(column.values) + np.cumsum(unnamed), column.codes)
