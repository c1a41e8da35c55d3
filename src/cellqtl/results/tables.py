"""The tables of `run` and `map`."""

from cellqtl.results import columns
from cellqtl.results.gene_plots import GENE_PLOTS
from cellqtl.results.joint_tables import JOINT_TABLES
from cellqtl.results.table import Column, Table

PAIRS = Table(
    "pairs",
    "cell type, gene and tested variant. It is a folder of Parquet files, which `--no-pairs` leaves out",
    [
        columns.CELL_TYPE,
        columns.GENE_ID,
        *columns.VARIANT,
        columns.FREQUENCY,
        columns.TSS_DISTANCE,
        columns.BETA,
        columns.SE,
        columns.P_NOMINAL,
    ],
)

SIGNIFICANT_PAIRS = Table(
    "significant_pairs.tsv.gz",
    "own call's lead variant, and each other pair that passes its threshold",
    [
        *PAIRS.columns,
        Column("p_adjusted", "number", "the gene-level p-value that the pair would give as its gene's lead"),
    ],
)

GENES = Table(
    "genes.tsv",
    "cell type and gene, untested genes included. The variant is the gene's lead, which carries its gene-level test",
    [
        *PAIRS.columns,
        columns.GENE_NAME,
        Column("status", "text", "`tested`, or the reason why not"),
        Column("n_donors", "integer", "the cell type's donors"),
        Column("n_samples", "integer", "the cell type's samples"),
        Column("n_variants", "integer", "the variants that were tested in the gene's window"),
        columns.P_GENE,
        columns.Q,
        Column("is_egene", "boolean", "whether `q` is at most `--fdr`"),
        Column(
            "p_nominal_threshold",
            "number",
            "every pair of the gene at or under this `p_nominal` is significant. Pairs near the TSS, even the lead, "
            "can be significant above it: `significant_pairs.tsv.gz` has them all. `NA` if the type has no call",
        ),
        Column("var_donor", "number", "the donors' share of the variance that the covariates leave"),
        Column("var_sampling", "number", "the share of sampling noise, in an average sample"),
        Column("var_residual", "number", "the remaining share"),
        Column("effective_donors", "number", "the equally weighted donors that would tell as much about a variant"),
        Column("tss", "integer", "the gene's transcription start site, from the annotation"),
        Column("strand", "text", "the gene's strand, from the annotation", can_be_missing=True),
        Column("p_reference", "number", "with a `--reference`: its p-value", optional=True),
        Column("p_guided", "number", "with a `--reference`: both p-values combined, which gives `q`", optional=True),
    ],
)

SAMPLES = Table(
    "samples_used.tsv",
    "cell type and sample that the model used",
    [
        columns.CELL_TYPE,
        Column("sample", "text", "the sample's name; from cells, its donor with any run and condition"),
        Column("donor", "text", "its donor, as the genotypes name them"),
        Column("run", "text", "its run, if samples are by run", optional=True),
        Column("n_cells", "number", "its cells, if they are known", optional=True),
        Column("n_reads", "number", "its reads, if they are known", optional=True),
    ],
)

SWAPS = Table(
    "sample_swaps.tsv",
    "sample whose expression fits another donor's genotypes better",
    [
        Column("sample", "text", "the sample"),
        Column("donor", "text", "its labelled donor"),
        Column("best_donor", "text", "the donor that fits best; of identical twins, either"),
        Column("log_lr", "number", "the natural log likelihood ratio of `best_donor` over `donor`"),
        Column(
            "log_lr_random",
            "number",
            "that of `best_donor` over a random person. If it is below about the log of the number of candidates, "
            "the true donor may be in none of the genotypes",
        ),
        Column("n_eqtls", "integer", "the sample's independent eQTLs"),
        Column("evidence", "text", "`sample`, or `donor` if the ratios are those of all the donor's samples together"),
        Column("reciprocal", "boolean", "whether a sample of `best_donor` fits `donor` best in turn"),
    ],
)


CANDIDATES = Table(
    "candidates",
    "pair that some correction over genes could make significant. It is a folder, with a Parquet file per cell type",
    [
        *SIGNIFICANT_PAIRS.columns,
        Column("is_lead", "boolean", "whether the variant is the gene's lead"),
        Column("threshold_curve", "numbers", "for a lead: gene-level p-values, then the nominal ones that give them"),
    ],
)

RUN_TABLES = [GENES, SIGNIFICANT_PAIRS, PAIRS, CANDIDATES, SAMPLES, SWAPS, GENE_PLOTS, *JOINT_TABLES]
