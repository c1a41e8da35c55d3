"""Who is in which run, with how many cells of each type."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellqtl.simulation.streams import stream
from cellqtl.simulation.study import Study

MIX_CONCENTRATION = 30  # of the Dirichlet distribution of a sample's shares of cell types


@dataclass(frozen=True)
class Pools:
    """The samples of a study. A sample is one donor in one sequencing run."""

    donor: np.ndarray  # of each sample
    run: np.ndarray  # of each sample
    n_cells: np.ndarray  # samples x cell types
    is_male: np.ndarray  # of each genotyped donor


def draw_pools(study: Study) -> Pools:
    """Deal the donors into runs, and draw each sample's number of cells of each type."""
    rng = stream(study.seed, "pools")
    donor, run = _pool_donors(rng, study.n_donors, study.donors_per_run, study.repeated_share)
    size = np.ceil(rng.gamma(study.cells_shape, study.cells_per_sample / study.cells_shape, len(donor))).astype(int)
    mix = rng.dirichlet(MIX_CONCENTRATION * type_shares(study), len(donor))
    return Pools(donor, run, rng.multinomial(size, mix), rng.random(study.n_genotyped) < 0.5)


def type_shares(study: Study) -> np.ndarray:
    """Each cell type's share of the cells. The shares sum to 1."""
    return np.array(study.cell_types) / sum(study.cell_types)


def type_names(study: Study) -> list[str]:
    """The names of the cell types, which are numbered unless the study gives names."""
    return list(study.type_names) or numbered("type", len(study.cell_types))


def cell_table(study: Study, pools: Pools, donors: list[str]) -> pd.DataFrame:
    """Donor, run, cell type and sex by barcode. Cells are ordered by sample, then by type."""
    group = np.repeat(np.arange(pools.n_cells.size), pools.n_cells.ravel())
    sample, cell_type = np.divmod(group, len(study.cell_types))
    columns = {
        "donor": (pools.donor[sample], donors),
        "run": (pools.run[sample], numbered("run", pools.run.max() + 1)),
        "cell_type": (cell_type, type_names(study)),
        "sex": (pools.is_male[pools.donor[sample]].astype(int), ["female", "male"]),
    }
    labels = {
        name: pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object)).remove_unused_categories()
        for name, (codes, levels) in columns.items()
    }
    return pd.DataFrame(labels, index=pd.Index(numbered("cell", len(group)), dtype=object))


def numbered(prefix: str, n: int) -> list[str]:
    """The names `prefix1` to `prefixN`, padded with zeros so that they sort in order."""
    width = len(str(n))
    return [f"{prefix}{number:0{width}}" for number in range(1, n + 1)]


def _pool_donors(
    rng: np.random.Generator, n_donors: int, donors_per_run: int, repeated_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's donor and run. Second samples go to later runs, so that no donor is in a run twice."""
    first = rng.permutation(n_donors)
    second = rng.choice(n_donors, round(repeated_share * n_donors), replace=False)
    first_run = np.arange(n_donors) // donors_per_run
    second_run = first_run[-1] + 1 + np.arange(len(second)) // donors_per_run
    return np.concatenate([first, second]), np.concatenate([first_run, second_run])
