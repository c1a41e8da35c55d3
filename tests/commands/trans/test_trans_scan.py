from dataclasses import replace

import numpy as np
import pytest
from dense_model import common_calls, donor_projection, draw_phenotypes, generalised_least_squares, random_design
from scipy import stats

from cellqtl.association import screen
from cellqtl.association.covariance import build_bases
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.region import RegionGenotypes
from cellqtl.commands.trans import statistics as trans
from cellqtl.significance.fdr import q_values


@pytest.mark.parametrize(
    ("kinship", "fractional", "widest"), [(True, False, 1.3), (False, True, 1.3), (True, True, 50)]
)
def test_hits_are_the_dense_models(kinship, fractional, widest, monkeypatch):
    monkeypatch.setattr(screen, "_WIDEST_GROUP", widest)
    monkeypatch.setattr(screen, "_GENES_AT_ONCE", 3)
    rng = np.random.default_rng(1)
    design = random_design(rng, 50, kinship=kinship)
    y = np.vstack([draw_phenotypes(rng, design, (h, 0.5 * (1 - h), 0.5 * (1 - h)), 15) for h in (0, 0.3, 0.6, 0.95)])
    calls = np.repeat(common_calls(rng, 50, 900), 2, axis=0)
    calls[::4] = 2 - calls[::4]
    if fractional:
        calls = (0.9 * calls + 0.2 * rng.random(calls.shape)).astype(np.float32)
    models = [replace(model, normal=True) for model in fit_null_models(build_bases(design), y, restricted=True)]
    first = rng.integers(len(calls), size=len(y))
    hits = trans.TransScan(models, threshold=0.01).hits(RegionGenotypes(calls.copy()), first, first + 200)

    expected, df = set(), y.shape[1] - 5
    for gene, model in enumerate(models):
        r, projection = donor_projection(design, model.variance_shares, y[gene])
        explained = (calls @ r) ** 2 / (calls @ projection * calls).sum(axis=1)
        p = stats.f.sf(df * explained / (model.residual_sum_of_squares * (1 + model.ratio) - explained), 1, df)
        expected |= {(v, gene) for v in np.flatnonzero(p <= 0.01) if not first[gene] <= v < first[gene] + 200}
    assert len(hits) == len(expected) > 200
    assert set(zip(hits["variant"], hits["gene"], strict=True)) == expected
    for hit in hits[::20].itertuples():
        dense = generalised_least_squares(design, models[hit.gene].variance_shares, y[hit.gene], calls[hit.variant])
        np.testing.assert_allclose([hit.beta, hit.se, hit.p_nominal], dense, rtol=1e-5)


def test_q_values_of_the_kept_tests_bound_those_of_all():
    p = np.append(np.geomspace(1e-12, 1e-4, 50), np.random.default_rng(3).random(5000))
    kept, whole = p <= 1e-3, stats.false_discovery_control(p)
    q = q_values(p[kept], method="bh", n_tests=len(p)).q
    assert (q >= whole[kept] * (1 - 1e-12)).all()
    np.testing.assert_allclose(q[:40], whole[:40])
