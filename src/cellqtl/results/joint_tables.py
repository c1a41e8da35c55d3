"""The tables of the cell types together, which `run` and `joint` write."""

from dataclasses import replace

from cellqtl.results import columns
from cellqtl.results.table import Column, Table

JOINT = Table(
    "joint.tsv",
    "gene that was tested in some cell type. The variant is the lead of `best_test`",
    [
        *columns.GENE_AND_VARIANT,
        Column("n_cell_types", "integer", "the number of cell types in which the gene was tested"),
        Column("p_joint", "number", "the p-value for an eQTL in at least one cell type. It does not say in which"),
        columns.Q.meaning_here("`p_joint`, corrected over the genes"),
        Column("is_egene", "boolean", "whether `q` is at most `--fdr`"),
        Column(
            "best_test",
            "text",
            "`shared` if the cell types' summed scores gave the strongest evidence, or else `cell_type`. It is not a "
            "test of whether the eQTL is shared",
        ),
        Column("p_shared", "number", "the gene-level p-value of the cell types' summed scores"),
        Column("best_cell_type", "text", "the cell type with the smallest `p_gene`"),
        Column("p_best_cell_type", "number", "that cell type's `p_gene`"),
        Column(
            "sharing",
            "text",
            "for an eGene: `shared` if `prob_shared` is at least 0.8, `specific` if `prob_specific` is at least 0.95, "
            "or else `undetermined`",
            can_be_missing=True,
        ),
        Column(
            "prob_shared",
            "number",
            "the probability that the gene's strongest eQTL acts, with one sign and at least a fifth of its mean "
            "size, in all cell types that tested it. From 10 types on: the least of that probability in each type, and "
            "in 90% of them together. `NA` if only one type tested the gene",
        ),
        Column(
            "prob_specific",
            "number",
            "the probability that this eQTL is absent, far weaker or reversed in some type that tested the gene. It is "
            "no higher than the gene's own data can show from even odds, so lack of power cannot raise it",
        ),
        Column("n_active", "integer", "the number of cell types with `is_active` in `sharing.tsv`"),
    ],
)

SHARING = Table(
    "sharing.tsv",
    "gene of `joint.tsv` and cell type. The variant is the gene's lead over all types, or the type's own lead where "
    "that shows its effect far better",
    [
        columns.GENE_ID,
        columns.GENE_NAME,
        columns.CELL_TYPE,
        Column(
            "status", "text", "`tested`, or the reason why this cell type did not test the gene; it then has no values"
        ),
        *columns.VARIANT,
        Column(
            "p_active", "number", "the probability that an eQTL of the gene acts in this cell type, given all types"
        ),
        Column(
            "is_active",
            "boolean",
            "the call, with the other cell types' help. The FDR among a type's calls is at most `--fdr`",
        ),
        columns.P_GENE.meaning_here("the cell type's own gene-level p-value, as in `genes.tsv`"),
        Column("is_own_call", "boolean", "the cell type's call from its own evidence: `is_egene` in `genes.tsv`"),
        Column(
            "log2_afc",
            "number",
            "the posterior mean of the log2 fold change of `effect_allele` over `other_allele`, which allows for the "
            "chance of no effect",
        ),
        Column(
            "se",
            "number",
            "its posterior standard deviation, with a tenth of the effect added in squares for the change of scale",
        ),
        Column(
            "lfsr",
            "number",
            "the local false sign rate: the probability that the effect is 0 or has the other sign. Never under 1e-6",
        ),
    ],
)

CELL_TYPE_PAIRS = Table(
    "cell_type_pairs.tsv",
    "pair of cell types that tested any gene. Its values are posterior expectations",
    [
        columns.CELL_TYPE,
        replace(columns.CELL_TYPE, name="other_cell_type", meaning="the second cell type"),
        Column(
            "n_genes",
            "number",
            "the genes that both tested, that are 90% sure to have an eQTL, and whose strongest one acts in either",
        ),
        Column("same_sign", "number", "the share of these in which it acts in both, with the same sign"),
        Column("within_twofold", "number", "the share in which, besides, neither effect is over twice the other"),
    ],
)

JOINT_TABLES = [JOINT, SHARING, CELL_TYPE_PAIRS]
