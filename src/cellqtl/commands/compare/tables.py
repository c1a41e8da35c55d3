"""What `compare` writes."""

from dataclasses import replace

from cellqtl.results import columns
from cellqtl.results.table import Column, Table

PLOT_FILE = "compare.png"

_LABELS = (
    Column("comparison", "text", "the name of the `--paper` comparison, or else `grid`"),
    Column("design", "text", "the simulated cohort's name, or `given` for `--cells`"),
    Column("workflow", "text", "the workflow's name, with its values of `--vary`"),
)
_VARIED = Column(
    "<setting>",
    "text",
    "after `workflow`: the value of each setting that `--design` or `--vary` varies. That of `cell-type` is under "
    "`cell_type_column`",
)
_SCORES = (
    Column("planted", "integer", "with a truth: the genes that have an eQTL"),
    Column("found", "integer", "those of them that are own calls"),
    Column("false_discoveries", "integer", "the own calls without an eQTL in this cell type"),
    Column("power", "number", "`found` over `planted`"),
    Column("false_share", "number", "the share of the own calls that are false discoveries"),
    Column("causal_found", "integer", "if the truth has variants: the genes whose causal variant is significant"),
    Column("causal_power", "number", "`causal_found` over `planted`, which is the power of Cuomo et al. (2021)"),
    Column("empirical_fdr", "number", "`false_discoveries` over their sum with `causal_found`, as in that paper"),
    Column("effect_correlation", "number", "the correlation of the planted effects with their estimates"),
)
_MEASURES = (
    Column("n_tested", "integer", "the genes that were tested"),
    Column("n_egenes", "integer", "the own calls"),
    *(replace(score, optional=True) for score in _SCORES),
)
_GAIN = Column(
    "gain",
    "number",
    "the true own calls (without a truth, all eGenes) beyond those of the first workflow on the same cohort",
)

MEASURES = Table(
    "compare.tsv",
    "design, workflow, replicate and cell type",
    [*_LABELS, Column("replicate", "integer", "the cohort's number, from 1"), columns.CELL_TYPE, *_MEASURES],
    further_columns=_VARIED,
)


def _mean_and_error(measure: Column) -> tuple[Column, Column]:
    mean = replace(measure, type="number")
    return mean, replace(mean, name=f"{mean.name}_se", meaning="its standard error")


SUMMARY = Table(
    "summary.tsv",
    "design, workflow and cell type. Each measure is its mean over the replicates",
    [
        *_LABELS,
        columns.CELL_TYPE,
        Column("n_replicates", "integer", "the cohorts on which the workflow could be mapped"),
        *(column for measure in (*_MEASURES, _GAIN) for column in _mean_and_error(measure)),
    ],
    further_columns=_VARIED,
)

TABLES = [MEASURES, SUMMARY]
