"""The source data of a figure. For `--out fig.pdf`, `source_locus.tsv` is written as `fig.source_locus.tsv`."""

from cellqtl.commands.interact.tables import INTERACTION_EFFECTS
from cellqtl.results import columns
from cellqtl.results.table import Column, Table

_OPTION = ", under `--source-data`. The figure's name comes first: `fig."
_HEIGHT = Column("minus_log10_p", "number", "-log10 of its p-value")
_LD = Column(
    "ld",
    "number",
    "its r^2 with the figure's variant among all the study's donors, rounded down to 0, 0.2, 0.4, 0.6 or 0.8",
)

LOCUS = Table(
    "source_locus.tsv",
    f"point of a cell type's locus{_OPTION}source_locus.tsv`",
    [
        columns.CELL_TYPE,
        columns.GENE_ID,
        *columns.VARIANT[:3],
        _HEIGHT,
        _LD,
        Column("credible_set", "integer", "the number of its credible set in this cell type, if it is in one"),
    ],
)

GWAS = Table(
    "source_gwas.tsv",
    "point of the GWAS",
    [
        columns.VARIANT[0].meaning_here("the run's name for it, if the run tested it"),
        *columns.VARIANT[1:3],
        _HEIGHT,
        _LD,
    ],
)

EXPRESSION = Table(
    "source_expression.tsv",
    "cell type and donor with a genotype. These are individuals' data, though without names and sorted by value",
    [
        columns.CELL_TYPE,
        columns.GENE_ID,
        *columns.VARIANT,
        Column("dosage", "number", "the donor's copies of `effect_allele`"),
        Column("expression", "number", "the donor's mean after covariates and factors, in standard deviations"),
    ],
)

BOXES = Table(
    "source_boxes.tsv",
    "box of expression by genotype",
    [
        columns.CELL_TYPE,
        columns.GENE_ID,
        *columns.VARIANT,
        Column("copies", "integer", "the copies of `effect_allele`, to which dosages are rounded"),
        Column("n_donors", "integer", "the donors with that many. `NA` if the box is from `gene_plots.parquet`"),
        Column("lower_quartile", "number", "the lower quartile of their expression"),
        Column("median", "number", "its median"),
        Column("upper_quartile", "number", "its upper quartile"),
    ],
)

FOREST = Table(
    "source_forest.tsv",
    "cell type of the forest plot",
    [
        columns.CELL_TYPE,
        columns.GENE_ID,
        *columns.VARIANT,
        Column("measure", "text", "what `effect` is, as on the figure's axis"),
        Column("effect", "number", "the effect of `effect_allele`"),
        Column("lower", "number", "the lower end of its 95% interval"),
        Column("upper", "number", "the upper end"),
        columns.P_NOMINAL,
    ],
)

INTERACTION = Table(
    "source_interaction.tsv", "row of `interaction_effects.tsv` that the figure draws", INTERACTION_EFFECTS.columns
)

TABLES = [LOCUS, GWAS, EXPRESSION, BOXES, FOREST, INTERACTION]
