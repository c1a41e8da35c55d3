"""A simulated cohort as the files that a real study has."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from cellqtl.simulation.genome import Chromosome

BED_MAGIC = b"\x6c\x1b\x01"  # PLINK 1, variant by variant
BED_CODES = np.array([0b11, 0b10, 0b00], np.uint8)  # for 0, 1 and 2 copies of the .bim file's first allele
VARIANTS_AT_A_TIME = 20_000
CHUNK = 2**16
LARGEST_INT32 = 2**31 - 1


@dataclass(frozen=True)
class CohortFiles:
    """The paths of a simulated cohort's files."""

    cells: Path  # h5ad
    genotypes: Path  # PLINK 1 .bed, beside its .bim and .fam
    genes: Path  # GTF
    truth: Path  # TSV


def files_in(folder: Path) -> CohortFiles:
    """Where a simulated cohort's files are in this folder."""
    return CohortFiles(folder / "cells.h5ad", folder / "genotypes.bed", folder / "genes.gtf", folder / "truth.tsv")


@contextmanager
def writing_counts(path: Path, genes: pd.DataFrame) -> Iterator[Callable[[sparse.csr_matrix], None]]:
    """Begin an h5ad file, and give a function that adds cells to it. `write_cell_table` completes the file."""
    from anndata.io import write_elem

    with h5py.File(path, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        var = genes.filter(["gene_id", "gene_name"]).astype(object)
        write_elem(file, "var", var.set_index(pd.Index(var.pop("gene_id"), dtype=object)))
        matrix = file.create_group("X")
        data, indices = _growing(matrix, "data", np.float32), _growing(matrix, "indices", np.int32)
        row_ends = [np.zeros(1, np.int64)]

        def append(block: sparse.csr_matrix) -> None:
            nonlocal indices
            stored = len(data)
            if stored <= LARGEST_INT32 < stored + block.nnz:
                indices = _widen_indices(matrix)
            for dataset, values in ((data, block.data), (indices, block.indices)):
                dataset.resize((stored + len(values),))
                dataset[stored:] = values
            row_ends.append(stored + block.indptr[1:].astype(np.int64))

        yield append
        # SciPy cannot slice a matrix whose two index arrays differ in type.
        matrix["indptr"] = np.concatenate(row_ends).astype(indices.dtype)
        shape = (len(matrix["indptr"]) - 1, len(genes))
        matrix.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape})


def _growing(matrix: h5py.Group, name: str, dtype: type) -> h5py.Dataset:
    return matrix.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(CHUNK,))


def _widen_indices(matrix: h5py.Group) -> h5py.Dataset:
    """Store the column indices as int64, as SciPy needs once the matrix has more values than an int32 can count."""
    narrow = matrix.pop("indices")
    wide = _growing(matrix, "indices", np.int64)
    wide.resize(narrow.shape)
    for start in range(0, len(narrow), CHUNK):
        wide[start : start + CHUNK] = narrow[start : start + CHUNK]
    return wide


def write_cell_table(path: Path, cells: pd.DataFrame, states: np.ndarray | None = None) -> None:
    """Add `obs`, and any states (cells x axes), to the h5ad file that `writing_counts` made."""
    from anndata.io import write_elem

    with h5py.File(path, "r+") as file:
        write_elem(file, "obs", cells)
        if states is not None and states.size:
            write_elem(file, "obsm", {"X_state": states})


def written_to_plink(bed: Path, chromosomes: Iterable[Chromosome], donors: Sequence[str]) -> Iterator[Chromosome]:
    """Yield each chromosome once it has been added to the PLINK files. Its calls must all be 0, 1 or 2."""
    bed.write_bytes(BED_MAGIC)
    bed.with_suffix(".bim").write_text("")
    bed.with_suffix(".fam").write_text("".join(f"0\t{donor}\t0\t0\t0\t-9\n" for donor in donors))
    for chromosome in chromosomes:
        for start in range(0, len(chromosome.variants), VARIANTS_AT_A_TIME):
            variants = chromosome.variants.iloc[start : start + VARIANTS_AT_A_TIME]
            _append_plink(bed, chromosome.read(start + np.arange(len(variants))), variants)
        yield chromosome


def _append_plink(bed: Path, calls: np.ndarray, variants: pd.DataFrame) -> None:
    # Four donors share a byte, the first in its lowest bits.
    codes = np.pad(BED_CODES[calls], ((0, 0), (0, -calls.shape[1] % 4)))
    packed = codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
    with bed.open("ab") as file:
        file.write(packed.tobytes())
    bim = variants.assign(centimorgans=0)[["chrom", "variant_id", "centimorgans", "pos", "alt", "ref"]]
    bim.to_csv(bed.with_suffix(".bim"), sep="\t", header=False, index=False, mode="a")


def write_phenotype_bed(path: Path, expression: np.ndarray, genes: pd.DataFrame, samples: Sequence[str]) -> None:
    """Write `expression` (genes x samples) as tensorQTL's phenotype BED file, with each gene at its TSS."""
    places = {"#chr": genes["chrom"], "start": genes["tss"] - 1, "end": genes["tss"], "gene_id": genes["gene_id"]}
    table = pd.DataFrame(places).join(pd.DataFrame(expression, index=genes.index, columns=list(samples)))
    table.to_csv(path, sep="\t", index=False, float_format="%.4f")


def write_gtf(path: Path, genes: pd.DataFrame) -> None:
    """Write a gene row for each of `genes`, which has gene_id, gene_name, chrom, start, end and strand."""
    path.write_text(
        "".join(
            f"{gene.chrom}\tsimulated\tgene\t{gene.start}\t{gene.end}\t.\t{gene.strand}\t.\t"
            f'gene_id "{gene.gene_id}"; gene_name "{gene.gene_name}"; gene_type "protein_coding";\n'
            for gene in genes.itertuples()
        )
    )
