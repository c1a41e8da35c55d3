import numpy as np
import pandas as pd
import pytest
from genotype_files import donor_names, write_bed
from scipy import stats

import cellqtl
from cellqtl.genetics.sex import looks_male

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
    assert (looks_male(calls) == IS_MALE).all()
    assert looks_male(calls_on_x(rng, 5)) is None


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
