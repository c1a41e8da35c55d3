"""What `pseudobulk` writes: two tables, and a folder of four more for each cell type."""

from cellqtl.results import columns
from cellqtl.results.table import Column, Table

_SAMPLE = Column("sample", "text", "the sample's name: its donor, run and condition, joined by colons")

CELL_TYPES = Table(
    "cell_types.tsv",
    "cell type",
    [
        columns.CELL_TYPE.meaning_here("the cells' label"),
        Column("folder", "text", "the subfolder with its samples, phenotypes, counts and covariates"),
        Column("n_donors", "integer", "its donors that have a sample"),
        Column("n_samples", "integer", "its samples that pass the filters"),
        Column("n_cells", "integer", "the cells in those samples"),
        Column("n_genes", "integer", "its genes that pass the filters"),
    ],
)
VAR = Table(
    "var.tsv",
    "gene of the input",
    [columns.GENE_ID, Column("gene_name", "text", "the gene's symbol, if the input has it", optional=True)],
    Column("...", "text", "the other columns of the input's table of genes", can_be_missing=True),
)
SAMPLES = Table(
    "samples.tsv",
    "sample; one in each cell type's folder, for `map --samples`",
    [
        _SAMPLE,
        Column("donor", "text", "its donor, as the cells name them"),
        Column("run", "text", "its run, if samples are by run", optional=True),
        Column("condition", "text", "its level of `--condition`", optional=True),
        Column("n_cells", "integer", "its cells"),
        Column("n_reads", "integer", "the sum of its counts"),
    ],
)
PHENOTYPES = Table(
    "phenotypes.tsv.gz",
    "gene that passes the filters; one in each cell type's folder, for `map --phenotypes`",
    [columns.GENE_ID],
    Column("SAMPLE", "number", "the gene's normalised expression in each sample"),
)
SUMMED_COUNTS = Table(
    "counts.tsv.gz",
    "gene, filtered or not; one in each cell type's folder",
    [columns.GENE_ID],
    Column("SAMPLE", "integer", "the gene's summed raw counts in each sample"),
)
CELL_COVARIATES = Table(
    "covariates.tsv",
    "sample; one in each cell type's folder under `--cell-covariates` or `--condition`, for `map --covariates`",
    [_SAMPLE],
    Column("COVARIATE", "text", "each covariate. Levels that look like numbers get the prefix `level_`"),
)

TABLES = [CELL_TYPES, VAR, SAMPLES, PHENOTYPES, SUMMED_COUNTS, CELL_COVARIATES]
