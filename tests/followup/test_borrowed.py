"""Analyses that start from the calls of `sharing.tsv`."""

import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
from small_study import N_DONORS, N_GENES, SmallStudy

import cellqtl
from cellqtl.followup import analysis
from cellqtl.followup.borrowed import active_genes
from cellqtl.results.joint_tables import SHARING

KEYS = ["cell_type", "gene_id"]
WITH_EQTL = np.arange(0, N_GENES, 2)
SIGNS = np.resize([1, -1], len(WITH_EQTL))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    small = SmallStudy(tmp_path_factory.mktemp("borrowed"))
    small.calls[:] = np.random.default_rng(0).binomial(2, 0.4, small.calls.shape)
    return small


@pytest.fixture(scope="module")
def run(small):
    """Half of the genes have an eQTL in all three types. The rare type has too few donors to find most of them."""
    rng, counts, cells = np.random.default_rng(1), [], []
    for name, n_donors in {"A": N_DONORS, "B": N_DONORS, "rare": 24}.items():
        level = rng.normal(size=(N_DONORS, N_GENES + 40))  # genes without a position make the counts broad enough
        level[:, WITH_EQTL] += 1.2 * SIGNS * small.calls[small.causal[WITH_EQTL]].T
        counts.append(rng.poisson(np.repeat(30 * np.exp(0.2 * level[:n_donors]), 10, axis=0)))
        cells.append(pd.DataFrame({"donor": np.repeat(small.donors[:n_donors], 10), "type": name}))
    obs = pd.concat(cells, ignore_index=True).rename(index=str)
    var = pd.DataFrame(index=[*small.phenotypes.index, *(f"U{number}" for number in range(40))])
    anndata.AnnData(np.vstack(counts), obs=obs, var=var).write_h5ad(small.folder / "cells.h5ad")
    files = small.files()
    inputs = {"cells": small.folder / "cells.h5ad", "genotypes": files["genotypes"], "genes": files["genes"]}
    return cellqtl.run(**inputs, donor="donor", cell_type="type", n_factors=0, threads=1, out=small.folder / "run")


@pytest.fixture(scope="module")
def expected(run):
    """Each active call with the variant that it starts from."""
    active = SHARING.read(run.folder).query("is_active").set_index(KEYS)
    own_leads = run.genes.set_index(KEYS)["variant_id"].loc[active.index]
    is_moved = ~active["is_own_call"] & (active["variant_id"] != own_leads)
    assert is_moved.any() and active["is_own_call"].any()
    return active.assign(variant_id=own_leads.where(active["is_own_call"], active["variant_id"])).sort_index()


@pytest.fixture
def folder(run, tmp_path):
    return shutil.copytree(run.folder, tmp_path / "copy")


@pytest.fixture
def options(tmp_path):
    return {"borrowed": True, "out": tmp_path / "out", "threads": 1}


@pytest.fixture
def variants(small):
    return pd.DataFrame({"chrom": small.chroms, "pos": small.positions, "effect_allele": "A", "other_allele": "G"})


def write_ages(small, folder):
    ages = pd.DataFrame({"donor": small.donors, "age": np.random.default_rng(0).normal(size=N_DONORS)})
    ages.to_csv(folder / "ages.tsv", sep="\t", index=False)
    return folder / "ages.tsv"


def assert_starts_from(table, expected):
    assert table.set_index(KEYS)["variant_id"].sort_index().to_dict() == expected["variant_id"].to_dict()


def test_no_column_describes_another_variant(small, run, expected):
    genes = active_genes(run, run.folder / SHARING.file)
    assert_starts_from(genes, expected)
    own, borrowed = genes.query("is_egene"), genes.query("not is_egene")
    pd.testing.assert_frame_equal(own.drop(columns="borrowed_log2_afc"), run.genes.loc[own.index])
    assert borrowed[["beta", "se", "p_nominal", "tss_distance"]].isna().all(axis=None)
    numbers = borrowed["variant_id"].str.removeprefix("v").astype(int)
    assert borrowed["pos"].tolist() == small.positions[numbers].tolist()
    np.testing.assert_allclose(borrowed["effect_allele_freq"], small.calls[numbers].mean(axis=1) / 2, rtol=1e-5)


def test_conditional_keeps_a_borrowed_variant_with_its_own_effect(run, expected, options):
    signals = cellqtl.conditional(run.folder, signal_p=0.25, **options).signals.merge(
        expected["is_own_call"].reset_index()
    )
    first = signals.query("rank == 1 and not is_own_call")
    assert_starts_from(first, expected.query("not is_own_call"))
    assert first["p_gene"].isna().all() and set(first["n_signals"]) > {1}
    alone = first.query("n_signals == 1")
    pairs = alone[[*KEYS, "variant_id"]].merge(run.pairs(cell_type=list(run.record["cell_types"])))
    columns = ["beta", "se", "p_nominal", "tss_distance"]
    np.testing.assert_allclose(alone[columns].astype(float), pairs[columns].astype(float), rtol=1e-3)


def test_effects_interact_and_trans(small, run, expected, options, tmp_path):
    effects = cellqtl.effects(run.folder, **options).effects
    assert_starts_from(effects.query("cell_type == lead_cell_type"), expected)
    tests = cellqtl.interact(run.folder, with_="age", traits=write_ages(small, tmp_path), leads=True, **options).tests
    assert_starts_from(tests, expected)
    pairs = cellqtl.trans(run.folder, leads=True, threshold=1, **options).pairs
    assert set(pairs["variant_id"][pairs["cell_type"] == "rare"]) == set(expected.loc["rare", "variant_id"])


def test_replication_takes_the_borrowed_sign(small, run, expected, variants, options, tmp_path):
    reference = pd.concat(variants.assign(gene_id=f"G{gene}", beta=0.0, se=0.1) for gene in range(N_GENES))
    for gene, sign in zip(WITH_EQTL, SIGNS, strict=True):
        reference.loc[(reference["gene_id"] == f"G{gene}") & (reference.index == small.causal[gene]), "beta"] = sign
    reference.to_csv(tmp_path / "reference.tsv", sep="\t", index=False)
    leads = cellqtl.replicate(run.folder, reference=tmp_path / "reference.tsv", **options).pairs
    assert_starts_from(leads, expected)
    borrowed = leads.query("beta.isna() and beta_reference != 0")
    assert set(np.sign(borrowed["borrowed_log2_afc"])) == {1, -1}
    assert set(borrowed["outcome"]) == {"replicated"}


def test_an_allele_that_adds_zeros_replicates_one_that_lowers_expression(small, variants, tmp_path):
    rng, calls = np.random.default_rng(2), np.repeat(small.calls[small.causal[0]], 40)
    counts = rng.poisson(8, (len(calls), N_GENES + 40)) * (rng.random((len(calls), N_GENES + 40)) > 0.1)
    counts[rng.random(len(calls)) < 0.3 * calls, 0] = 0
    obs = pd.DataFrame({"donor": np.repeat(small.donors, 40)}).rename(index=str)
    var = pd.DataFrame(index=[*small.phenotypes.index, *(f"U{number}" for number in range(40))])
    inputs = {name: small.files()[name] for name in ("genotypes", "genes")} | {"donor": "donor", "n_factors": 0}
    model = {"model": "zinb", "zinb_part": "zeros", "pairs": False, "threads": 1}
    run = cellqtl.run(anndata.AnnData(counts, obs=obs, var=var), **inputs, **model, out=tmp_path / "run")
    assert run.genes.set_index("gene_id").at["G0", "beta"] > 0
    reference = variants.assign(gene_id="G0", beta=np.where(variants.index == small.causal[0], -1.0, 0), se=0.1)
    reference.to_csv(tmp_path / "reference.tsv", sep="\t", index=False)
    leads = cellqtl.replicate(run.folder, reference=tmp_path / "reference.tsv", threads=1).pairs
    assert leads.set_index("gene_id").at["G0", "outcome"] == "replicated"


def test_ase_takes_the_borrowed_sign(small, run, expected, options, tmp_path):
    """Each donor's first haplotype has the lead's effect allele if either has, and the counted site's ALT."""
    tss = run.genes.groupby("gene_id")["tss"].first()
    lines, counts = [], []
    for gene, sign in zip(WITH_EQTL, SIGNS, strict=True):
        lead, site = small.causal[gene], tss[f"G{gene}"] + 11
        chrom, copies = small.chroms[lead], small.calls[lead].astype(int)
        lines.append([chrom, small.positions[lead], "G", "A", *np.array(["0|0", "1|0", "1|1"])[copies]])
        lines.append([chrom, site, "C", "T", *["1|0"] * N_DONORS])
        alt_reads = 10 + 4 * sign * (copies == 1)
        counts += [(donor, chrom, site, "C", "T", 20 - n, n) for donor, n in zip(small.donors, alt_reads, strict=True)]
    header = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
    header += ["##contig=<ID=1>", "##contig=<ID=2>"]
    rows = [["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *small.donors]]
    rows += [[*line[:2], ".", *line[2:4], ".", ".", ".", "GT", *line[4:]] for line in sorted(lines)]
    (tmp_path / "phased.vcf").write_text("\n".join([*header, *("\t".join(map(str, row)) for row in rows), ""]))
    names = ["donor", "contig", "position", "refAllele", "altAllele", "refCount", "altCount"]
    pd.DataFrame(counts, columns=names).to_csv(tmp_path / "counts.tsv", sep="\t", index=False)

    table = cellqtl.ase(run.folder, allele_counts=tmp_path / "counts.tsv", genotypes=tmp_path / "phased.vcf", **options)
    assert_starts_from(table, expected)
    borrowed = table.query("beta.isna() and status == 'tested'")
    assert set(np.sign(borrowed["borrowed_log2_afc"])) == {1, -1}
    assert borrowed["replicates"].all()


def test_tests_that_would_be_invalid_are_refused(run, options):
    with pytest.raises(cellqtl.InputError, match="helped to choose"):
        cellqtl.interact(run.folder, with_="cell-type", **options)
    for reference in ("other-cell-types", run.folder, run.folder / "genes.tsv"):
        with pytest.raises(cellqtl.InputError, match="by design"):
            cellqtl.replicate(run.folder, reference=reference, **options)
    with pytest.raises(cellqtl.InputError, match="--leads"):
        cellqtl.trans(run.folder, **options)


def test_a_folder_without_the_calls_is_sent_to_joint(folder, expected, options):
    (folder / SHARING.file).unlink()
    with pytest.raises(cellqtl.InputError, match="cellqtl joint"):
        cellqtl.finemap(folder, **options)
    cellqtl.joint(folder, out=options["out"], threads=1)
    assert cellqtl.finemap(folder, **options).record["n_egenes"] == len(expected)


def test_results_are_kept_only_while_their_calls_are(folder, expected, variants, tmp_path):
    gwas = variants.assign(beta=np.random.default_rng(0).normal(0, 0.1, len(variants)), se=0.1)
    gwas.to_csv(tmp_path / "gwas.tsv", sep="\t", index=False)
    options = {"gwas": tmp_path / "gwas.tsv", "gwas_trait": "binary", "threads": 1}
    coloc = cellqtl.coloc(folder, borrowed=True, **options)
    assert set(coloc.signals.set_index(KEYS).index) == set(expected.index)
    with pytest.raises(cellqtl.InputError, match="other calls"):
        cellqtl.coloc(folder, overwrite=True, **options)
    cellqtl.effects(folder, threads=1)

    cellqtl.joint(folder)  # the same calls again
    assert {"coloc", "credible_sets", "effects"} <= set(cellqtl.open(folder).tables)
    assert cellqtl.coloc(folder, borrowed=True, **options).record == coloc.record

    cellqtl.joint(folder, fdr=0.5, overwrite=True)
    assert {path.stem for path in folder.glob("*.json")} == {"run", "report_data", "joint", "effects"}
    assert not (folder / "coloc.tsv").exists()


def test_a_variant_that_the_cell_type_did_not_test(small, run, options, tmp_path, monkeypatch):
    calls = active_genes(run, run.folder / SHARING.file).query("not is_egene and chrom == '1'").head(1)
    monkeypatch.setattr(analysis, "active_genes", lambda *_: calls.assign(variant_id=f"v{len(small.calls) - 1}"))
    first = cellqtl.conditional(run.folder, **options).signals.iloc[0]
    own_lead = run.genes.loc[calls.index[0]]
    assert first["variant_id"] == own_lead["variant_id"]
    assert first["beta"] == pytest.approx(own_lead["beta"], rel=1e-4)
    tests = cellqtl.interact(run.folder, with_="age", traits=write_ages(small, tmp_path), leads=True, **options).tests
    assert tests["status"].tolist() == ["no_genotypes"]
