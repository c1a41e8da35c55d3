"""The form in which counts are passed around, whatever file they came from."""

from typing import NamedTuple

import numpy as np
import scipy  # It loads `sparse` on first use, so `cellqtl map`, which reads no cells, never waits for that.


class Block(NamedTuple):
    """Consecutive lines of a matrix in compressed sparse form. A line is a cell, or a gene if `by_gene`.

    Indices may be unsorted or repeated and zeros may be stored. The arrays may be the user's: never write to them.

    Attributes
    ----------
    start
        The number of the first line in the whole matrix.
    indptr : (lines + 1,) int
        Where each line's values begin, counted from 0, and where the last line's end.
    indices : (values,) int
        Each value's gene, or its cell if `by_gene`.
    data : (values,)
        The counts.
    """

    start: int
    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    by_gene: bool = False

    @property
    def lines(self) -> slice:
        """The block's cells, or its genes if `by_gene`, in the whole matrix."""
        return slice(self.start, self.start + len(self.indptr) - 1)

    def to_csr(self, width: int, dtype: type = np.int64) -> "scipy.sparse.csr_array":
        """A copy as a CSR array of lines x `width`, with sorted indices, and neither repeated entries nor zeros."""
        data: np.ndarray = self.data.astype(dtype)
        arrays = (data, self.indices.copy(), self.indptr.astype(self.indices.dtype))
        matrix = scipy.sparse.csr_array(arrays, shape=(len(self.indptr) - 1, width))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix
