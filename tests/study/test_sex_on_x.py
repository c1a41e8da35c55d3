import numpy as np
import pandas as pd
import pytest
from genotype_files import donor_names, write_bed
from scipy import stats

import cellqtl
from cellqtl.genetics.sex import infer_males

N_DONORS, N_MALES, N_VARIANTS, N_GENES = 100, 15, 3000, 1200
IS_MALE = np.arange(N_DONORS) < N_MALES


def calls_on_x(rng, n_variants=N_VARIANTS):
    haplotypes = rng.random((2, n_variants, N_DONORS)) < rng.uniform(0.1, 0.5, (n_variants, 1))
    return np.where(IS_MALE, 2.0 * haplotypes[0], haplotypes.sum(axis=0))


def map_on_x(folder, phenotypes, **options):
    donors, rng = donor_names(N_DONORS), np.random.default_rng(1)
    positions = 3_000_000 + 40_000 * np.arange(N_VARIANTS)
    ids = [f"v{number}" for number in range(N_VARIANTS)]
    write_bed(
        folder / "g", calls_on_x(rng), chroms=["X"] * N_VARIANTS, positions=list(positions), ids=ids, donors=donors
    )
    tss = rng.choice(positions, len(phenotypes), replace=False) + 1
    genes = pd.DataFrame({"#chr": "X", "start": tss - 1, "end": tss, "id": [f"G{n}" for n in range(len(tss))]})
    genes.join(pd.DataFrame(phenotypes, columns=donors)).to_csv(folder / "p.bed", sep="\t", index=False)
    return cellqtl.map(folder / "p.bed", genotypes=folder / "g.bed", out=folder / "out", pairs=False, **options)


def test_males_are_told_despite_wrong_missing_and_pseudoautosomal_calls():
    rng = np.random.default_rng(0)
    calls = calls_on_x(rng)
    calls[:150] = rng.binomial(2, 0.3, (150, N_DONORS))
    calls[rng.random(calls.shape) < 0.01] = 1
    calls[rng.random(calls.shape) < 0.05] = np.nan
    assert (infer_males(calls, span=150_000_000, recorded=None) == IS_MALE).all()


def test_a_locus_makes_no_female_male():
    rng = np.random.default_rng(0)
    haplotypes = rng.random((5, 200)) < 0.4
    haplotypes[1, 20:] = haplotypes[0, 20:]
    females = haplotypes[rng.integers(5, size=(2, N_DONORS))].sum(axis=0, dtype=float).T
    assert infer_males(females, span=500_000, recorded=None) is None
    assert (infer_males(females, span=500_000, recorded=IS_MALE) == IS_MALE).all()
    assert infer_males(calls_on_x(rng, 5), span=150_000_000, recorded=None) is None
    assert (infer_males(calls_on_x(rng), span=2_000_000, recorded=None) == IS_MALE).all()


@pytest.mark.parametrize(("shift", "spread"), [(2, 1), (0, 2.5)], ids=["higher in males", "more variable in males"])
def test_genes_that_differ_by_sex_are_null(tmp_path, shift, spread):
    noise = np.random.default_rng(2).normal(size=(N_GENES, N_DONORS))
    result = map_on_x(tmp_path, np.where(IS_MALE, shift + spread * noise, noise))
    lowest, highest = stats.binom.interval(0.999, N_GENES, 0.05)
    assert lowest <= (result.genes["p_gene"] < 0.05).sum() <= highest
    assert result.record["cell_types"]["all"]["covariates"] == ["sex_from_genotypes"]


def test_a_given_sex_is_not_added_again(tmp_path):
    covariates = pd.DataFrame({"donor": donor_names(N_DONORS), "sex": np.where(IS_MALE, "M", "F")})
    covariates.to_csv(tmp_path / "c.tsv", sep="\t", index=False)
    result = map_on_x(tmp_path, np.random.default_rng(2).normal(size=(5, N_DONORS)), covariates=tmp_path / "c.tsv")
    record = result.record["cell_types"]["all"]
    assert (record["covariates"], record["collinear_covariates"]) == (["sex=M"], [])


def test_a_short_stretch_takes_the_sex_of_the_genotype_file(tmp_path):
    donors, positions = donor_names(N_DONORS), [5_000_000 + 1000 * number for number in range(6)]
    ids = [f"v{number}" for number in range(6)]
    write_bed(
        tmp_path / "g",
        calls_on_x(np.random.default_rng(1), 6),
        chroms=["X"] * 6,
        positions=positions,
        ids=ids,
        donors=donors,
    )
    fam = pd.read_csv(tmp_path / "g.fam", sep=r"\s+", header=None)
    fam[4] = np.where(IS_MALE, 1, 2)
    fam.to_csv(tmp_path / "g.fam", sep="\t", header=False, index=False)
    gene = pd.DataFrame({"#chr": ["X"], "start": 5_000_000, "end": 5_000_001, "id": "G"})
    values = pd.DataFrame(np.random.default_rng(2).normal(size=(1, N_DONORS)), columns=donors)
    gene.join(values).to_csv(tmp_path / "p.bed", sep="\t", index=False)
    result = cellqtl.map(tmp_path / "p.bed", genotypes=tmp_path / "g.bed", out=tmp_path / "out")
    assert result.record["sex"] == {"n_males": N_MALES, "n_females": N_DONORS - N_MALES}
