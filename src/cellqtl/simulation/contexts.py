"""Cell states and conditions: where each cell lies, how genes follow that, and the eQTLs whose effect changes."""

import numpy as np
import pandas as pd
from scipy import sparse

from cellqtl.simulation.design import Pools
from cellqtl.simulation.eqtls import Eqtls
from cellqtl.simulation.streams import stream
from cellqtl.simulation.study import Study

DONOR_SHIFT_SD = 0.3
"""How far donors differ in where their cells lie, on axes with an SD of 1."""
DEPTH_SLOPE = 0.2
"""The change of a cell's log depth along the first axis."""
PEAK_WIDTH = 0.5
_PEAK_MEAN, _PEAK_SD = 0.43, 0.36
"""Those of a peak near the middle, over the cells."""


class Contexts:
    """Every cell's state and condition, in the order of the cell table."""

    def __init__(self, study: Study, pools: Pools, eqtls: Eqtls) -> None:
        self.study, self.eqtls = study, eqtls
        rng, donor_of_cell = stream(study.seed, "contexts"), pools.donor.repeat(pools.n_cells.sum(axis=1))
        shifts = rng.normal(0, DONOR_SHIFT_SD, (study.n_donors, study.states))[donor_of_cell]
        self.states = (shifts + rng.normal(0, (1 - DONOR_SHIFT_SD**2) ** 0.5, shifts.shape)).astype(np.float32)
        self.levels = rng.integers(study.conditions, size=len(donor_of_cell))
        # A gene's course is a slope and a bend along each axis, and a response to the condition.
        self._courses = rng.normal(0, study.course_sd, (2 * study.states + 1, study.n_genes)).astype(np.float32)
        self._courses[-1] *= 3

    def columns(self) -> dict[str, np.ndarray | pd.Categorical]:
        """What the cell table gains."""
        study, columns = self.study, dict[str, np.ndarray | pd.Categorical]()
        if study.states:
            columns["pseudotime"] = self.states[:, 0]
        if study.conditions > 1:
            treated = ["activated"] if study.conditions == 2 else [f"activated_{n}" for n in range(1, study.conditions)]
            names = pd.Index(["control", *treated], dtype=object)
            columns["condition"] = pd.Categorical.from_codes(self.levels, names, ordered=True)
        return columns

    def depth_factors(self, cells: slice) -> np.ndarray:
        return np.exp(DEPTH_SLOPE * self.states[cells, :1].sum(axis=1))

    def log_factors(self, cells: slice, donor: int) -> np.ndarray:
        """Cells x genes: how these cells of one donor differ from the mean of their sample."""
        study, states, dynamic = self.study, self.states[cells], self.eqtls.dynamic
        terms = np.column_stack([states, self.levels[cells] / max(study.conditions - 1, 1)]).astype(np.float32)
        own_slopes = stream(study.seed, "slopes", donor).normal(0, study.slope_sd, (terms.shape[1], study.n_genes))
        factors = np.column_stack([states, np.cos(1.5 * states) - 0.3, terms[:, -1]]) @ self._courses
        factors += terms @ own_slopes.astype(np.float32)

        positions, calls = terms[:, dynamic["column"]], self.eqtls.calls[dynamic.index]
        peaks = (np.exp(-0.5 * ((positions - dynamic["peak_at"].to_numpy()) / PEAK_WIDTH) ** 2) - _PEAK_MEAN) / _PEAK_SD
        per_copy = np.where(dynamic["shape"] == "peak", peaks, positions) * dynamic["effect"].to_numpy()
        factors[:, self.eqtls.genes[dynamic.index]] += per_copy * (calls[:, donor] - calls.mean(axis=1))
        return factors


def thinned(rng: np.random.Generator, counts: sparse.csr_matrix, log_shares: np.ndarray) -> sparse.csr_matrix:
    """Keep each read with the chance exp(`log_shares`), cells x genes. A negative binomial count stays one."""
    cells = np.arange(counts.shape[0]).repeat(np.diff(counts.indptr))
    kept = rng.binomial(counts.data.astype(np.int64), np.exp(log_shares[cells, counts.indices]))
    counts.data = kept.astype(np.float32)
    counts.eliminate_zeros()
    return counts
