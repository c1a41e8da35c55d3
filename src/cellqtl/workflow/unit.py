"""Maps one unit of work and writes its part of the result."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.association.covariance import Basis
from cellqtl.association.donor_level import at_donor_level
from cellqtl.association.donor_scale import scales_of_genes
from cellqtl.association.null_model import NullModel
from cellqtl.association.scan import Scan, scan_genes
from cellqtl.genetics.filters import FILTER_REASONS
from cellqtl.significance.gene_test import GeneTest, evaluate_gene
from cellqtl.workflow.cell_type import CellType
from cellqtl.workflow.columns import PAIRS, TESTS
from cellqtl.workflow.folder import read_json, replacing, write_json
from cellqtl.workflow.join import Study
from cellqtl.workflow.plan import Unit
from cellqtl.workflow.report_loci import strongest_loci
from cellqtl.workflow.unit_genotypes import UnitGenotypes, read_unit


@dataclass(frozen=True)
class Part:
    """A unit's files. The summary is written last."""

    chromosome: str
    summary: Path
    candidates: Path
    pairs: Path | None

    def sizes(self) -> list[int | None]:
        return [path.stat().st_size if path and path.exists() else None for path in (self.candidates, self.pairs)]

    @property
    def done(self) -> bool:
        """A power cut can leave files that are renamed but short, so the summary has their sizes."""
        summary = read_json(self.summary)
        return summary is not None and summary["sizes"] == self.sizes()


@dataclass(frozen=True)
class _Gene:
    gene_id: str
    model: NullModel
    scan: Scan
    distances: np.ndarray
    test: GeneTest


def map_unit(unit: Unit, part: Part, cell_type: CellType, bases: Sequence[Basis], study: Study) -> None:
    genotypes = read_unit(unit, cell_type, study, as_mapped=True)
    genes = list(_test_genes(genotypes, cell_type, bases, study))

    new = unit.variants >= unit.first_new_variant
    counts = np.bincount(genotypes.reason[new], minlength=len(FILTER_REASONS)).tolist()
    summary = {
        "variants": dict(zip(FILTER_REASONS, counts, strict=True)),
        "imputed_calls": int(genotypes.n_imputed[new[genotypes.reason == 0]].sum()),
        "tests": [_test_row(gene) for gene in genes],
        "loci": strongest_loci([(g.gene_id, g.scan, g.test) for g in genes], genotypes.variants["pos"].to_numpy()),
    }
    if genes:
        pairs_of = partial(_pairs_table, cell_type.name, genes, _with_dictionaries(genotypes.variants))
        if part.pairs is not None:
            write_pairs(pairs_of([slice(None)] * len(genes)), part.pairs)
        write_pairs(_with_verdicts(pairs_of([gene.test.candidates for gene in genes]), genes), part.candidates)
    write_json(summary | {"sizes": part.sizes()}, part.summary)


def _test_genes(genotypes: UnitGenotypes, cell_type: CellType, bases: Sequence[Basis], study: Study) -> Iterator[_Gene]:
    """The unit's genes that have a variant to test."""
    settings, genes = study.settings, genotypes.genes
    if genes.empty:
        return
    likelihood_ratio = settings.test == "lrt"
    kind = cell_type.models_for(settings.test)
    rows = genes["row"].to_numpy()
    stretch, permutations = genotypes.engine(cell_type, study)
    models = kind.fit(bases, rows)
    scans = scan_genes(stretch, models, genotypes.windows, likelihood_ratio=likelihood_ratio)
    scales = scales_of_genes(models, permutations.genotypes)
    for gene, (gene_id, model, scan, scale) in enumerate(zip(genes["gene_id"], models, scans, scales, strict=True)):
        if len(scan.variants) == 0:
            continue
        if kind.donor_level:
            scan = at_donor_level(scan, model, scale)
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
        if reported := kind.reported(rows[gene], scan, stretch, slice(None) if settings.pairs else test.candidates):
            if reported.p_nominal is not scan.p_nominal:  # no threshold on those tells which pairs are significant
                test = replace(test, threshold_curve=test.threshold_curve * [[1], [np.nan]])
            scan = reported
        yield _Gene(gene_id, model, scan, distances, test)


def _test_row(gene: _Gene) -> dict[str, Any]:
    values = len(gene.scan.variants), gene.test.p_gene, *gene.model.variance_shares, gene.test.effective_donors
    curve = gene.test.threshold_curve.tolist()
    return dict(zip(TESTS, values, strict=True)) | {"gene_id": gene.gene_id, "threshold_curve": curve}


def _with_dictionaries(variants: pa.Table) -> dict[str, Any]:
    """The variants' columns of the pairs. Text is in dictionaries, so that none is copied per pair."""
    columns = {name: variants[name].to_numpy().astype(PAIRS[name]) for name in ("pos", "effect_allele_freq")}
    text = "variant_id", "chrom", "effect_allele", "other_allele"
    return columns | {name: variants[name].combine_chunks().dictionary_encode() for name in text}


def _pairs_table(cell_type: str, genes: list[_Gene], variants: dict[str, Any], chosen: Sequence[Any]) -> pa.Table:
    """`chosen` indexes each gene's scan."""

    def joined(values: Iterable[np.ndarray], dtype: type = np.float64) -> np.ndarray:
        return np.concatenate([own[rows] for own, rows in zip(values, chosen, strict=True)], dtype=dtype)

    variant = joined((gene.scan.variants for gene in genes), np.int32)
    gene_number = joined((np.broadcast_to(n, len(gene.distances)) for n, gene in enumerate(genes)), np.int32)
    columns = {
        "cell_type": pa.DictionaryArray.from_arrays(np.zeros(len(variant), np.int32), [cell_type]),
        "gene_id": pa.DictionaryArray.from_arrays(gene_number, [gene.gene_id for gene in genes]),
        "tss_distance": joined((gene.distances for gene in genes), np.int64),
    }
    columns |= {name: joined(getattr(gene.scan, name) for gene in genes) for name in ("beta", "se", "p_nominal")}
    columns |= {name: column.take(variant) for name, column in variants.items()}
    return pa.table({name: columns[name] for name in PAIRS})


def _with_verdicts(candidates: pa.Table, genes: list[_Gene]) -> pa.Table:
    candidates = candidates.append_column("p_adjusted", [np.concatenate([gene.test.p_adjusted for gene in genes])])
    return candidates.append_column(
        "is_lead", [np.concatenate([gene.test.candidates == gene.test.lead for gene in genes])]
    )


def write_pairs(pairs: pa.Table, path: Path) -> None:
    text = [column.name for column in pairs.schema if pa.types.is_dictionary(column.type)]
    # Columns that cannot be null are a quarter quicker to write.
    pairs = pa.table(pairs.columns, schema=pa.schema([column.with_nullable(False) for column in pairs.schema]))
    with replacing(path) as temporary:
        # Without Arrow's own schema, readers get plain text columns, whatever each file's dictionaries were.
        pq.write_table(
            pairs,
            temporary,
            use_dictionary=text,
            write_statistics=["gene_id", "pos"],
            write_batch_size=65_536,
            store_schema=False,
        )
