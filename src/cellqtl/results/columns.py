"""Columns that the tables of several commands have."""

from cellqtl.results.table import Column

CELL_TYPE = Column("cell_type", "text", "the cells' label; for `map`, `--label`")
GENE_ID = Column("gene_id", "text", "as spelled in the expression input")
GENE_NAME = Column("gene_name", "text", "the gene's symbol, from the annotation")
VARIANT = (
    Column("variant_id", "text", "the variant, as the genotypes name it", can_be_missing=True),
    Column("chrom", "text", "its chromosome, as the genotypes spell it", can_be_missing=True),
    Column("pos", "integer", "its position, counted from 1"),
    Column("effect_allele", "text", "the allele whose copies are counted", can_be_missing=True),
    Column("other_allele", "text", "the other allele", can_be_missing=True),
)
GENE_AND_VARIANT = (GENE_ID, GENE_NAME, *VARIANT)
FREQUENCY = Column("effect_allele_freq", "number", "among all the study's donors, and so the same in every cell type")
TSS_DISTANCE = Column(
    "tss_distance",
    "integer",
    "bases from the TSS along the gene's strand: negative is upstream. Without a strand, `pos` minus the TSS",
)
BETA = Column("beta", "number", "the effect per copy of `effect_allele`, in units of the transformed phenotype")
SE = Column("se", "number", "the effect's standard error")
P_NOMINAL = Column(
    "p_nominal",
    "number",
    "the pair's own p-value. For sparse genes it is at least what permutations support, with `se` to match",
)
P_GENE = Column("p_gene", "number", "the gene-level p-value, which allows for the variants in the window")
Q = Column("q", "number", "`p_gene`, corrected over the cell type's tested genes")
BORROWED_EFFECT = Column(
    "borrowed_log2_afc",
    "number",
    "with `--borrowed`, for a call that is not the cell type's own: `log2_afc` of `sharing.tsv`. Its sign then stands "
    "for that of `beta`, which is `NA`",
    optional=True,
)

VARIANT_NAMES = [column.name for column in VARIANT]
GENE_AND_VARIANT_NAMES = [column.name for column in GENE_AND_VARIANT]
