"""What `sweep` writes."""

from cellqtl.results.columns import CELL_TYPE, GENE_ID, P_GENE
from cellqtl.results.table import Column, Table

_N_FACTORS = Column("n_factors", "integer", "the number of latent factors in the model")

CURVES = Table(
    "sweep.tsv",
    "cell type and number of factors. `sweep.png` draws these curves, with both rules' choices marked",
    [
        CELL_TYPE,
        _N_FACTORS,
        Column("n_tested", "integer", "the genes that were tested"),
        Column("n_egenes", "integer", "the own calls. This is close to the count of a separate mapping, but not equal"),
        Column("relative_power", "number", "the power that `--n-factors auto` expects, relative to that with none"),
        Column("is_auto", "boolean", "whether `--n-factors auto` chooses this number"),
        Column("is_greedy", "boolean", "whether `--n-factors greedy` chooses this number"),
    ],
)
P_GENES = Table(
    "sweep_genes.parquet", "cell type, gene and number of factors", [CELL_TYPE, GENE_ID, _N_FACTORS, P_GENE]
)

TABLES = [CURVES, P_GENES]
