"""What `run`, `map` and `merge` print."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cellqtl.reporting.text import text_table
from cellqtl.results.files import REPORT, is_own_report
from cellqtl.results.result import Result

if TYPE_CHECKING:
    from cellqtl.cis.cluster.shards import Shard


def summary(outcome: "Result | Shard") -> Iterator[str]:
    folder = outcome.folder
    if not isinstance(outcome, Result):
        yield f"Shard {outcome.number}/{outcome.n_shards} is done. Once all are, run: cellqtl merge {folder}"
        return
    counts, settings = outcome.summary, outcome.settings
    n_genes = [sum(cell_type["genes"].values()) for cell_type in outcome.record["cell_types"].values()]
    counts.insert(5, "n_not_tested", n_genes - counts["n_tested"])
    headings = ["cell type", "donors", "samples", "factors", "genes tested", "not tested", "eGenes"]
    yield text_table(headings, counts.to_numpy(object).tolist())
    if settings.fdr_method == "local":
        yield f"eGenes have a pair with a local FDR under {settings.fdr}. This does not control the FDR over genes."
    elif counts["n_egenes"].any():
        yield f"eGenes have a q-value of at most {settings.fdr}."
    else:
        yield f"There are no eGenes: no gene has a q-value of at most {settings.fdr}."
    if settings.shuffle_donors:
        yield "This is a negative control with shuffled genotypes, in which there should be no eGenes."
    yield f"The results are in {folder}; genes.tsv gives the reason for each gene that was not tested."
    if is_own_report(folder / REPORT):
        yield f"Open {folder / REPORT} to see what was found, and whether to trust it."
