"""Limits of floating-point numbers that several packages share."""

import sys

SMALLEST_P = sys.float_info.min
"""No p-value is written as 0."""
