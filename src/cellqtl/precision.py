"""Limits of floating-point numbers that several packages share."""

import numpy as np

SMALLEST_P = np.finfo(np.float64).tiny
"""No p-value is written as 0."""
