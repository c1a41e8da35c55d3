"""The content of `report_data.json`: what the report needs of the inputs, summarised while a run had them."""

from typing import TypedDict

DATA_FILE = "report_data.json"


class Box(TypedDict):
    """The adjusted expression of the donors with one genotype."""

    quartiles: list[float]


class TopGene(TypedDict):
    """One of a cell type's strongest genes. Only the first format has these; later ones have `gene_plots.parquet`."""

    gene_id: str
    variant_id: str
    chrom: str
    effect_allele: str
    lead: list[float]
    """The lead variant's position and -log10 p."""
    locus: list[list[float]]
    """The positions and the -log10 p of the window's variants, thinned for drawing."""
    boxes: list[Box | None]
    """For 0, 1 and 2 copies of the effect allele. None where the donors are too few to be shown."""


class FactorShares(TypedDict):
    variance_shares: list[float]


class CellTypeSummary(TypedDict, total=False):
    top_genes: list[TopGene]
    factors: FactorShares
    factor_correlations: dict[str, list[float]]
    """The first factors' absolute correlations with each other, and with the samples' numbers of cells and reads."""
