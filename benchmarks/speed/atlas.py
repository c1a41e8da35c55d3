"""A study of OneK1K's size, simulated and run with the defaults: the time of each stage, and the peak memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from benchmarks.shared.pages import table
from benchmarks.speed import studies

STUDY = {
    "n_donors": 982,
    "cells_per_sample": 1135,
    "n_genes": 20_000,
    "n_chromosomes": 22,
    "variants_per_mb": 1750,
    # Roughly OneK1K's shares: two large types of T cells, and a tail of rare ones.
    "cell_types": [36, 16, 13, 10, 6.5, 5, 4, 3, 2, 1.5, 1.2, 0.8, 0.6, 0.4],
}
STAGES = {
    "checking and fingerprinting the inputs": ["checking"],
    "pseudobulk": ["pseudobulk"],
    "kinship, covariates and factors": ["genotypes", "covariates", "choosing_factors"],
    "mapping": ["mapping"],
    "the cell types together": ["joint_tests", "borrowing"],
    "merging, swaps and summaries": ["merging", "sample_swaps", "summarising"],
}


def paragraphs(work: Path, *, cores: Sequence[int]) -> Iterator[str]:
    study = studies.simulate(work / "atlas", **STUDY)
    outcome = studies.run(study, cores, ("conditional", "finemap", "effects"))
    record, genes = outcome.record, outcome.genes
    planted = pd.read_csv(study / "truth.tsv", sep="\t").set_index(["cell_type", "gene_id"]).index
    egenes = genes[genes["is_egene"]].set_index(["cell_type", "gene_id"]).index
    yield (
        f"{record['cells']['n_cells']:,} simulated cells of {STUDY['n_donors']} donors in {len(record['cell_types'])} "
        f"cell types, with {STUDY['n_genes']:,} genes and {record['genotypes']['n_variants']:,} variants, of which "
        f"{genes['n_variants'].mean():,.0f} a window pass the filters. With the defaults, the run took "
        f"**{outcome.cost.wall_seconds / 60:.1f} minutes and {outcome.cost.peak_bytes / 1e9:.1f} GB**: {len(genes):,} "
        f"gene tests, and {genes['n_variants'].sum() / 1e6:.0f} million pairs in {outcome.pair_bytes / 1e9:.1f} GB. "
        f"Of {len(egenes):,} own calls, {1 - egenes.isin(planted).mean():.1%} were false. `check`'s estimates of "
        f"memory and disk are {studies.estimates_over_truth(study, outcome, cores)} times the real ones."
    )
    yield table(
        [
            {"stage": name, "seconds": f"{sum(record['seconds'][stage] for stage in stages):.0f}"}
            for name, stages in STAGES.items()
        ]
    )
    minutes = {name: cost.wall_seconds / 60 for name, cost in outcome.analyses.items()}
    yield (
        f"Then {', '.join(f'`{name}` took {value:.1f}' for name, value in minutes.items())} minutes, which makes "
        f"**{outcome.cost.wall_seconds / 60 + sum(minutes.values()):.1f} minutes** in all."
    )
