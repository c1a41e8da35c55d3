"""How the cost of a whole run grows with cells, variants and donors."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.shared.pages import table
from benchmarks.speed import studies

BASE = {
    "n_donors": 500,
    "repeated_share": 0.25,
    "cells_per_sample": 200,
    "cell_types": 1,
    "n_genes": 1000,
    "n_chromosomes": 4,
    "variants_per_mb": 2500,
}
CHANGES = {
    "the base": {},
    "ten times the cells": {"cells_per_sample": 2000},
    "ten times the variants": {"variants_per_mb": 25_000},
    "twice the donors": {"n_donors": 1000},
    "eight times the donors": {"n_donors": 4000},
    "20,000 donors, with fewer cells each": {"n_donors": 20_000, "cells_per_sample": 40},
}


def study_of(name: str, work: Path) -> Path:
    return studies.simulate(work / "scaling" / name.replace(" ", "-"), **BASE | CHANGES[name])


def paragraphs(work: Path, *, cores: Sequence[int], changes: Sequence[str] = tuple(CHANGES)) -> Iterator[str]:
    rows, base = [], None
    for name in changes:
        outcome = studies.run(study := study_of(name, work), cores)
        cost, record, base = outcome.cost, outcome.record, base or outcome.cost
        (cell_type,) = record["cell_types"].values()
        rows.append(
            {
                "study": name,
                "samples": f"{cell_type['n_samples']:,}",
                "cells": f"{record['cells']['n_cells']:,}",
                "variants": f"{record['genotypes']['n_variants']:,}",
                "wall s": f"{cost.wall_seconds:.1f}",
                "CPU s": f"{cost.cpu_seconds:.1f}",
                "peak GB": f"{cost.peak_bytes / 1e9:.2f}",
                "CPU ratio": f"{cost.cpu_seconds / base.cpu_seconds:.1f}",
                "`check`: memory, disk": studies.estimates_over_truth(study, outcome, cores),
            }
        )
    yield (
        f"One `cellqtl run` with the defaults on each simulated study. The base has {BASE['n_donors']} donors, one "
        f"cell type and {BASE['n_genes']:,} genes at {studies.GENES_PER_MB} per Mb. The last column has `check`'s "
        "estimates over what the run took."
    )
    yield table(rows)
