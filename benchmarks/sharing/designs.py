"""The simulated cohorts on which borrowing is judged."""

from dataclasses import dataclass
from pathlib import Path

import cellqtl
from benchmarks.shared.jobs import prepare
from cellqtl.commands.simulate.command import Simulation

COHORT = {
    "technology": "demo",
    "depth": 0.3,
    "mean_effect": 0.15,
    "n_donors": 200,
    "cells_per_sample": 360,
    "egene_share": 0.45,
    "cell_types": [36, 20, 14, 10, 7, 6, 4, 3],
    "effect_sd": 0.3,
    "type_correlation": 1,
}
MOSTLY_SHARED = COHORT | {"lineages": 3, "lineage_share": 0.2, "specific_share": 0.15}
THIRTY_TYPES = {"cell_types": [0.92**rank for rank in range(30)], "lineages": 6, "cells_per_sample": 900}
TENX = {"technology": "10x", "depth": 10}


@dataclass(frozen=True)
class Design:
    options: dict[str, object]
    """Keywords for `cellqtl.simulate`."""
    has_real_genotypes: bool = True
    """Whether the genotypes are GEUVADIS's of chromosome 22, or else simulated."""

    def simulate(self, folder: Path, *, n_genes: int, seed: int, work: Path | str) -> Simulation:
        genotypes = [prepare("A", work).genotypes] if self.has_real_genotypes else []
        return cellqtl.simulate(**self.options, genotypes=genotypes, n_genes=n_genes, seed=seed, out=folder)


DESIGNS = {
    "mostly shared": Design(MOSTLY_SHARED),
    "mostly specific": Design(MOSTLY_SHARED | {"lineage_share": 0.3, "specific_share": 0.6}),
    "no sharing": Design(COHORT | {"specific_share": 1}),
    "opposite signs, other variants": Design(MOSTLY_SHARED | {"opposite_share": 0.2, "distinct_share": 0.2}),
    "10x": Design(MOSTLY_SHARED | TENX, has_real_genotypes=False),
    "30 types": Design(MOSTLY_SHARED | THIRTY_TYPES),
    "50 donors": Design(MOSTLY_SHARED | {"n_donors": 50}),
}


def genotype_file(files: Simulation) -> Path:
    """The one file of genotypes, be it real or simulated."""
    return files.genotypes[0] if isinstance(files.genotypes, list) else files.genotypes


def run_on(files: Simulation, folder: Path, **options: object) -> cellqtl.Result:
    """A run of the simulated cohort, with the defaults but for `options`."""
    inputs = {"cells": files.cells, "genotypes": files.genotypes, "genes": files.genes}
    return cellqtl.run(**inputs, donor="donor", run="run", cell_type="cell_type", out=folder, **options)
