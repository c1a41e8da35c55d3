"""Each kernel of the mapping on one core, against what that core can do at most."""

import timeit
from collections.abc import Callable, Iterator
from functools import partial

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.shared.jobs import MAF, PERMUTATIONS, Job
from benchmarks.shared.pages import table
from cellqtl.association.packed import pack
from cellqtl.association.permutations import TILE, Permutations
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.simd import add_multiple, aligned_zeros, load, store, tiled
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.genetics.filters import filter_variants
from cellqtl.io.genotypes.dataset import open_genotypes
from cellqtl.io.kinship import read_kinship

WINDOW, READ_AT_ONCE, GENES, COLUMNS = 5120, 2048, 64, 32
"""The variants of a gene; the variants read at a time; the genes tested together; and a gene's covariates plus 1."""
_ROUNDS = 1_000_000


@numba.njit
def _multiply_in_registers(values: np.ndarray, factor: float, lanes: int) -> None:
    first, second, third, fixed = load(values, 0), load(values, lanes), load(values, 2 * lanes), load(values, 3 * lanes)
    for _ in range(_ROUNDS):
        first = add_multiple(fixed, factor, first)
        second = add_multiple(fixed, factor, second)
        third = add_multiple(fixed, factor, third)
    store(values, 0, first)
    store(values, lanes, second)
    store(values, 2 * lanes, third)


def _seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=7))


def _peak(dtype: type) -> float:
    """The most multiply-adds that a core does in a second."""
    lanes = 256 // np.dtype(dtype).itemsize
    return 3 * lanes * _ROUNDS / _seconds(partial(_multiply_in_registers, aligned_zeros((4 * lanes,), dtype), 3, lanes))


def paragraphs(job: Job) -> Iterator[str]:
    genotypes, kinship = open_genotypes([job.genotypes]), read_kinship(job.kinship).to_numpy()
    n_donors, rng = len(kinship), np.random.default_rng(0)
    read = partial(genotypes.read, np.arange(READ_AT_ONCE), np.arange(n_donors))
    dosages_read, region = read(), RegionGenotypes(genotypes.read(np.arange(WINDOW), np.arange(n_donors)))
    permutations = Permutations(region, GenotypeCovariance.of_exchangeable(n_donors), n_permutations=PERMUTATIONS)
    scores, genes, variants = rng.normal(size=n_donors), rng.normal(size=(GENES, n_donors)), np.arange(WINDOW)
    rotation, covariates = tiled(kinship, np.float32), tiled(kinship[:, :COLUMNS], np.float64)
    rows = region.rows_of(range(WINDOW))
    blocks = [block for block, _ in region.shared_blocks([rows])]
    entries = len(region.forest.step)
    # By name: the work, its multiply-adds or genotypes, and what limits it.
    kernels = {
        "permutations": (
            lambda: permutations.draw(scores, variants, 0.0 * variants, rng),
            entries * -(-PERMUTATIONS // TILE) * TILE,
            "int16",
        ),
        "rotating genotypes": (
            lambda: [region.product(rotation, b).shape for b in blocks],
            entries * n_donors,
            "float32",
        ),
        "scores and covariates": (lambda: region.product(covariates, rows), entries * COLUMNS, "float64"),
        "rotating phenotypes (BLAS)": (lambda: genes @ kinship, GENES * n_donors**2, "float64"),
        # In D^3: 2/3 to make the matrix tridiagonal, up to 2/3 to decompose that, and 1 to transform back.
        "eigendecomposition (LAPACK)": (lambda: np.linalg.eigh(kinship), 7 / 3 * n_donors**3, "float64"),
        "reading genotypes": (read, dosages_read.size, "memory"),
        "filtering": (
            lambda: filter_variants(dosages_read, maf=MAF, hwe=1e-6, call_rate=0.9),
            dosages_read.size,
            "memory",
        ),
        "packing calls": (lambda: pack(dosages_read), dosages_read.size, "memory"),
    }
    with threadpool_limits(1):
        peaks = {dtype: _peak(np.dtype(dtype).type) for dtype in ("int16", "float32", "float64")}
        peaks["memory"] = dosages_read.size / _seconds(dosages_read.view(np.int32).max)
        seconds = {name: _seconds(work) for name, (work, _, _) in kernels.items()}
    yield (
        f"Each kernel runs on one core and job {job.name}'s genotypes, and the best of seven runs counts. Its peak is "
        "measured too: multiply-adds on vectors in registers, or genotypes read in one plain pass. The first three "
        "kernels compute a variant's product from that of a neighbour in LD. Only the terms that they add are "
        f"counted, which are 1 in {WINDOW * n_donors / entries:.0f} of a dense product's."
    )
    yield table(
        [
            {
                "kernel": name,
                "limit": limit,
                "billions a second": f"{amount / seconds[name] / 1e9:.1f}",
                "peak": f"{peaks[limit] / 1e9:.1f}",
                "share": f"{amount / seconds[name] / peaks[limit]:.0%}",
            }
            for name, (_, amount, limit) in kernels.items()
        ]
    )
