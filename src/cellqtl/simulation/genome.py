"""Genes and variants, a chromosome at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellqtl.simulation.design import numbered
from cellqtl.simulation.genotypes import simulate_genotypes
from cellqtl.simulation.streams import stream
from cellqtl.simulation.study import Study

GENES_PER_MB = 4
MEDIAN_GENE_SIZE = 25_000
CALLS_AT_A_TIME = 2 * 10**7  # LD is cut between such pieces of a chromosome


@dataclass(frozen=True)
class Chromosome:
    """One chromosome's variants, simulated or real."""

    name: str
    variants: pd.DataFrame  # variant_id, chrom, pos (ascending), ref, alt
    read: Callable[[np.ndarray], np.ndarray]
    """Copies of alt for these rows of `variants`: rows x donors, NaN where missing."""


def place_genes(study: Study) -> pd.DataFrame:
    """An annotation of genes at random places, on chromosomes just long enough for GENES_PER_MB."""
    rng = stream(study.seed, "genes")
    length = max(1, round(study.n_genes / study.n_chromosomes / GENES_PER_MB)) * 10**6
    chrom = 1 + np.sort(np.arange(study.n_genes) % study.n_chromosomes)
    tss = rng.integers(1, length, study.n_genes)
    return genes_at(rng, chrom.astype(str), tss[np.lexsort([tss, chrom])])


def genes_at(rng: np.random.Generator, chrom: np.ndarray, tss: np.ndarray) -> pd.DataFrame:
    """An annotation of genes with these TSSs, and with random sizes and strands."""
    size = np.minimum(rng.lognormal(np.log(MEDIAN_GENE_SIZE), 1, len(tss)), 500_000).astype(int)
    forward = rng.random(len(tss)) < 0.5
    return pd.DataFrame(
        {
            "gene_id": numbered("SIMG", len(tss)),
            "gene_name": numbered("Gene", len(tss)),
            "chrom": chrom,
            "start": np.where(forward, tss, np.maximum(tss - size, 1)),
            "end": np.where(forward, tss + size, tss),
            "strand": np.where(forward, "+", "-"),
            "tss": tss,
        }
    )


def simulate_chromosomes(study: Study, genes: pd.DataFrame) -> Iterator[Chromosome]:
    """Genotypes on each chromosome of `genes`, to the end of the megabase with its last TSS."""
    for number, (name, last) in enumerate(genes.groupby("chrom", sort=False)["tss"].max().items()):
        rng = stream(study.seed, "genotypes", number)
        megabases = 1 + int(last) // 10**6
        step = max(1, CALLS_AT_A_TIME // (study.variants_per_mb * study.n_genotyped))
        calls = np.empty((megabases * study.variants_per_mb, study.n_genotyped), np.int8)
        positions = np.empty(len(calls), int)
        for first in range(0, megabases, step):
            size = min(step, megabases - first)
            piece = simulate_genotypes(
                rng, n_donors=study.n_genotyped, n_variants=size * study.variants_per_mb, length=size * 10**6
            )
            rows = slice(first * study.variants_per_mb, (first + size) * study.variants_per_mb)
            calls[rows], positions[rows] = piece.calls, piece.positions + first * 10**6
        yield Chromosome(str(name), name_variants(rng, str(name), positions), calls.__getitem__)


def name_variants(rng: np.random.Generator, chrom: str, positions: np.ndarray) -> pd.DataFrame:
    """A table of one chromosome's variants, with random alleles."""
    ref = rng.integers(4, size=len(positions))
    alt = (ref + rng.integers(1, 4, len(positions))) % 4
    bases = np.array(list("ACGT"))
    table = pd.DataFrame({"chrom": chrom, "pos": positions, "ref": bases[ref], "alt": bases[alt]})
    table.insert(0, "variant_id", table["chrom"].str.cat(table[["pos", "ref", "alt"]].astype(str), sep=":"))
    return table
