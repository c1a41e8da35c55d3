import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cyvcf2 import VCF
from genotype_files import write_calls_as_vcf
from scipy import sparse
from small_study import pairs_of

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.cis import plan
from cellqtl.cli.main import main
from cellqtl.errors import InputError

PAIR = ["gene_id", "variant_id"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cohort = simulate_cohort(n_donors=50, n_genes=60, n_chromosomes=2, variants_per_mb=100, cells_per_sample=60)
    counts = cohort.counts.toarray()
    counts[cohort.cells["cell_type"] == "B_cell", 5] = 0  # so that the cell types test different genes
    files = write_cohort(replace(cohort, counts=sparse.csr_matrix(counts)), tmp_path_factory.mktemp("cohort"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "MOST_GENES", 4)
        options = {"donor": "donor", "cell_type": "cell_type", "permutations": 100, "threads": 1, "fdr": 0.3}
        return cellqtl.run(
            files.cells, genotypes=files.genotypes, genes=files.genes, **options, out=tmp_path_factory.mktemp("run")
        )


def read(path, **options):
    return pd.read_csv(path, sep="\t", float_precision="round_trip", **options)


def test_tensorqtl_has_every_pair_with_unstranded_distances(run):
    main(["export", str(run.folder), "--format", "tensorqtl"])
    folder = run.folder / "export-tensorqtl"
    written = pd.concat(map(pd.read_parquet, sorted(folder.glob("T_cell.cis_qtl_pairs.*.parquet"))))
    genes = run.genes.query("cell_type == 'T_cell' and status == 'tested'")
    pairs = run.pairs(cell_type="T_cell").merge(genes[["gene_id", "strand"]])
    assert set(pairs["strand"]) == {"+", "-"}
    assert written[["phenotype_id", "variant_id"]].to_numpy().tolist() == pairs[PAIR].to_numpy().tolist()
    np.testing.assert_array_equal(
        written["start_distance"], pairs["tss_distance"] * np.where(pairs["strand"] == "-", -1, 1)
    )
    np.testing.assert_allclose(
        written[["slope", "slope_se", "pval_nominal", "af"]],
        pairs[["beta", "se", "p_nominal", "effect_allele_freq"]],
        rtol=1e-6,
    )
    np.testing.assert_array_equal(read(folder / "T_cell.cis_qtl.txt.gz")[["pval_beta", "qval"]], genes[["p_gene", "q"]])


def test_the_catalogue_is_sorted_and_names_ref_only_when_known(run, tmp_path):
    unknown = read(cellqtl.export(run.folder, format="eqtl-catalogue", out=tmp_path / "a") / "T_cell.all.tsv.gz")
    assert unknown[["ref", "alt", "variant", "ac"]].isna().all(axis=None)
    table = read(
        cellqtl.export(run.folder, format="eqtl-catalogue", effect_is_alt=True, out=tmp_path / "b")
        / "T_cell.all.tsv.gz"
    )
    assert pd.MultiIndex.from_frame(table[["chromosome", "position"]]).is_monotonic_increasing
    ours = run.pairs(cell_type="T_cell")[["gene_id", "pos", "other_allele", "effect_allele", "beta", "se", "p_nominal"]]
    theirs = table[["gene_id", "position", "ref", "alt", "beta", "se", "pvalue"]]
    assert sorted(theirs.to_numpy().tolist()) == sorted(ours.to_numpy().tolist())


@pytest.mark.skipif(not shutil.which("tabix"), reason="needs tabix")
def test_tabix_reads_the_index(run):
    path = cellqtl.export(run.folder, format="eqtl-catalogue") / "T_cell.all.tsv.gz"
    table, rng = read(path), np.random.default_rng(0)
    for row in [0, len(table) - 1, *rng.integers(len(table), size=20)]:
        chrom, start = table["chromosome"][row], table["position"][row]
        end = start + rng.choice([0, 20_000, 10**7])
        found = subprocess.run(["tabix", path, f"{chrom}:{start}-{end}"], capture_output=True, text=True, check=True)
        wanted = table[(table["chromosome"] == chrom) & table["position"].between(start, end)]
        assert [float(line.split("\t")[9]) for line in found.stdout.splitlines()] == wanted["beta"].tolist()
        assert found.stderr == ""


def test_mashr_has_each_pair_in_every_cell_type_that_tested_it(run):
    folder, pairs = cellqtl.export(run.folder, format="mashr", n_random=2000), pairs_of(run)
    pairs["pair"] = pairs["gene_id"] + "|" + pairs["variant_id"]
    for subset, n_rows in {"strong": run.genes.query("is_egene")["gene_id"].nunique(), "random": 2000}.items():
        for name, column in {"Bhat": "beta", "Shat": "se"}.items():
            matrix = read(folder / f"{subset}_{name}.tsv.gz", index_col=0)
            assert len(matrix) == n_rows > 0
            wanted = pairs.pivot(index="pair", columns="cell_type", values=column).loc[matrix.index]
            pd.testing.assert_frame_equal(matrix, wanted, check_names=False)
    assert matrix.isna().any(axis=None)
    drawn = pairs["pair"].isin(matrix.index)
    assert pairs["p_nominal"][drawn].mean() == pytest.approx(pairs["p_nominal"].mean(), abs=0.03)


def test_tensorqtls_own_files_are_reproduced(study):
    theirs = Path(__file__).parents[2] / "validation" / "oracles" / "tensorqtl_layout"
    study.phenotypes = study.phenotypes.iloc[:, : len(study.donors)].set_axis(study.donors, axis=1)
    study.samples = study.covariates = None
    study.genes.loc[::2, ["start", "end", "strand"]] = [[tss - 50, tss, "-"] for tss in study.genes["start"][::2]]
    result = study.map(model="lm", gene_test="min-p", hwe=0, transform="none", window=200_000, threads=1)
    ours = cellqtl.export(result.folder, format="tensorqtl")
    for chrom in "12":
        found, wanted = (pd.read_parquet(side / f"all.cis_qtl_pairs.{chrom}.parquet") for side in (ours, theirs))
        found, wanted = (table.drop(columns="ma_samples") for table in (found.iloc[:, :-2], wanted))
        pd.testing.assert_frame_equal(found, wanted, rtol=1e-4, atol=1e-6)
    found, wanted = read(ours / "all.cis_qtl.txt.gz"), read(theirs / "all.cis_qtl.txt")
    assert list(found)[: wanted.shape[1]] == list(wanted)
    same = ["phenotype_id", "num_var", "pval_nominal"]
    pd.testing.assert_frame_equal(found[same], wanted[same], rtol=1e-3)


def test_the_catalogues_columns_and_a_vcfs_alleles(public_data, tmp_path):
    geuvadis = public_data / "geuvadis"
    vcf = geuvadis / "Geuvadis_chr1.vcf.gz"
    records = pd.read_csv(vcf, sep="\t", comment="#", header=None, usecols=[1, 3, 4], names=["position", "ref", "alt"])
    donors = VCF(str(vcf)).samples
    tss = int(records["position"].median())
    gene = {"#chr": "1", "start": tss - 1, "end": tss, "gene_id": "G"}
    gene |= dict(zip(donors, np.random.default_rng(0).normal(size=len(donors)), strict=True))
    pd.DataFrame([gene]).to_csv(tmp_path / "gene.bed", sep="\t", index=False)
    result = cellqtl.map(tmp_path / "gene.bed", genotypes=vcf, model="lm", threads=1, out=tmp_path / "out")
    table = read(cellqtl.export(result.folder, format="eqtl-catalogue") / "all.all.tsv.gz")
    assert list(table)[:-2] == list(read(public_data / "sumstats" / "FUSION_muscle_HMGCR_gene.tsv.gz", nrows=1))
    assert len(table.merge(records.drop_duplicates())) == len(table) > 0


def catalogue_of(result, **options):
    return read(cellqtl.export(result.folder, format="eqtl-catalogue", **options) / "all.all.tsv.gz")


def with_record(result, **changes):
    (result.folder / "run.json").write_text(json.dumps(result.record | changes))
    return result


def test_no_table_of_an_export_starts_a_cell_with_a_formula(study):
    names = {"G0": "=1+1", "G3": "@SUM(1)", "G6": "-a"}
    study.phenotypes, study.genes = study.phenotypes.rename(index=names), study.genes.replace(names)
    result = study.map(permutations=0)
    for name in ("tensorqtl", "eqtl-catalogue", "mashr"):
        for path in cellqtl.export(result.folder, format=name).glob("*.gz"):
            cells = read(path, dtype=str).stack()
            assert not cells.str.match("[=@]|-a").any()
            assert cells.str.startswith("'=1+1").any()


@pytest.mark.parametrize(
    ("chrom", "build", "n_alleles"),
    [("X", None, {100}), ("X", "GRCh38", {100, 120}), ("XY", None, {120}), ("Y", None, {20}), ("MT", None, {60})],
)
def test_allele_counts_follow_ploidy(study, chrom, build, n_alleles):
    study.chroms = np.where(study.chroms == "2", chrom, "1")
    study.genes["chrom"] = study.chroms[study.causal]
    result = with_record(study.map(permutations=0), sex={"n_males": 20, "n_females": 40}, builds={"genes": build})
    table = catalogue_of(result, effect_is_alt=True)
    own = table[table["chromosome"].astype(str) != "1"]
    assert set(own["an"]) == n_alleles
    assert set(table.drop(own.index)["an"]) == {120}
    if build:
        assert ((own["an"] == 120) == (own["position"] <= 2_781_479)).all()
    assert (np.abs(np.minimum(own["ac"], own["an"] - own["ac"]) - own["maf"] * own["an"]) <= 0.501).all()
    pairs = pd.read_parquet(cellqtl.export(result.folder, format="tensorqtl") / f"all.cis_qtl_pairs.{chrom}.parquet")
    assert abs(pairs["ma_count"].sum() / (own["maf"] * own["an"]).sum() - 1) < 0.02


def test_without_the_sexes_there_are_no_allele_counts_on_x(study):
    study.chroms[:], study.genes["chrom"] = "X", "X"
    study.positions = np.arange(1, len(study.chroms) + 1) * 2500
    result = with_record(study.map(permutations=0), sex=None)
    assert catalogue_of(result, effect_is_alt=True)[["ac", "an"]].isna().all(axis=None)
    folder = cellqtl.export(result.folder, format="tensorqtl")
    assert pd.read_parquet(folder / "all.cis_qtl_pairs.X.parquet")["ma_count"].isna().all()


@pytest.mark.parametrize("info", [".", "PR"])
def test_a_provisional_ref_is_not_exported_as_ref(study, tmp_path, info):
    vcf = write_calls_as_vcf(tmp_path / "g.vcf", study.calls[:100])
    declared = '##INFO=<ID=PR,Number=0,Type=Flag,Description="Provisional">\n#CHROM'
    vcf.write_text(vcf.read_text().replace("#CHROM", declared).replace("\t.\tGT\t", f"\t{info}\tGT\t"))
    named = catalogue_of(study.map(genotypes=vcf, permutations=0))[["ref", "alt", "variant", "ac"]].notna()
    assert (named == (info != "PR")).all(axis=None)


def test_every_pair_under_tensorqtls_threshold_is_significant(run, tmp_path):
    folder = cellqtl.export(run.folder, format="tensorqtl", out=tmp_path)
    egenes = read(folder / "T_cell.cis_qtl.txt.gz").query("qval <= 0.3")[["phenotype_id", "pval_nominal_threshold"]]
    pairs = pd.concat(map(pd.read_parquet, folder.glob("T_cell.*.parquet"))).merge(egenes)
    passing = pairs.query("pval_nominal <= pval_nominal_threshold")[["phenotype_id", "variant_id"]]
    significant = run.significant_pairs.query("cell_type == 'T_cell'")[PAIR]
    assert len(passing) > 0
    assert set(passing.itertuples(index=False)) <= set(significant.itertuples(index=False))


def test_a_position_past_the_end_of_a_tabix_index_is_refused(study):
    study.positions = study.positions + 2**29
    study.genes[["start", "end"]] += 2**29
    with pytest.raises(InputError, match=r"A tabix index cannot hold 1:\d+: it ends at position 536870912"):
        catalogue_of(study.map(permutations=0))
