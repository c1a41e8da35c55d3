"""`simulate`: a study with a known truth, streamed to ordinary files."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.commands.simulate.inputs import RealCells, RealGenotypes, usable_genes
from cellqtl.commands.simulate.settings import SimulateSettings
from cellqtl.commands.simulate.thin import gene_totals, write_thinned
from cellqtl.errors import InputError
from cellqtl.io.genes.annotation import locate_genes, read_annotation
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.simulation import files
from cellqtl.simulation.counts import draw_blocks
from cellqtl.simulation.design import cell_table, draw_pools, numbered
from cellqtl.simulation.eqtls import Eqtls, may_have_eqtl, plant_eqtls
from cellqtl.simulation.genome import place_genes, simulate_chromosomes
from cellqtl.simulation.population import Population, draw_gene_means
from cellqtl.simulation.streams import stream
from cellqtl.simulation.study import TECHNOLOGIES, Study
from cellqtl.study.positions import matching_builds

BULK = "bulk.bed"


@dataclass(frozen=True)
class Simulation:
    cells: Path
    """An h5ad file whose cells have a `donor`, a `run`, a `cell_type` and, unless they are real, a `sex`."""
    genotypes: Path | list[Path]
    """A PLINK .bed file, or the user's own files."""
    genes: Path
    truth: Path
    bulk: Path | None


def simulate(*, progress: Progress | None = None, **options: Any) -> Simulation:
    """Simulate a study, or plant eQTLs in real cells. The keywords are the flags of `cellqtl simulate`."""
    settings = SimulateSettings.resolve(**options)
    made = files.files_in(settings.out)
    bulk = None if settings.bulk == "none" else settings.out / BULK
    outputs = [made.cells, made.genes, made.truth, *([bulk] if bulk else [])]
    if not settings.genotypes:
        outputs += [made.genotypes.with_suffix(suffix) for suffix in (".bed", ".bim", ".fam")]
    with Launch("simulate", settings, progress) as launch:
        simulator = _Simulator(settings)
        launch.write(simulator.work, inputs=simulator.inputs(), outputs=[path.name for path in outputs])
    return Simulation(made.cells, settings.genotypes or made.genotypes, made.genes, made.truth, bulk)


class _Simulator:
    def __init__(self, settings: SimulateSettings) -> None:
        self.settings = settings
        self.real = RealCells(settings) if settings.like or settings.thin else None
        self.genotypes = RealGenotypes(settings) if settings.genotypes else None
        self.annotation = read_annotation(settings.genes) if settings.genes else None
        if self.genotypes and self.annotation is not None:
            matching_builds(self.annotation, settings.genes, self.genotypes.dataset, read_variants=True)

    def inputs(self) -> dict[str, Any]:
        inputs: dict[str, Any] = {"genes": self.settings.genes} if self.settings.genes else {}
        if self.real:
            inputs["thin" if self.settings.thin else "like"] = self.real.cells.files
        return inputs | ({"genotypes": self.genotypes.dataset.files} if self.genotypes else {})

    def work(self, session: Session) -> None:
        session.folder.staged.mkdir(parents=True, exist_ok=True)
        study = TECHNOLOGIES[self.settings.technology]
        if self.real and self.settings.like:
            study = self.real.estimate(study, session.progress)
        chosen = {field.name: getattr(self.settings, field.name, None) for field in fields(Study)}
        study = study.changed(**{name: value for name, value in chosen.items() if value is not None})
        if self.real and self.settings.thin:
            self._thin(session, study, self.real)
        else:
            self._draw(session, study)

    def _draw(self, session: Session, study: Study) -> None:
        if self.genotypes and not (self.settings.n_donors or self.real):
            n = len(self.genotypes.dataset.donors)
            study = study.changed(
                n_donors=max(n - (study.bulk_donors or (n + 1) // 2), 2) if study.bulk == "independent" else n
            )
        genes = self._random_places(study) if self.annotation is None else self._choose_genes(study, self.annotation)
        study = study.changed(n_genes=len(genes))
        means, pools, donors = draw_gene_means(study), draw_pools(study), self._donors(study)
        eqtls = self._plant(session, study, genes, may_have_eqtl(means), donors)
        population, staged = Population(study, pools, means, eqtls), files.files_in(session.folder.staged)
        n_cells, n_written = int(pools.n_cells.sum()), 0
        with session.stage("cells"), files.writing_counts(staged.cells, genes) as append:
            for block in draw_blocks(population, threads=self.settings.threads):
                append(block)
                n_written += block.shape[0]
                session.progress("Drawing cells", n_written / n_cells)
        files.write_cell_table(staged.cells, cell_table(study, pools, donors))
        files.write_gtf(staged.genes, genes)
        if study.bulk_range:
            names = [donors[donor] for donor in study.bulk_range]
            files.write_phenotype_bed(session.folder.staged / BULK, population.bulk_expression(), genes, names)
        # An open-ended bin has no number in JSON.
        session.record["study"] = json.loads(json.dumps(asdict(study)), parse_constant=lambda _: None)
        session.record["simulated"] |= {"cells": n_cells, "genes": len(genes)}

    def _thin(self, session: Session, study: Study, real: RealCells) -> None:
        ids = real.cells.genes["gene_id"].tolist()
        study = real.with_cell_types(study).changed(n_donors=len(real.labels.donors), n_genes=len(ids))
        # Cells that were simulated with this seed must not get their own genotypes, and with them their eQTLs, again.
        study = study.changed(seed=int(stream(study.seed, "dealing").integers(2**31)))
        if self.annotation is None:
            # Shuffled, so that a file's order of genes does not make neighbours of those that are expressed alike.
            genes = self._random_places(study).iloc[stream(study.seed, "order").permutation(len(ids))]
            genes = genes.assign(gene_name=ids).reset_index(drop=True)
        else:
            genes = locate_genes(ids, self.annotation, alternative_ids=real.cells.alternative_ids)
        genes = usable_genes(genes.assign(gene_id=ids), self.genotypes, study)
        staged, donors = files.files_in(session.folder.staged), self._donors(study)
        files.write_gtf(staged.genes, genes)
        totals = gene_totals(real, session.progress)
        columns = genes.index.to_numpy()[totals[genes.index] > 0]
        eqtls = self._plant(session, study, genes.loc[columns], may_have_eqtl(totals)[columns], donors)
        with session.stage("cells"):
            write_thinned(
                staged.cells, real, eqtls, columns[eqtls.genes], donors, seed=study.seed, progress=session.progress
            )
        session.record["simulated"] |= {"cells": int(real.type_sizes.sum()), "genes": len(ids)}

    def _random_places(self, study: Study) -> pd.DataFrame:
        return usable_genes(self.genotypes.place_genes(study), None, study) if self.genotypes else place_genes(study)

    def _choose_genes(self, study: Study, annotation: pd.DataFrame) -> pd.DataFrame:
        genes = usable_genes(annotation.drop_duplicates("gene_id", keep=False), self.genotypes, study)
        if (self.settings.n_genes or 0) > len(genes):
            raise InputError(
                f"--n-genes is {study.n_genes}, but {self.settings.genes} has {len(genes)} genes on chromosomes 1 to 22"
                " with variants nearby. Ask for fewer."
            )
        chosen = stream(study.seed, "genes").permutation(len(genes))[: study.n_genes]
        return genes.iloc[np.sort(chosen)].reset_index(drop=True)

    def _donors(self, study: Study) -> list[str]:
        return self.genotypes.draw_donors(study) if self.genotypes else numbered("donor", study.n_genotyped)

    def _plant(
        self, session: Session, study: Study, genes: pd.DataFrame, eligible: np.ndarray, donors: list[str]
    ) -> Eqtls:
        """Writes the truth, and any simulated genotypes."""
        staged = files.files_in(session.folder.staged)
        if self.genotypes:
            chromosomes = self.genotypes.chromosomes(donors)
        else:
            chromosomes = files.written_to_plink(staged.genotypes, simulate_chromosomes(study, genes), donors)
        with session.stage("genotypes"):
            eqtls = plant_eqtls(study, genes, eligible, chromosomes)
        eqtls.truth.to_csv(staged.truth, sep="\t", index=False)
        session.record["simulated"] = {"donors": study.n_donors, "eqtls": len(eqtls.genes)}
        return eqtls
