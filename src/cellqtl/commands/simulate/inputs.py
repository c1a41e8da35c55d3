"""A user's own cells, genotypes and annotation, as the simulator takes them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from cellqtl.commands.simulate.settings import SimulateSettings
from cellqtl.errors import InputError
from cellqtl.io.cells import open_cells
from cellqtl.io.chromosomes import chromosome_key
from cellqtl.io.counts.blocks import Block
from cellqtl.io.genotypes.dataset import open_genotypes
from cellqtl.running.session import Progress
from cellqtl.samples.cell_labels import label_cells
from cellqtl.simulation.estimation import Moments, estimate_design, estimate_expression
from cellqtl.simulation.genome import Chromosome, genes_at
from cellqtl.simulation.streams import stream
from cellqtl.simulation.study import Study

AUTOSOMES = [str(number) for number in range(1, 23)]


class RealCells:
    """The cells of --like or --thin, with their donors, runs and cell types."""

    def __init__(self, settings: SimulateSettings) -> None:
        self.cells = open_cells(settings.like or settings.thin, layer=settings.layer)
        self.labels = label_cells(self.cells, donor=str(settings.donor), run=settings.run, cell_type=settings.cell_type)
        self.samples = self.labels.samples.assign(run=self.labels.samples.get("run", "run1"))
        self.cell_type_sizes = self.samples.groupby("cell_type")["n_cells"].sum()

    def for_each_block(
        self, visit: Callable[[sparse.csr_array, np.ndarray], None], progress: Callable[[float], None]
    ) -> None:
        """Call `visit` with each block's counts (cells x genes) and its cells' numbers, without unlabelled cells."""

        def visit_labelled(block: Block) -> None:
            labelled = np.flatnonzero(self.labels.sample_of_cell[block.lines] >= 0)
            if len(labelled):
                visit(block.to_csr(len(self.cells.genes))[labelled], block.start + labelled)

        self.cells.for_each_block(visit_labelled, whole_cells=True, progress=progress)

    def estimate(self, base: Study, progress: Progress) -> Study:
        """A study like these cells: the design of them all, and the distribution of the commonest type's counts."""
        sizes = self.samples.groupby(["donor", "run"], as_index=False)[["n_cells"]].sum()
        study = estimate_design(base, *(sizes[name].to_numpy() for name in ("donor", "run", "n_cells")))
        is_commonest = (self.samples["cell_type"] == self.cell_type_sizes.idxmax()).to_numpy()
        row_of_sample = np.where(is_commonest, np.cumsum(is_commonest) - 1, -1)
        row_of_cell = row_of_sample[self.labels.sample_of_cell]
        moments = Moments(is_commonest.sum(), len(self.cells.genes))
        self.for_each_block(
            lambda counts, cells: moments.add(counts, row_of_cell[cells]), partial(progress, "Reading cells")
        )
        run_of_row, _ = pd.factorize(self.samples["run"][is_commonest])
        return self.with_cell_types(estimate_expression(study, moments, run_of_row))

    def with_cell_types(self, study: Study) -> Study:
        """The study with these cells' types, in their proportions."""
        sizes = self.cell_type_sizes
        return replace(study, cell_types=tuple(sizes.tolist()), type_names=tuple(sizes.index))


class RealGenotypes:
    """The autosomes of --genotypes, in place of simulated ones."""

    def __init__(self, settings: SimulateSettings) -> None:
        self.dataset = open_genotypes(settings.genotypes, threads=settings.threads)
        self.autosomes = {key: rows for key, rows in self.dataset.chromosomes.items() if key in AUTOSOMES}
        if not self.autosomes:
            raise InputError(f"{settings.genotypes[0]} has no variants on chromosomes 1 to 22, where eQTLs are put.")
        self.positions = self.dataset.variants["pos"].to_numpy()

    def draw_donors(self, study: Study) -> list[str]:
        """As many genotyped donors as the study needs, in random order."""
        donors = self.dataset.donors
        if study.n_genotyped > len(donors):
            raise InputError(
                f"The study needs {study.n_genotyped} donors, but {self.dataset.files[0]} has {len(donors)}. "
                "Ask for fewer, or leave --genotypes out."
            )
        return [donors[column] for column in stream(study.seed, "donors").permutation(len(donors))[: study.n_genotyped]]

    def place_genes(self, study: Study) -> pd.DataFrame:
        """Genes that begin at randomly chosen variants."""
        rng = stream(study.seed, "genes")
        candidates = np.concatenate([np.arange(rows.start, rows.stop) for rows in self.autosomes.values()])
        rows = np.sort(rng.choice(candidates, study.n_genes))
        return genes_at(rng, np.array(self.dataset.variants["chrom"].take(rows).to_pylist()), self.positions[rows])

    def have_variants(self, genes: pd.DataFrame, reach: int) -> np.ndarray:
        """Whether each gene has a variant within `reach` of its TSS."""
        near, tss = np.zeros(len(genes), bool), genes["tss"].to_numpy()
        for key, rows in self.autosomes.items():
            here, positions = (genes["chrom"] == key).to_numpy(), self.positions[rows.start : rows.stop]
            near[here] = np.searchsorted(positions, tss[here] - reach) < np.searchsorted(positions, tss[here] + reach)
        return near

    def chromosomes(self, donors: list[str]) -> Iterator[Chromosome]:
        """Each autosome, with these donors' genotypes, which are read on demand."""
        columns = pd.Index(self.dataset.donors).get_indexer(pd.Index(donors))
        for key, rows in self.autosomes.items():
            variants = self.dataset.variants.slice(rows.start, len(rows)).to_pandas()
            variants = variants.rename(columns={"effect_allele": "alt", "other_allele": "ref"})
            yield Chromosome(key, variants, partial(self._read, rows.start, columns))

    def _read(self, first_row: int, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.dataset.read(first_row + rows, columns)


def usable_genes(genes: pd.DataFrame, genotypes: RealGenotypes | None, study: Study) -> pd.DataFrame:
    """The genes on autosomes that have variants in reach, with chromosomes named by their keys."""
    usable = genes.assign(chrom=genes["chrom"].map(chromosome_key))
    usable = usable[usable["chrom"].isin(AUTOSOMES)]
    if genotypes:
        usable = usable[genotypes.have_variants(usable, study.reach)]
    if usable.empty:
        place = "on chromosomes 1 to 22 near a variant of --genotypes" if genotypes else "on chromosomes 1 to 22"
        raise InputError(f"--genes places none of the {len(genes):,} genes {place}. Give an annotation that matches.")
    return usable
