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
from cellqtl.io.genotypes import open_genotypes
from cellqtl.running.session import Progress
from cellqtl.samples.cell_labels import label_cells
from cellqtl.simulation.estimation import Moments, estimate_design, estimate_expression
from cellqtl.simulation.genome import Chromosome, genes_at
from cellqtl.simulation.streams import stream
from cellqtl.simulation.study import Study

AUTOSOMES = [str(number) for number in range(1, 23)]


class RealCells:
    def __init__(self, settings: SimulateSettings) -> None:
        self.cells = open_cells(settings.like or settings.thin, layer=settings.layer)
        self.labels = label_cells(self.cells, donor=str(settings.donor), run=settings.run, cell_type=settings.cell_type)
        self.samples = self.labels.samples.assign(run=self.labels.samples.get("run", "run1"))
        self.type_sizes = self.samples.groupby("cell_type")["n_cells"].sum()

    def for_each_block(
        self, visit: Callable[[sparse.csr_array, np.ndarray], None], progress: Callable[[float], None]
    ) -> None:
        """Pass on the counts and the numbers of the cells that have every label."""

        def visit_labelled(block: Block) -> None:
            labelled = np.flatnonzero(self.labels.sample_of_cell[block.lines] >= 0)
            if len(labelled):
                visit(block.to_csr(len(self.cells.genes))[labelled], block.start + labelled)

        self.cells.for_each_block(visit_labelled, whole_cells=True, progress=progress)

    def estimate(self, base: Study, progress: Progress) -> Study:
        """The design comes from all cells, and the laws of counts from the commonest cell type."""
        sizes = self.samples.groupby(["donor", "run"], as_index=False)[["n_cells"]].sum()
        study = estimate_design(base, *(sizes[name].to_numpy() for name in ("donor", "run", "n_cells")))
        chosen = (self.samples["cell_type"] == self.type_sizes.idxmax()).to_numpy()
        row_of_cell = np.where(chosen, np.cumsum(chosen) - 1, -1)[self.labels.sample_of_cell]
        moments = Moments(chosen.sum(), len(self.cells.genes))
        self.for_each_block(
            lambda counts, cells: moments.add(counts, row_of_cell[cells]), partial(progress, "Estimating")
        )
        return self.with_cell_types(estimate_expression(study, moments, pd.factorize(self.samples["run"][chosen])[0]))

    def with_cell_types(self, study: Study) -> Study:
        return replace(study, cell_types=tuple(self.type_sizes.tolist()), type_names=tuple(self.type_sizes.index))


class RealGenotypes:
    def __init__(self, settings: SimulateSettings) -> None:
        self.dataset = open_genotypes(settings.genotypes, threads=settings.threads)
        self.autosomes = {key: rows for key, rows in self.dataset.chromosomes.items() if key in AUTOSOMES}
        if not self.autosomes:
            raise InputError(f"{settings.genotypes[0]} has no variants on chromosomes 1 to 22, where eQTLs are put.")
        self.positions = self.dataset.variants["pos"].to_numpy()

    def draw_donors(self, study: Study) -> list[str]:
        """A random choice, in random order."""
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
        rows = np.sort(
            rng.choice(np.concatenate([np.arange(r.start, r.stop) for r in self.autosomes.values()]), study.n_genes)
        )
        return genes_at(rng, np.array(self.dataset.variants["chrom"].take(rows).to_pylist()), self.positions[rows])

    def are_near(self, genes: pd.DataFrame, reach: int) -> np.ndarray:
        """Which genes have a variant within `reach`."""
        near, tss = np.zeros(len(genes), bool), genes["tss"].to_numpy()
        for key, rows in self.autosomes.items():
            here, positions = (genes["chrom"] == key).to_numpy(), self.positions[rows.start : rows.stop]
            near[here] = np.searchsorted(positions, tss[here] - reach) < np.searchsorted(positions, tss[here] + reach)
        return near

    def chromosomes(self, donors: list[str]) -> Iterator[Chromosome]:
        columns = pd.Index(self.dataset.donors).get_indexer(pd.Index(donors))
        for key, rows in self.autosomes.items():
            variants = self.dataset.variants.slice(rows.start, len(rows)).to_pandas()
            variants = variants.rename(columns={"effect_allele": "alt", "other_allele": "ref"})
            yield Chromosome(key, variants, partial(self._read, rows.start, columns))

    def _read(self, first: int, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.dataset.read(first + rows, columns)


def usable_genes(genes: pd.DataFrame, genotypes: RealGenotypes | None, study: Study) -> pd.DataFrame:
    """The genes on autosomes that have variants in reach, with chromosomes named by their keys."""
    usable = genes.assign(chrom=genes["chrom"].map(chromosome_key))
    usable = usable[usable["chrom"].isin(AUTOSOMES)]
    if genotypes:
        usable = usable[genotypes.are_near(usable, study.reach)]
    if usable.empty:
        raise InputError(
            f"None of the {len(genes):,} genes is placed by --genes on chromosomes 1 to 22"
            f"{' near a variant of --genotypes' if genotypes else ''}. Give an annotation that matches."
        )
    return usable
