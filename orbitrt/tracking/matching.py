"""The cheapest one-to-one matching among the pairs that are allowed."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def match(costs: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their columns. To leave a pair unmatched costs `limit`."""
    rows, columns = linear_sum_assignment(np.fmin(costs, limit))
    kept = costs[rows, columns] < limit
    return rows[kept], columns[kept]
