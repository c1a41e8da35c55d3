"""Places the expression's genes on the genome, and checks them against the genotypes."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from cellqtl.errors import examples, nothing_shared
from cellqtl.io.chromosomes import PLINK_CODES, chromosome_keys
from cellqtl.io.genes.annotation import locate_genes
from cellqtl.io.genes.builds import require_one_build
from cellqtl.io.genotypes.dataset import Genotypes
from cellqtl.settings.mapping import MappingSettings

logger = logging.getLogger(__name__)

_MANY_GENES = 0.1
"""A warning is given if more than this share of the genes lack a position or genotypes."""


def place_genes(
    gene_ids: Sequence[str],
    alternative_ids: Sequence[str] | None,
    annotation: pd.DataFrame,
    settings: MappingSettings,
    genotypes: Genotypes,
) -> pd.DataFrame:
    """The annotation's row for each gene, with two more columns.

    `status` is empty for a gene that has one position. `chromosome` is `chrom` in the standard spelling, by which it is
    matched with the genotypes.
    """
    genes = locate_genes(gene_ids, annotation, alternative_ids=alternative_ids)
    located = genes["status"] == ""
    if not located.any():
        place, fix = settings.genes or "the annotation", "Give an annotation that uses the same IDs or symbols."
        raise nothing_shared("genes", "the expression", gene_ids, place, annotation["gene_id"], fix)
    genes["chromosome"] = chromosome_keys(genes["chrom"], plink_codes=False)
    if genes["chromosome"].isin(PLINK_CODES).any() and genotypes.plink_codes:
        genes["chromosome"] = chromosome_keys(genes["chrom"], plink_codes=True)
    if len(lost := genes["gene_id"][~located]) > _MANY_GENES * len(genes):
        logger.warning(
            "%d of %d genes have no position in the annotation, or several: %s.", len(lost), len(genes), examples(lost)
        )
    unstranded = located & (genes["strand"] == ".") & (genes["end"] > genes["start"])
    if unstranded.any() and (settings.anchor == "tss" or settings.gene_test == "distance"):
        fix = ", or add --anchor body for tensorQTL's window around the whole gene" if settings.anchor == "tss" else ""
        message = "%d genes have no strand, so their start is taken as the TSS. Give --genes their strands%s."
        logger.warning(message, unstranded.sum(), fix)
    return genes


def require_chromosomes(genes: pd.DataFrame, genotyped: Collection[str]) -> None:
    """Raise an error unless some gene is on a chromosome that has genotypes."""
    located = genes[genes["status"] == ""]
    if not located["chromosome"].isin(list(genotyped)).any():
        fix = "Give the genotypes of the genes' chromosomes, or rename the chromosomes on one side."
        raise nothing_shared("chromosomes", "the genes", located["chrom"].unique(), "the genotypes", genotyped, fix)


def warn_of_ungenotyped(genes: pd.DataFrame, genotyped: Collection[str]) -> None:
    """Warn if many genes are on chromosomes without genotypes."""
    lost = genes["chrom"][~genes["chromosome"].isin(["", *genotyped])]
    if len(lost) > _MANY_GENES * len(genes):
        message = "%d of %d genes are on chromosomes without genotypes (%s); the genotypes have %s."
        logger.warning(message, len(lost), len(genes), examples(lost.value_counts().index), examples(genotyped))


def matching_builds(
    annotation: pd.DataFrame, path: Path | None, genotypes: Genotypes, *, read_variants: bool
) -> dict[str, str | None]:
    """The genome builds of the genes and of the genotypes, where their files show them. Unequal ones are refused."""
    last_positions = {}
    if read_variants:
        positions = genotypes.variants["pos"]
        last_positions = {name: positions[rows[-1]].as_py() for name, rows in genotypes.chromosomes.items()}
    contig_lengths, hints = genotypes.build_evidence()
    return require_one_build(
        annotation_path=path,
        annotation=annotation,
        contig_lengths=contig_lengths,
        genotype_hints=hints,
        last_variant_positions=last_positions,
    )
