"""`simulate`: a study with a known truth, streamed to ordinary files."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.commands.simulate.inputs import RealCells, RealGenotypes, usable_genes
from cellqtl.commands.simulate.settings import SimulateSettings
from cellqtl.commands.simulate.tables import TRUE_INTERACTIONS, TRUTH, SimulateDetails
from cellqtl.commands.simulate.thin import gene_totals, write_thinned
from cellqtl.errors import InputError
from cellqtl.io.genes.annotation import locate_genes, read_annotation
from cellqtl.running.session import InputFiles, Launch, Progress, Session
from cellqtl.simulation import files
from cellqtl.simulation.contexts import Contexts
from cellqtl.simulation.counts import draw_blocks
from cellqtl.simulation.design import cell_table, draw_pools, numbered
from cellqtl.simulation.eqtls import Eqtls, may_have_eqtl, plant_eqtls
from cellqtl.simulation.genome import place_genes, simulate_chromosomes
from cellqtl.simulation.population import Population, draw_gene_means
from cellqtl.simulation.streams import stream
from cellqtl.simulation.study import TECHNOLOGIES, Study
from cellqtl.study.positions import matching_builds

_BULK_FILE = "bulk.bed"


@dataclass(frozen=True)
class Simulation:
    """The files that `simulate` wrote."""

    cells: Path
    """An h5ad file whose cells have a `donor`, a `run`, a `cell_type` and, unless they are real, a `sex`."""
    genotypes: Path | list[Path]
    """A PLINK .bed file, or the user's own files."""
    genes: Path
    """A GTF file."""
    truth: Path
    """The table of planted eQTLs."""
    bulk: Path | None
    """The bulk study's expression, as a BED file for `map`, if one was asked for."""


def simulate(*, progress: Progress | None = None, **options: object) -> Simulation:
    """Simulate a study with known eQTLs, or plant eQTLs in real cells.

    The model follows splatPop (Azodi et al. 2021): a gene's mean varies between donors and runs, an eQTL multiplies it,
    and each cell's counts are gamma-Poisson. `like` estimates the parameters from real cells. `thin` keeps the real
    cells, and plants eQTLs by removing counts. The result depends on `seed`, and never on `threads`.

    Returns
    -------
    Simulation
        The paths of the files, which `run` takes as they are.
    """
    settings = SimulateSettings.resolve(**options)
    paths = files.files_in(settings.out)
    outputs = [paths.cells, paths.genes, paths.truth]
    bulk = None if settings.bulk == "none" else settings.out / _BULK_FILE
    if bulk:
        outputs.append(bulk)
    if settings.states or settings.conditions:
        outputs.append(settings.out / TRUE_INTERACTIONS.file)
    if not settings.genotypes:
        outputs += [paths.genotypes.with_suffix(suffix) for suffix in (".bed", ".bim", ".fam")]
    with Launch("simulate", settings, progress) as launch:
        simulator = _Simulator(settings)
        launch.write(simulator.work, inputs=simulator.input_files(), outputs=[path.name for path in outputs])
    return Simulation(paths.cells, settings.genotypes or paths.genotypes, paths.genes, paths.truth, bulk)


class _Simulator:
    """Makes a study from whichever real cells, genotypes and annotation were given, and simulates the rest."""

    def __init__(self, settings: SimulateSettings) -> None:
        self.settings = settings
        self.real_cells = RealCells(settings) if settings.like or settings.thin else None
        self.genotypes = RealGenotypes(settings) if settings.genotypes else None
        self.annotation = read_annotation(settings.genes) if settings.genes else None
        if self.genotypes and self.annotation is not None:
            matching_builds(self.annotation, settings.genes, self.genotypes.dataset, read_variants=True)

    def input_files(self) -> InputFiles:
        inputs: dict[str, object] = {"genes": self.settings.genes} if self.settings.genes else {}
        if self.real_cells:
            inputs["thin" if self.settings.thin else "like"] = self.real_cells.cells.files
        if self.genotypes:
            inputs["genotypes"] = self.genotypes.dataset.files
        return inputs

    def work(self, session: Session) -> SimulateDetails:
        session.folder.staged.mkdir(parents=True, exist_ok=True)
        # The flags override what real cells show, and that overrides the technology's preset.
        study = TECHNOLOGIES[self.settings.technology]
        if self.real_cells and self.settings.like:
            study = self.real_cells.estimate(study, session.progress)
        flags = {field.name: getattr(self.settings, field.name, None) for field in fields(Study)}
        study = study.changed(**{name: value for name, value in flags.items() if value is not None})
        if self.real_cells and self.settings.thin:
            return self._thin_cells(session, study, self.real_cells)
        return self._draw_cells(session, study)

    def _draw_cells(self, session: Session, study: Study) -> SimulateDetails:
        if self.genotypes and not (self.settings.n_donors or self.real_cells):
            # All genotyped donors are used. An independent bulk study takes half of them, unless its size is given.
            n_donors = len(self.genotypes.dataset.donors)
            if study.bulk == "independent":
                n_donors = max(n_donors - (study.bulk_donors or (n_donors + 1) // 2), 2)
            study = study.changed(n_donors=n_donors)
        genes = self._place_genes(study) if self.annotation is None else self._choose_genes(study, self.annotation)
        study = study.changed(n_genes=len(genes))
        means, pools, donors = draw_gene_means(study), draw_pools(study), self._donors(study)
        eqtls = self._plant_eqtls(session, study, genes, may_have_eqtl(means), donors)
        population, staged = Population(study, pools, means, eqtls), files.files_in(session.folder.staged)
        contexts = Contexts(study, pools, eqtls) if study.has_contexts else None
        n_cells, n_written = int(pools.n_cells.sum()), 0
        with session.stage("cells"), files.writing_counts(staged.cells, genes) as append:
            for block in draw_blocks(population, contexts, threads=self.settings.threads):
                append(block)
                n_written += block.shape[0]
                session.progress("Drawing cells", n_written / n_cells)
        cells = cell_table(study, pools, donors)
        if contexts:
            files.write_cell_table(staged.cells, cells.assign(**contexts.columns()), contexts.states)
            TRUE_INTERACTIONS.write(eqtls.dynamic, session.folder.staged)
        else:
            files.write_cell_table(staged.cells, cells)
        files.write_gtf(staged.genes, genes)
        if study.bulk_range:
            names = [donors[number] for number in study.bulk_range]
            files.write_phenotype_bed(session.folder.staged / _BULK_FILE, population.bulk_expression(), genes, names)
        counts = {"donors": study.n_donors, "eqtls": len(set(eqtls.genes)), "cells": n_cells, "genes": len(genes)}
        # An open-ended bin has an infinite bound, for which JSON has no number.
        parameters = json.loads(json.dumps(asdict(study)), parse_constant=lambda _: None)
        return SimulateDetails(simulated=counts, study=parameters)

    def _thin_cells(self, session: Session, study: Study, real: RealCells) -> SimulateDetails:
        ids = real.cells.genes["gene_id"].tolist()
        study = real.with_cell_types(study).changed(n_donors=len(real.labels.donors), n_genes=len(ids))
        # Cells that were simulated with this seed must not get their own genotypes, and with them their eQTLs, again.
        study = study.changed(seed=int(stream(study.seed, "dealing").integers(2**31)))
        if self.annotation is None:
            # Shuffled, so that a file's order of genes does not make neighbours of those that are expressed alike.
            genes = self._place_genes(study).iloc[stream(study.seed, "order").permutation(len(ids))]
            genes = genes.assign(gene_name=ids).reset_index(drop=True)
        else:
            genes = locate_genes(ids, self.annotation, alternative_ids=real.cells.alternative_ids)
        genes = usable_genes(genes.assign(gene_id=ids), self.genotypes, study)  # indexed by their columns of counts
        staged, donors = files.files_in(session.folder.staged), self._donors(study)
        files.write_gtf(staged.genes, genes)
        totals = gene_totals(real, session.progress)
        expressed = genes.index.to_numpy()[totals[genes.index] > 0]
        eqtls = self._plant_eqtls(session, study, genes.loc[expressed], may_have_eqtl(totals)[expressed], donors)
        with session.stage("cells"):
            columns = expressed[eqtls.genes]
            write_thinned(staged.cells, real, eqtls, columns, donors, seed=study.seed, progress=session.progress)
        n_cells = int(real.cell_type_sizes.sum())
        counts = {"donors": study.n_donors, "eqtls": len(set(eqtls.genes)), "cells": n_cells, "genes": len(ids)}
        return SimulateDetails(simulated=counts)

    def _place_genes(self, study: Study) -> pd.DataFrame:
        """Genes at random places."""
        return usable_genes(self.genotypes.place_genes(study), None, study) if self.genotypes else place_genes(study)

    def _choose_genes(self, study: Study, annotation: pd.DataFrame) -> pd.DataFrame:
        """A random choice of the annotation's genes, in its order."""
        genes = usable_genes(annotation.drop_duplicates("gene_id", keep=False), self.genotypes, study)
        if self.settings.n_genes and self.settings.n_genes > len(genes):
            raise InputError(
                f"--n-genes is {study.n_genes}, but {self.settings.genes} has {len(genes)} genes on chromosomes 1 to 22"
                " with variants nearby. Ask for fewer."
            )
        chosen = stream(study.seed, "genes").permutation(len(genes))[: study.n_genes]
        return genes.iloc[np.sort(chosen)].reset_index(drop=True)

    def _donors(self, study: Study) -> list[str]:
        return self.genotypes.draw_donors(study) if self.genotypes else numbered("donor", study.n_genotyped)

    def _plant_eqtls(
        self, session: Session, study: Study, genes: pd.DataFrame, eligible: np.ndarray, donors: list[str]
    ) -> Eqtls:
        """Choose the causal variants, and write the truth and any simulated genotypes."""
        staged = files.files_in(session.folder.staged)
        if self.genotypes:
            chromosomes = self.genotypes.chromosomes(donors)
        else:
            chromosomes = files.written_to_plink(staged.genotypes, simulate_chromosomes(study, genes), donors)
        with session.stage("genotypes", task="Planting eQTLs"):
            eqtls = plant_eqtls(study, genes, eligible, chromosomes)
        # The truth is an input of `compare`, so its IDs stay as the cells spell them, with no guard for spreadsheets.
        TRUTH.select(eqtls.truth).to_csv(staged.truth, sep="\t", index=False)
        return eqtls
