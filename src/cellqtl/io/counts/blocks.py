"""The form in which counts are passed around, whatever file they came from."""

from typing import NamedTuple

import numpy as np
import scipy  # which loads `sparse` on first use, so that `map` never waits for it


class Block(NamedTuple):
    """Consecutive lines of a matrix in compressed sparse form. A line is a cell, or a gene if `by_gene`.

    Indices may be unsorted or repeated and zeros may be stored. The arrays may be the user's: never write to them.
    """

    start: int
    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    by_gene: bool = False

    @property
    def lines(self) -> slice:
        return slice(self.start, self.start + len(self.indptr) - 1)

    def tidy(self, width: int, dtype: type = np.int64) -> "scipy.sparse.csr_array":
        """A copy with a row per line, values of `dtype`, sorted indices, and neither repeats nor zeros."""
        data: np.ndarray = self.data.astype(dtype)
        arrays = (data, self.indices.copy(), self.indptr.astype(self.indices.dtype))
        matrix = scipy.sparse.csr_array(arrays, shape=(len(self.indptr) - 1, width))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix
