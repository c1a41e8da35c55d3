"""The settings of `plot`."""

from pathlib import Path

from cellqtl.commands.coloc.settings import GWAS_COLUMNS, GWAS_HELP
from cellqtl.errors import InputError
from cellqtl.settings.base import Group, Names, option
from cellqtl.settings.mapping import CACHE_HELP
from cellqtl.settings.reopening import ReopeningSettings

FORMATS = (".png", ".pdf", ".svg")


class GeneSettings(ReopeningSettings):
    """What to draw, and from which inputs."""

    gene: str = option(Group.FILES, "the gene's ID or symbol", metavar="GENE")
    variant: str | None = option(
        Group.VARIANTS,
        "a variant's ID, or its position as chr1:100 (default: the gene's lead)",
        None,
        metavar="VARIANT",
    )
    cell_type: Names = option(Group.CELLS, "the cell types to draw, in order (default: all)", [], metavar="TYPE")
    gwas: Path | None = option(Group.FILES, f"a GWAS to draw above the loci; {GWAS_HELP}", None)
    gwas_columns: Names = GWAS_COLUMNS
    cache: Path | None = option(Group.RUNNING, CACHE_HELP, None, metavar="DIR")

    def refuse_conflicts(self) -> None:
        if self.gwas_columns and not self.gwas:
            raise InputError("--gwas-columns names the columns of a GWAS. Give one with --gwas.")


class PlotSettings(GeneSettings):
    """Draw one gene's locus, expression by genotype and fold changes in each cell type."""

    out: Path = option(Group.FILES, "the figure to write: .png, .pdf or .svg. It has a point for each donor")
    source_data: bool = option(Group.FILES, "also write the plotted values, as tables beside --out", False)
    overwrite: bool = option(Group.RUNNING, "replace a different figure, or its tables", False)

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if self.out.suffix.lower() not in FORMATS or self.out.is_dir():
            raise InputError(f"--out is {self.out}. Name a file that ends in {', '.join(FORMATS)}.")
