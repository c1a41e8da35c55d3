"""Error rates of `run` and `map`, for docs/evidence/calibration.md."""
