"""A small simulated cohort, whole in memory. `cellqtl simulate` streams the same cohort to files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from cellqtl.simulation.counts import draw_blocks
from cellqtl.simulation.design import cell_table, draw_pools, numbered
from cellqtl.simulation.eqtls import may_have_eqtl, plant_eqtls
from cellqtl.simulation.files import (
    CohortFiles,
    files_in,
    write_cell_table,
    write_gtf,
    writing_counts,
    written_to_plink,
)
from cellqtl.simulation.genome import Chromosome, place_genes, simulate_chromosomes
from cellqtl.simulation.population import Population, draw_gene_means
from cellqtl.simulation.study import TECHNOLOGIES


@dataclass(frozen=True)
class Cohort:
    """The counts, genotypes and annotation of a simulated study, and its planted eQTLs."""

    counts: sparse.csr_matrix  # cells x genes
    cells: pd.DataFrame  # by barcode: donor, run, cell_type, sex
    genes: pd.DataFrame  # gene_id, gene_name, chrom, start, end, strand, tss; 1-based
    donors: list[str]
    variants: pd.DataFrame  # variant_id, chrom, pos, ref, alt
    calls: np.ndarray  # variants x donors: copies of alt
    truth: pd.DataFrame  # cell_type, gene_id, variant_id, effect_allele, effect (natural-log fold change a copy)


def simulate_cohort(*, technology: str = "demo", **changes: object) -> Cohort:
    """The cohort of a preset, with `changes` to any fields of its `Study`."""
    study = TECHNOLOGIES[technology].changed(**changes)
    genes, means, pools = place_genes(study), draw_gene_means(study), draw_pools(study)
    chromosomes = list(simulate_chromosomes(study, genes))
    eqtls = plant_eqtls(study, genes, may_have_eqtl(means), chromosomes)
    donors = numbered("donor", study.n_genotyped)
    return Cohort(
        counts=sparse.vstack(list(draw_blocks(Population(study, pools, means, eqtls))), format="csr"),
        cells=cell_table(study, pools, donors),
        genes=genes,
        donors=donors,
        variants=pd.concat([chromosome.variants for chromosome in chromosomes], ignore_index=True),
        calls=np.concatenate([chromosome.read(np.arange(len(chromosome.variants))) for chromosome in chromosomes]),
        truth=eqtls.truth,
    )


def write_cohort(cohort: Cohort, folder: str | Path) -> CohortFiles:
    """Write the cohort's cells, genotypes, annotation and truth into a folder."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    files = files_in(Path(folder))
    with writing_counts(files.cells, cohort.genes) as append:
        append(cohort.counts)
    write_cell_table(files.cells, cohort.cells)
    write_plink(files.genotypes, cohort.calls, variants=cohort.variants, donors=cohort.donors)
    write_gtf(files.genes, cohort.genes)
    cohort.truth.to_csv(files.truth, sep="\t", index=False)
    return files


def write_plink(bed: Path, calls: np.ndarray, *, variants: pd.DataFrame, donors: Sequence[str]) -> None:
    """Write `calls` (variants x donors, copies of alt). `variants` has variant_id, chrom, pos, ref and alt."""
    if calls.shape != (len(variants), len(donors)) or calls.min() < 0 or calls.max() > 2:
        raise ValueError(
            f"{bed} needs calls of 0, 1 or 2 for {len(variants)} variants x {len(donors)} donors, "
            f"but got {calls.min()} to {calls.max()} in the shape {calls.shape}."
        )
    list(written_to_plink(bed, [Chromosome("all", variants, calls.__getitem__)], donors))
