from math import log10

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from small_study import pairs_of

from cellqtl.cis.gene_plots import _least_in_study, quartiles
from cellqtl.cis.loci import points_to_draw
from cellqtl.genetics.ld import squared_correlations


def test_every_tested_gene_has_a_locus_of_its_own_pairs_even_if_those_are_not_kept(study, monkeypatch):
    monkeypatch.setattr("cellqtl.cis.plan.MOST_GENES", 8)
    monkeypatch.setattr("cellqtl.cis.gene_plots._GENES_AT_A_TIME", 5)
    result = study.map()
    plots, pairs = result.table("gene_plots"), pairs_of(result)
    pd.testing.assert_frame_equal(study.map(pairs=False).table("gene_plots"), plots)
    key = ["gene_id", "variant_id", "pos"]
    assert plots[key].to_numpy().tolist() == result.genes[key].to_numpy().tolist()
    for plot in plots.itertuples():
        of_gene = pairs[pairs["gene_id"] == plot.gene_id].set_index("pos")
        shown = of_gene.loc[plot.positions]
        assert plot.minus_log10_p == pytest.approx(-np.log10(shown["p_nominal"].to_numpy()), abs=0.006)
        assert shown["p_nominal"].min() == of_gene["p_nominal"].min()
        assert plot.pos in plot.positions
        assert len(shown) < len(of_gene)

        calls = study.calls[[int(name[1:]) for name in [plot.variant_id, *shown["variant_id"]]]]
        r_squared, is_peak = np.corrcoef(calls)[0, 1:] ** 2, shown["p_nominal"].to_numpy() <= 0.01
        assert np.isnan(plot.ld).tolist() == (~is_peak).tolist()
        assert (np.abs(r_squared - plot.ld - 0.1)[is_peak] < 0.10001).all()
        assert set(plot.ld[is_peak]) <= {0, 0.2, 0.4, 0.6, 0.8}


def test_the_boxes_are_quartiles_of_the_donors_residuals(study):
    covariates = pd.get_dummies(study.covariates.set_index("sample")).to_numpy(float)
    for plot in study.map(transform="none").table("gene_plots").itertuples():
        values = study.phenotypes.loc[plot.gene_id].to_numpy()
        residuals = pd.Series(values - covariates @ np.linalg.lstsq(covariates, values)[0])
        of_donors = stats.zscore(residuals.groupby(study.samples["donor"]).mean()[study.donors].to_numpy())
        calls = study.calls[int(plot.variant_id[1:])]
        groups = [of_donors[calls == copies] for copies in range(3)]
        expected = [np.quantile(group, [0.25, 0.5, 0.75]) if len(group) >= 5 else [np.nan] * 3 for group in groups]
        np.testing.assert_allclose(plot.quartiles, np.ravel(expected), atol=0.053)


@pytest.mark.parametrize("n_donors", [51, 1000])
def test_which_boxes_are_shown_does_not_depend_on_who_is_missing(n_donors):
    in_study = np.array([[2] * 5 + [1] * 6 + [0] * (n_donors - 12) + [np.nan]])
    for missing in range(12):
        boxes = quartiles(np.cos([np.arange(n_donors - 1)]), in_study, np.delete(np.arange(n_donors), missing))
        assert np.isnan(boxes[0, :, 1]).tolist() == [False, False, True]


@pytest.mark.parametrize(("n_donors", "n_chosen"), [(200, 200), (200, 199), (200, 50), (1000, 900), (40, 6)])
def test_a_shown_genotype_almost_surely_has_five_donors(n_donors, n_chosen):
    least = _least_in_study(n_donors, n_chosen)
    chance_of_too_few = stats.hypergeom.cdf(4, n_donors, [least - 1, least], n_chosen)
    assert chance_of_too_few[0] >= 1e-5 > chance_of_too_few[1]


def test_thinning_agrees_with_a_plain_loop():
    rng = np.random.default_rng(0)
    positions, p = np.sort(rng.integers(1, 2_000_000, 9000)), 10 ** -rng.exponential(1.5, 9000)
    p[5::50] = np.nan
    cells, top = {}, -log10(np.nanmin(p))
    for variant in np.flatnonzero(p > 0):
        across, height = (positions[variant] - positions[0]) / (np.ptp(positions) + 1), -log10(p[variant])
        if height < 2:
            cells.setdefault(("background", int(48 * across), int(height)), variant)
        else:
            cell = int(120 * across), int(24 * (height - 2) / (top - 2))
            cells[cell] = min(cells.get(cell, variant), variant, key=lambda variant: p[variant])
    assert points_to_draw(positions, p, 77).tolist() == sorted({*cells.values(), 77})


def test_ld_takes_the_mean_for_missing_calls():
    rng = np.random.default_rng(0)
    dosages = rng.binomial(2, 0.3, (6, 50)).astype(np.float32)
    dosages[rng.random(dosages.shape) < 0.1] = np.nan
    dosages[4], dosages[5] = 1, np.nan
    filled = pd.DataFrame(dosages.T).fillna(pd.DataFrame(dosages.T).mean())
    found = squared_correlations(dosages, [1, 3])
    np.testing.assert_allclose(found, filled.corr()[[1, 3]] ** 2, atol=1e-5)
