"""The cheapest one-to-one matching among the pairs that are allowed."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from orbitrt.runtime.boxes import spans_of


def near_pairs(
    values: np.ndarray, reach: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each value's row, in order, with the row of each other that is within its reach."""
    order = np.argsort(others)
    rows, places = spans_of(*np.searchsorted(others[order], [values - reach, values + reach]))
    return rows, order[places]


def match(rows: np.ndarray, columns: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The pairs that gain most in all, with no row or column twice. Rows must be in order."""
    pairs = np.flatnonzero(gains > 0)
    rows, columns = rows[pairs], columns[pairs]
    counts = np.bincount(rows)
    if np.bincount(columns).max(initial=0) <= 1 >= counts.max(initial=0):
        return pairs
    # Each row ends in a column of its own, which stands for no match. A zero would be no edge.
    ends, own = counts.cumsum(), columns.max() + 1 + np.arange(len(counts))
    edges = np.insert(1 + gains[pairs], ends, 1), np.insert(columns, ends, own)
    graph = csr_array((*edges, np.r_[0, (counts + 1).cumsum()]), (len(counts), own[-1] + 1))
    _, partners = min_weight_full_bipartite_matching(graph, maximize=True)
    return pairs[partners[rows] == columns]
