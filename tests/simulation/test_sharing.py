"""How planted eQTLs differ between cell types."""

import numpy as np
import pandas as pd
import pytest

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort

FEW_CELLS = {"n_donors": 40, "n_genes": 600, "cells_per_sample": 2, "cell_types": 8, "egene_share": 0.8}


def effects_of(**design):
    """Genes x cell types, with NaN where a gene has no eQTL."""
    return simulate_cohort(**FEW_CELLS, **design).truth.pivot(index="gene_id", columns="cell_type", values="effect")


def test_an_eqtl_acts_in_all_types_one_lineage_or_one_type():
    acts = effects_of(specific_share=0.15, lineage_share=0.25, lineages=3).notna()
    patterns = pd.Series(["".join(row) for row in np.where(acts, "x", ".")])
    is_specific = patterns.str.count("x") == 1
    assert set(patterns[~is_specific]) == {"xxxxxxxx", "xxx.....", "...xxx..", "......xx"}
    assert is_specific.mean() == pytest.approx(0.15, abs=0.05)
    assert (patterns == "xxxxxxxx").mean() == pytest.approx(0.6, abs=0.07)


def test_sizes_and_signs_vary_around_the_same_eqtls():
    plain, varied = effects_of(), effects_of(effect_sd=0.3, opposite_share=0.2)
    assert varied.notna().equals(plain.notna())
    ratios = varied / plain
    assert np.nanstd(np.log(ratios.abs())) == pytest.approx(0.3, abs=0.02)
    assert np.nanmean(ratios.abs()) == pytest.approx(1, abs=0.02)
    is_opposite, n_active = (ratios < 0).sum(axis=1), plain.count(axis=1)
    assert (is_opposite < n_active).all()
    assert (is_opposite[n_active > 1] > 0).mean() == pytest.approx(0.2, abs=0.06)


def test_each_cell_types_counts_follow_its_own_variant():
    design = {"n_donors": 200, "n_genes": 120, "cells_per_sample": 80, "cell_types": 2, "egene_share": 0.7}
    cohort = simulate_cohort(**design, specific_share=0, distinct_share=0.5, mean_effect=0.5, opposite_share=0.3)
    variants = cohort.truth.pivot(index="gene_id", columns="cell_type", values="variant_id")
    distinct = variants[variants.nunique(axis=1) == 2]
    assert len(distinct) / len(variants) == pytest.approx(0.5, abs=0.15)
    calls = pd.DataFrame(cohort.calls.T, cohort.donors, cohort.variants["variant_id"])
    assert max(calls[first].corr(calls[second]) ** 2 for first, second in distinct.to_numpy()) < 0.3
    counts = pd.DataFrame(cohort.counts.toarray(), columns=cohort.genes["gene_id"])
    means = counts.groupby([cohort.cells[name].to_numpy(str) for name in ("cell_type", "donor")]).mean()
    for cell_type, other in (variants.columns, variants.columns[::-1]):
        relative = means.loc[cell_type] / means.loc[cell_type].mean()
        slopes = []
        for gene, pair in distinct[[cell_type, other]].iterrows():
            both = np.column_stack([calls.loc[relative.index, pair], np.ones(len(relative))])
            slopes.append(np.linalg.lstsq(both, relative[gene])[0][:2])
        planted = cohort.truth.set_index(["cell_type", "gene_id"])["effect"][cell_type][distinct.index]
        of_its_own, of_the_other = np.polyfit(planted, slopes, 1)[0]
        assert of_its_own == pytest.approx(1, abs=0.25)
        assert abs(of_the_other) < 0.1


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"lineage_share": 0.9, "lineages": 2}, "more than all eQTLs"),
        ({"lineage_share": 0.2}, "needs at least 2 --lineages"),
        ({"lineage_share": 0.2, "lineages": 3}, "3 lineages and 2 cell types"),
        ({"lineages": 2}, "no effect without --lineage-share"),
        ({"thin": "cells.h5ad", "donor": "donor", "effect_sd": 0.3}, "no effect with --thin"),
    ],
)
def test_impossible_sharing_is_refused(tmp_path, design, message):
    with pytest.raises(cellqtl.InputError, match=message):
        cellqtl.simulate(technology="demo", out=tmp_path, **design)
