"""Tests the genes of a gene batch, and keeps the outcome as a checkpoint, from which an interrupted run resumes."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa

from cellqtl.association.covariance import Basis, Design, basis_makers
from cellqtl.association.scan import scan_genes
from cellqtl.association.tails.donor_scale import donor_scales
from cellqtl.association.tails.supported import supported_scan
from cellqtl.cis.batch_genotypes import BatchGenotypes, read_batch
from cellqtl.cis.batch_pairs import TestedGene, write_all_pairs, write_candidates
from cellqtl.cis.joint.scores import score_table
from cellqtl.cis.loci import thinned_loci
from cellqtl.cis.plan import GeneBatch
from cellqtl.genetics.filters import FILTER_REASONS
from cellqtl.models.cell_type import CellType
from cellqtl.results.files import read_json, replacing, write_json
from cellqtl.running.checkpoints import write_checkpoint
from cellqtl.running.jobs import Job, Outcome, run_jobs
from cellqtl.significance.gene_test import evaluate_gene
from cellqtl.study.join import Study
from cellqtl.study.only_genes import NOT_SELECTED

_VARIANCE_SHARES = ["var_donor", "var_sampling", "var_residual"]
TEST_COLUMNS = ["gene_id", "n_variants", "p_gene", *_VARIANCE_SHARES, "effective_donors", "threshold_curve"]

GetBases = Callable[[], Sequence[Basis]]
"""Returns the eigenbases of a cell type's covariance, after waiting until they are built."""


class BatchSummary(TypedDict):
    variants: dict[str, int]
    """The variants that are in no earlier batch, by the first filter that they failed, or `kept`."""
    imputed_calls: int
    tests: list[list[object]]
    """Each tested gene's `TEST_COLUMNS`."""
    sizes: list[int | None]
    """The sizes of the checkpoint's other files, in bytes."""


@dataclass(frozen=True)
class Checkpoint:
    """A gene batch and the files that hold its outcome. The summary is written last."""

    batch: GeneBatch
    summary: Path
    pairs: Path
    """Written only if all pairs are wanted, or if the local FDR needs them."""

    @property
    def candidates(self) -> Path:
        return self.summary.with_suffix(".parquet")

    @property
    def supported_p(self) -> Path:
        """For the local FDR: each pair's p-value from `supported_scan`, whichever nominal test is reported."""
        return self.summary.with_suffix(".npy")

    @property
    def scores(self) -> Path:
        """For the cell types together: the tested genes' donor scores."""
        return self.summary.with_suffix(".scores")

    @property
    def loci(self) -> Path:
        """For the plots: the tested genes' `thinned_loci`."""
        return self.summary.with_suffix(".loci")

    def sizes(self) -> list[int | None]:
        paths = self.candidates, self.pairs, self.supported_p, self.scores, self.loci
        return [path.stat().st_size if path.exists() else None for path in paths]

    def is_done(self) -> bool:
        """Whether all the files are whole. A power cut can leave one that has its name but is short."""
        summary = read_json(self.summary)
        return summary is not None and summary["sizes"] == self.sizes()

    def read_summary(self) -> BatchSummary:
        return json.loads(self.summary.read_text())


def run_batches(
    work: Callable[[Job, GetBases], Outcome],
    jobs: Sequence[Job],
    design: Design,
    threads: int,
    progress: Callable[[float], None],
) -> list[Outcome]:
    """Run one cell type's jobs on threads, which first build the design's eigenbases.

    A thread that has no basis left to build begins a job, and reads its genotypes while the others finish theirs.
    """
    if not jobs:
        return []
    pool = ThreadPoolExecutor(threads)
    try:
        bases = [pool.submit(build) for build in basis_makers(design)]
        return run_jobs(lambda job: work(job, lambda: [basis.result() for basis in bases]), jobs, pool, progress)
    finally:
        pool.shutdown(cancel_futures=True)


def map_batch(checkpoint: Checkpoint, get_bases: GetBases, cell_type: CellType, study: Study) -> None:
    """Test the genes of the checkpoint's batch, and write its files."""
    batch, settings = checkpoint.batch, study.settings
    genotypes = read_batch(batch, cell_type, study, as_mapped=True)
    genes = list(_test_genes(genotypes, get_bases, cell_type, study))
    if genes:
        write_candidates(cell_type.name, genes, genotypes.variants, checkpoint.candidates)
        positions, passed = genotypes.variants["pos"].to_numpy(), batch.variants[genotypes.failed_filter == 0]
        write_checkpoint(thinned_loci(genes, positions, passed), checkpoint.loci)
        if settings.pairs or settings.fdr_method == "local":
            write_all_pairs(cell_type.name, genes, genotypes.variants, checkpoint.pairs)
        if settings.fdr_method == "local":
            _write_supported_p(genes, genotypes, study, checkpoint.supported_p)
        if settings.joins_cell_types:
            write_checkpoint(_scores(genes, genotypes, cell_type), checkpoint.scores)

    is_new = batch.variants >= batch.first_new_variant
    n_by_filter = np.bincount(genotypes.failed_filter[is_new], minlength=len(FILTER_REASONS))
    summary = BatchSummary(
        variants=dict(zip(FILTER_REASONS, n_by_filter.tolist(), strict=True)),
        imputed_calls=int(genotypes.n_imputed[is_new[genotypes.failed_filter == 0]].sum()),
        tests=[_test_row(gene) for gene in genes],
        sizes=checkpoint.sizes(),
    )
    write_json(summary, checkpoint.summary)


def _test_genes(
    genotypes: BatchGenotypes, get_bases: GetBases, cell_type: CellType, study: Study
) -> Iterator[TestedGene]:
    """Fit each gene's null model, test its variants, and make its gene-level test."""
    settings, genes = study.settings, genotypes.genes
    if genes.empty:
        return
    likelihood_ratio = settings.test == "lrt"
    gene_models = cell_type.gene_models
    rows, is_selected = genes["row"].to_numpy(), genes["status"].to_numpy() != NOT_SELECTED
    region, permutations = genotypes.region_and_permutations(cell_type, study)
    models = gene_models.fit(get_bases(), rows)
    scans = scan_genes(region, models, genotypes.windows, likelihood_ratio=likelihood_ratio)
    scales = donor_scales(models, permutations.genotypes)
    for gene, (gene_id, model, scan, scale) in enumerate(zip(genes["gene_id"], models, scans, scales, strict=True)):
        if len(scan.variants) == 0 or not is_selected[gene]:
            continue
        if settings.uses_supported_scan:
            nominal_scale = scale if gene_models.donor_level else None
            scan = supported_scan(scan, model, region.dosages, groups=genotypes.groups, scale=nominal_scale)
        distances = genotypes.distances(gene, scan.variants)
        test = evaluate_gene(
            scan,
            model,
            permutations,
            genotypes.generator(gene, settings.seed),
            distances=distances,
            frequencies=genotypes.frequency[scan.variants],
            weigh_by_distance=settings.gene_test == "distance",
            likelihood_ratio=likelihood_ratio,
            donor_level=gene_models.donor_level,
            scale=scale,
        )
        to_be_written = slice(None) if settings.pairs else test.candidates
        reported = gene_models.reported(rows[gene], scan, region, to_be_written) or scan
        if reported.p_nominal is not scan.p_nominal:
            # Significance was not judged by the p-values that are reported, so there is no threshold on them.
            p_genes = test.threshold_curve[0]
            test = replace(test, threshold_curve=np.array([p_genes, np.full(len(p_genes), np.nan)]))
        yield TestedGene(gene_id, model, reported, distances, test)


def _scores(genes: list[TestedGene], genotypes: BatchGenotypes, cell_type: CellType) -> pa.Table:
    rows = genotypes.genes.set_index("gene_id")["row"][[gene.gene_id for gene in genes]]
    leads = genotypes.dosages[[gene.scan.variants[gene.test.lead] for gene in genes]]
    return score_table(cell_type, rows, [gene.model for gene in genes], leads)


def _test_row(gene: TestedGene) -> list[object]:
    test, curve = gene.test, gene.test.threshold_curve.ravel().tolist()
    return [gene.gene_id, len(gene.distances), test.p_gene, *gene.model.variance_shares, test.effective_donors, curve]


def _write_supported_p(genes: list[TestedGene], genotypes: BatchGenotypes, study: Study, path: Path) -> None:
    scans = [gene.scan for gene in genes]
    if not study.settings.uses_supported_scan:
        scans = [supported_scan(gene.scan, gene.model, genotypes.dosages, groups=genotypes.groups) for gene in genes]
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.save(file, np.concatenate([scan.p_nominal for scan in scans]))
