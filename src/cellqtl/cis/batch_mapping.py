"""Maps one gene batch and writes its checkpoint of the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cellqtl.association.covariance import Basis
from cellqtl.association.scan import scan_genes
from cellqtl.association.tails.donor_scale import scales_of_genes
from cellqtl.association.tails.supported import supported_scan
from cellqtl.cis.batch_genotypes import BatchGenotypes, read_batch
from cellqtl.cis.batch_pairs import TestedGene, write_pairs_of_batch
from cellqtl.cis.plan import GeneBatch
from cellqtl.cis.report_loci import strongest_loci
from cellqtl.genetics.filters import FILTER_REASONS
from cellqtl.models.cell_type import CellType
from cellqtl.models.gene_models import holds_nominal_tests
from cellqtl.results.folder import replacing, write_json
from cellqtl.results.legacy_columns import TESTS
from cellqtl.results.record import read_json
from cellqtl.significance.gene_test import evaluate_gene
from cellqtl.study.join import Study
from cellqtl.study.only_genes import NOT_SELECTED


@dataclass(frozen=True)
class Checkpoint:
    """A gene batch's files. The summary is written last."""

    chromosome: str
    summary: Path
    candidates: Path
    pairs: Path | None

    @property
    def supported_p(self) -> Path:
        """For the local FDR: each pair's p-value from `supported_scan`, whichever nominal test is reported."""
        return self.summary.with_suffix(".npy")

    def sizes(self) -> list[int | None]:
        paths = self.candidates, self.pairs, self.supported_p
        return [path.stat().st_size if path and path.exists() else None for path in paths]

    @property
    def done(self) -> bool:
        """A power cut can leave files that are renamed but short, so the summary has their sizes."""
        summary = read_json(self.summary)
        return summary is not None and "loci" in summary and summary["sizes"] == self.sizes()


def map_batch(
    batch: GeneBatch, checkpoint: Checkpoint, cell_type: CellType, bases: Sequence[Basis], study: Study
) -> None:
    genotypes = read_batch(batch, cell_type, study, as_mapped=True)
    genes = list(_test_genes(genotypes, cell_type, bases, study))

    new = batch.variants >= batch.first_new_variant
    counts = np.bincount(genotypes.reason[new], minlength=len(FILTER_REASONS)).tolist()
    summary = {
        "variants": dict(zip(FILTER_REASONS, counts, strict=True)),
        "imputed_calls": int(genotypes.n_imputed[new[genotypes.reason == 0]].sum()),
        "tests": [_test_row(gene) for gene in genes],
        "loci": strongest_loci([(g.gene_id, g.scan, g.test) for g in genes], genotypes.variants["pos"].to_numpy()),
    }
    if genes:
        write_pairs_of_batch(
            cell_type.name, genes, genotypes.variants, pairs=checkpoint.pairs, candidates=checkpoint.candidates
        )
    if genes and study.settings.fdr_method == "local":
        _write_supported_p(genes, genotypes, study, checkpoint.supported_p)
    write_json(summary | {"sizes": checkpoint.sizes()}, checkpoint.summary)


def _write_supported_p(genes: list[TestedGene], genotypes: BatchGenotypes, study: Study, path: Path) -> None:
    scans = [gene.scan for gene in genes]
    if not holds_nominal_tests(study.settings):
        scans = [supported_scan(gene.scan, gene.model, genotypes.dosages, groups=genotypes.groups) for gene in genes]
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.save(file, np.concatenate([scan.p_nominal for scan in scans]))


def _test_genes(
    genotypes: BatchGenotypes, cell_type: CellType, bases: Sequence[Basis], study: Study
) -> Iterator[TestedGene]:
    """The gene batch's genes that have a variant to test."""
    settings, genes = study.settings, genotypes.genes
    if genes.empty:
        return
    likelihood_ratio = settings.test == "lrt"
    kind = cell_type.gene_models
    rows = genes["row"].to_numpy()
    region, permutations = genotypes.engine(cell_type, study)
    models = kind.fit(bases, rows)
    scans = scan_genes(region, models, genotypes.windows, likelihood_ratio=likelihood_ratio)
    scales = scales_of_genes(models, permutations.genotypes)
    for gene, (gene_id, model, scan, scale) in enumerate(zip(genes["gene_id"], models, scans, scales, strict=True)):
        if len(scan.variants) == 0 or genes["status"].iat[gene] == NOT_SELECTED:
            continue
        if holds_nominal_tests(settings):
            held_to = scale if kind.donor_level else None
            scan = supported_scan(scan, model, region.dosages, groups=genotypes.groups, scale=held_to)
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
            donor_level=kind.donor_level,
            scale=scale,
        )
        if reported := kind.reported(rows[gene], scan, region, slice(None) if settings.pairs else test.candidates):
            if reported.p_nominal is not scan.p_nominal:  # no threshold on those tells which pairs are significant
                test = replace(test, threshold_curve=test.threshold_curve * [[1], [np.nan]])
            scan = reported
        yield TestedGene(gene_id, model, scan, distances, test)


def _test_row(gene: TestedGene) -> dict[str, Any]:
    values = len(gene.scan.variants), gene.test.p_gene, *gene.model.variance_shares, gene.test.effective_donors
    curve = gene.test.threshold_curve.tolist()
    return dict(zip(TESTS, values, strict=True)) | {"gene_id": gene.gene_id, "threshold_curve": curve}
