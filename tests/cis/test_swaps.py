import numpy as np
import pandas as pd
import pytest
from small_study import SmallStudy

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.cis import swaps
from cellqtl.results.tables import SWAPS


@pytest.fixture
def study(tmp_path):
    """With 100 strong, independent eQTLs."""
    study, rng = SmallStudy(tmp_path), np.random.default_rng(1)
    study.calls = rng.binomial(2, 0.4, study.calls.shape).astype(np.float32)
    causal = np.arange(100) * 12
    donor = pd.Index(study.donors).get_indexer(study.samples["donor"])
    values = 2 * study.calls[causal][:, donor] + rng.normal(size=(100, len(donor)))
    names = pd.Index([f"G{number}" for number in causal], name="gene_id")
    study.phenotypes = pd.DataFrame(values, index=names, columns=study.samples["sample"])
    start = study.positions[causal]
    study.genes = pd.DataFrame(
        {"gene_id": names, "chrom": study.chroms[causal], "start": start, "end": start + 100, "strand": "+"}
    )
    return study


def flags_of(result):
    table = pd.read_csv(result.folder / "sample_swaps.tsv", sep="\t")
    assert list(table.columns) == SWAPS.names
    return list(table[["sample", "donor", "best_donor", "reciprocal"]].itertuples(index=False, name=None))


def mislabel(study):
    """D30 and D31 are swapped, and D59's only sample passes as D5's third."""
    study.samples.loc[[30, 31, 59], "donor"] = "D31", "D30", "D5"


PLANTED = [("S31", "D30", "D31", True), ("S30", "D31", "D30", True), ("S59", "D5", "D59", False)]


def test_a_clean_study_has_no_flags_despite_missing_and_wrong_calls(study):
    study.calls[:120, 3] = (study.calls[:120, 3] + 1) % 3
    study.calls[:, 4][np.arange(1200) % 36 > 0] = np.nan
    result = study.map(kinship="none")
    assert flags_of(result) == []
    assert result.record["sample_swaps"]["status"] == "none_found"
    assert "had there been one" in result.record["sample_swaps"]["note"]
    assert not any("mislabelled" in warning for warning in result.record["warnings"])


def test_planted_swaps_are_named_with_one_warning(study):
    mislabel(study)
    result = study.map()
    assert flags_of(result) == PLANTED
    assert result.record["sample_swaps"].items() >= {"status": "flagged", "n_flagged": 3, "n_candidates": 60}.items()
    assert sum("mislabelled" in warning for warning in result.record["warnings"]) == 1


def test_order_threads_and_blocks_change_nothing(study, monkeypatch):
    mislabel(study)
    first = study.map(threads=1)
    study.phenotypes, study.samples = study.phenotypes.iloc[::-1, ::-1], study.samples[::-1]
    study.calls, study.donors = study.calls[:, ::-1], study.donors[::-1]
    monkeypatch.setattr(swaps, "_CANDIDATES_PER_BLOCK", 7)
    second = study.map(threads=2)
    assert (first.folder / SWAPS.file).read_bytes() == (second.folder / SWAPS.file).read_bytes()
    assert first.record["sample_swaps"] == second.record["sample_swaps"]


def test_donors_without_expression_are_capped(study, monkeypatch):
    study.samples = study.samples.drop([56, 57, 58])
    monkeypatch.setattr(swaps, "_MOST_OTHER_DONORS", 1)
    assert study.map().record["sample_swaps"].items() >= {"n_candidates": 58, "n_donors_not_tried": 2}.items()


def test_genes_that_share_variants_are_too_few_to_tell(study):
    mislabel(study)
    originals = np.arange(100) % 3 * 30
    study.genes = study.genes.iloc[originals].assign(gene_id=study.phenotypes.index)
    study.phenotypes[:] = study.phenotypes.to_numpy()[originals]
    result = study.map()
    assert result.genes["is_egene"].all()
    assert flags_of(result) == []
    assert result.record["sample_swaps"].items() >= {"status": "too_few_eqtls", "n_eqtls": 3}.items()


def test_no_egenes(study):
    study.phenotypes[:] = np.random.default_rng(0).normal(size=study.phenotypes.shape)
    result = study.map(fdr=1e-4)
    assert flags_of(result) == []
    assert result.record["sample_swaps"]["note"].startswith("Too few eQTLs")


def test_a_run_pools_cell_types_into_a_row_per_sample(tmp_path):
    cohort = simulate_cohort(
        n_donors=60, n_genes=200, variants_per_mb=40, repeated_share=0, egene_share=0.7, mean_effect=0.6
    )
    exchange = {"donor01": "donor02", "donor02": "donor01"}
    cohort.cells["donor"] = cohort.cells["donor"].astype(str).replace(exchange).astype("category")
    files = write_cohort(cohort, tmp_path)
    inputs = {"genotypes": files.genotypes, "genes": files.genes, "out": tmp_path / "out"}
    result = cellqtl.run(files.cells, donor="donor", run="run", cell_type="cell_type", **inputs)
    assert [flag[1:] for flag in flags_of(result)] == [(*pair, True) for pair in exchange.items()]
