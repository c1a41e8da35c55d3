"""Tests one gene batch's genes in all their cell types together, and keeps their evidence for the model of sharing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.association.covariance import Basis, Design, scaled_kinship
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.permutations import Permutations
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import scan_genes
from cellqtl.association.structure import fit_genotype_covariance
from cellqtl.association.tails.donor_scale import donor_scales
from cellqtl.borrowing.candidates import Window
from cellqtl.borrowing.evidence import Evidence, summarise_gene
from cellqtl.borrowing.joint_test import joint_p, weights_of_sum
from cellqtl.borrowing.scores import GeneScores, adjusted_scores
from cellqtl.cis.batch_genotypes import BatchGenotypes, read_batch
from cellqtl.cis.joint.scores import DonorScores
from cellqtl.cis.plan import GeneBatch
from cellqtl.models.cell_type import CellTypeWithDesign
from cellqtl.models.model import observed_genotype_covariance
from cellqtl.running.checkpoints import array_column, arrays_of
from cellqtl.significance.gene_level import distance_penalties
from cellqtl.significance.gene_test import evaluate_gene
from cellqtl.study.join import Study


@dataclass(frozen=True)
class PooledCellTypes:
    """What the joint tests of all genes share."""

    cell_type: CellTypeWithDesign
    """All cell types as one: every donor once, and the genes that were tested in any."""
    basis: Basis
    """That of a linear model with one sample a donor and only an intercept."""
    scores: list[DonorScores]
    p_genes: pd.DataFrame
    """The run's gene-level p-values, by gene ID and cell type. NaN where a gene was not tested."""


@dataclass(frozen=True)
class JointTests:
    """The outcome of all batches, for the genes that have a variant which passes the filters among all donors."""

    genes: pd.DataFrame
    """`gene_id`, `p_joint`, `p_shared`, and `sum_lead`: if the sum did best, its lead's row of the genotypes, or -1."""
    evidence: Evidence
    leads: np.ndarray
    """Genes x (the lead, then each cell type's own): their rows of the genotypes."""
    frequencies: np.ndarray
    """The same variants' frequencies of the effect allele."""
    signs: np.ndarray
    """For the same variants: -1 where the effect allele is not the minor one, which `evidence` counts, and else 1."""


def pool_cell_types(scores: dict[str, DonorScores], tested: pd.DataFrame, study: Study) -> PooledCellTypes:
    """Pool the donors and genes of all cell types. `tested` has the rows of `genes.tsv` that were tested."""
    p_genes = tested.pivot(index="gene_id", columns="cell_type", values="p_gene")[list(scores)]
    genes = study.genes.loc[study.gene_order]
    genes = genes[genes["gene_id"].isin(p_genes.index) & (genes["status"] == "")].copy()
    donors = sorted({donor for of_cell_type in scores.values() for donor in of_cell_type.donors})
    basis = Basis(Design(np.arange(len(donors)), np.full((len(donors), 1), len(donors) ** -0.5)), 0.0)
    kinship = study.relatedness.kinship(donors)
    if kinship is not None:
        kinship = scaled_kinship(kinship, basis.design.donor_of_sample)
    covariance = replace(fit_genotype_covariance(observed_genotype_covariance(donors, study), kinship), matrix=kinship)
    samples = pd.DataFrame({"donor": donors})
    pooled = CellTypeWithDesign("all cell types", genes, samples, donors, {}, basis.design, covariance)
    return PooledCellTypes(pooled, basis, list(scores.values()), p_genes)


def joint_batch(batch: GeneBatch, *, pool: PooledCellTypes, study: Study) -> pa.Table:
    """A row for each gene that has a variant, which `read_joint_tests` reads back."""
    genotypes = read_batch(batch, pool.cell_type, study)
    gene_ids = genotypes.genes["gene_id"]
    if gene_ids.empty:
        return pa.table({})
    region, permutations = genotypes.region_and_permutations(pool.cell_type, study)
    evidence = Evidence.blank(len(gene_ids), len(pool.scores))
    evidence.p_gene[:] = pool.p_genes.loc[gene_ids]
    types_of_genes = [np.flatnonzero(is_tested) for is_tested in evidence.is_tested]
    genes = [
        GeneScores(gene.scores[types], gene.information[types], gene.covariance[types[:, None], types])
        for gene, types in zip(_scores_of(gene_ids, pool), types_of_genes, strict=True)
    ]
    leads = np.zeros((len(genes), 1 + len(pool.scores)), np.intp)
    for number, window in enumerate(_windows(genes, genotypes, region, study)):
        places = summarise_gene(genes[number], window, permutations.genotypes.axes, evidence, number)
        leads[number, np.append(0, 1 + types_of_genes[number])] = window.variants[places]

    tests = _joint_tests(genes, evidence, genotypes, region, permutations, pool.basis, study)
    p_joint, p_shared, sum_leads = map(np.array, zip(*tests, strict=True))
    rows = batch.variants[genotypes.failed_filter == 0]
    by_variant = {"frequencies": genotypes.frequency[leads], "signs": region.sign[leads]}
    columns = {name: array_column(values) for name, values in (vars(evidence) | by_variant).items()}
    # These two need more digits than single precision has.
    columns |= {"leads": array_column(rows[leads], np.int64), "p_gene": array_column(evidence.p_gene, np.float64)}
    by_gene = {"p_joint": p_joint, "p_shared": p_shared, "sum_lead": np.where(sum_leads >= 0, rows[sum_leads], -1)}
    return pa.table({"gene_id": gene_ids.tolist(), **by_gene, **columns})


def read_joint_tests(checkpoints: Sequence[Path], n_types: int) -> JointTests:
    """Join the tables of `joint_batch`."""
    tables = [pq.ParquetFile(path).read() for path in checkpoints]
    table = pa.concat_tables(table for table in tables if len(table))
    blank = Evidence.blank(1, n_types)
    shapes = {field.name: getattr(blank, field.name).shape[1:] for field in fields(blank)}
    evidence = Evidence(**{name: arrays_of(table[name]).reshape(-1, *shape) for name, shape in shapes.items()})
    genes = table.select(["gene_id", "p_joint", "p_shared", "sum_lead"]).to_pandas()
    return JointTests(genes, evidence, *(arrays_of(table[name]) for name in ("leads", "frequencies", "signs")))


def _scores_of(gene_ids: pd.Series, pool: PooledCellTypes) -> list[GeneScores]:
    """The genes' scores in all cell types, among all donors."""
    donors = pd.Index(pool.cell_type.donors)
    values = np.zeros((2, len(gene_ids), len(pool.scores), len(donors)))
    for number, of_cell_type in enumerate(pool.scores):
        values[:, :, number, donors.get_indexer(pd.Index(of_cell_type.donors))] = of_cell_type.of(gene_ids)
    return adjusted_scores(values[0], values[1], pool.cell_type.genotype_covariance)


def _windows(
    genes: Sequence[GeneScores], genotypes: BatchGenotypes, region: RegionGenotypes, study: Study
) -> Iterator[Window]:
    """Each gene's window. Of variants with the same genotypes, the one nearest to the TSS stands for all."""
    spans = genotypes.windows
    rows = [region.rows_of(span) for span in spans]
    products = region.products((gene.scores.T for gene in genes), rows)
    for number, (span, gene_rows, gene_products) in enumerate(zip(spans, rows, products, strict=True)):
        variants = np.arange(span.start, span.stop)
        distances = np.abs(genotypes.distances(number, variants))
        weights = np.ones(len(variants))
        if study.settings.gene_test == "distance":
            weights = np.exp(-distance_penalties(distances, genotypes.frequency[variants]) / 2)
        row_of_variant = region.row_of_variant[variants] - gene_rows.start
        row_weights = np.bincount(row_of_variant, weights / weights.sum(), len(gene_rows))
        # The distances fall and then rise, which a stable sort does in linear time. The last one written stays.
        farthest_first = np.argsort(-distances, kind="stable")
        variant_of_row = np.zeros(len(gene_rows), np.intp)
        variant_of_row[row_of_variant[farthest_first]] = variants[farthest_first]
        used = np.flatnonzero(row_weights)
        yield Window(region.dosages, variant_of_row[used], row_weights[used], gene_products[used])


def _joint_tests(
    genes: Sequence[GeneScores],
    evidence: Evidence,
    genotypes: BatchGenotypes,
    region: RegionGenotypes,
    permutations: Permutations,
    basis: Basis,
    study: Study,
) -> Iterator[tuple[float, float, int]]:
    """Each gene's `p_joint`, its `p_shared`, and the lead of the summed scores if they did best, or else -1."""
    settings = study.settings
    # The summed scores are tested as a phenotype without covariates.
    sums = np.array([weights_of_sum(gene.covariance) @ gene.scores for gene in genes])
    models = fit_null_models([basis], sums, restricted=True)
    scans = scan_genes(region, models, genotypes.windows, likelihood_ratio=False)
    scales = donor_scales(models, permutations.genotypes)
    for number, (gene, model, scan, scale) in enumerate(zip(genes, models, scans, scales, strict=True)):
        p_types = evidence.p_gene[number][~np.isnan(evidence.p_gene[number])]
        if len(p_types) == 1:
            yield p_types[0], np.nan, -1
            continue
        test = evaluate_gene(
            scan,
            model,
            permutations,
            genotypes.generator(number, settings.seed),
            distances=genotypes.distances(number, scan.variants),
            frequencies=genotypes.frequency[scan.variants],
            weigh_by_distance=settings.gene_test == "distance",
            likelihood_ratio=False,
            scale=scale,
        )
        # The curve starts near a gene-level p-value of 0.25, which the permutations show without extrapolation.
        p_gene, p_nominal = test.threshold_curve[:, 0]
        p_joint, sum_is_best = joint_p(test.p_gene, p_types, gene.covariance, max(p_gene / p_nominal, 1))
        yield p_joint, test.p_gene, scan.variants[test.lead] if sum_is_best else -1
