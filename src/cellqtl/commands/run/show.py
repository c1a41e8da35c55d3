"""What `run`, `map` and `merge` print."""

from collections.abc import Iterator
from typing import Any

from cellqtl.cis.cluster.shards import Shard
from cellqtl.reporting.text import text_table
from cellqtl.results.folder import REPORT, is_own_report


def summary(result: Any) -> Iterator[str]:
    if isinstance(result, Shard):
        yield (f"Shard {result.number}/{result.n_shards} is done. Once all are, run: cellqtl merge {result.folder}")
        return
    record, folder = result.record, result.folder
    cell_types = record["cell_types"]
    yield text_table(
        ["cell type", "donors", "samples", "factors", "genes tested", "not tested", "eGenes"],
        [
            [
                name,
                own["n_donors"],
                own["n_samples"],
                own.get("n_factors", 0),
                tested,
                sum(own["genes"].values()) - tested,
                own["n_egenes"],
            ]
            for name, own in cell_types.items()
            for tested in [own["genes"].get("tested", 0)]
        ],
    )
    n_egenes = sum(own["n_egenes"] for own in cell_types.values())
    level = record["settings"]["fdr"]
    if record["settings"]["fdr_method"] == "local":
        yield (f"eGenes have a pair with a local FDR under {level}. Their count does not control the FDR over genes.")
    else:
        yield (f"{'eGenes have' if n_egenes else 'There are no eGenes: no gene has'} a q-value of at most {level}.")
    if record["settings"]["shuffle_donors"]:
        yield ("This is a negative control with shuffled genotypes, in which there should be none.")
    yield (f"The results are in {folder}; genes.tsv gives the reason for each gene that was not tested.")
    if is_own_report(folder / REPORT):
        yield (f"Open {folder / REPORT} to see what was found, and whether to trust it.")
