"""A sparse kinship gives what the same matrix gives when it is written out."""

from dataclasses import replace

import numpy as np
import pytest
from dense_model import common_calls, draw_phenotypes, generalised_least_squares, random_design
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from cellqtl.association.covariance import build_bases
from cellqtl.association.null_model import fit_null_models, independent_share
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import scan_genes
from cellqtl.association.screen import PairScreen
from cellqtl.association.structure import fit_genotype_covariance, sample_covariance
from cellqtl.association.tails.donor_scale import donor_scales

SIZES = [1] * 40 + [2] * 15 + [3] * 5 + [7]
N_DONORS = sum(SIZES) + 2


def kinship_of_families(rng):
    """Families of several sizes and a pair of twins, with their members scattered among the donors."""
    blocks = [np.corrcoef(rng.normal(size=(size, 12)) + rng.normal(size=12)) for size in SIZES]
    order = rng.permutation(N_DONORS)
    return linalg.block_diag(*blocks, np.ones((2, 2)))[np.ix_(order, order)]


@pytest.fixture(params=[1, 3], ids=["one sample a donor", "repeated donors"])
def study(request):
    rng = np.random.default_rng(0)
    full = replace(random_design(rng, N_DONORS, most_samples=request.param), kinship=kinship_of_families(rng))
    phenotypes = draw_phenotypes(rng, full, (0.5, 0.2, 0.3), 6)
    return full, replace(full, kinship=sparse.csr_array(full.kinship)), phenotypes, common_calls(rng, N_DONORS, 700)


def fitted(design, phenotypes):
    return fit_null_models(build_bases(design), phenotypes, restricted=True)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_scan_is_generalised_least_squares(study, noise):
    full, in_blocks, phenotypes, calls = study
    dosages = (calls + np.random.default_rng(1).normal(0, noise, calls.shape)).clip(0, 2).astype(np.float32)
    models, windows = fitted(in_blocks, phenotypes), [range(len(calls))] * len(phenotypes)
    assert max(model.ratio for model in models) > 0.5
    scans = scan_genes(RegionGenotypes(dosages.copy()), models, windows, likelihood_ratio=False)
    for y, model, scan in zip(phenotypes, models, scans, strict=True):
        for place in range(0, len(scan.variants), 40):
            expected = generalised_least_squares(full, model.variance_shares, y, dosages[scan.variants[place]])
            assert_allclose([scan.beta[place], scan.se[place], scan.p_nominal[place]], expected, rtol=1e-4, atol=1e-7)


def test_fits_and_scales_are_those_of_the_full_matrix(study):
    full, in_blocks, phenotypes, calls = study
    seen, found = sample_covariance(calls), []
    for design in (full, in_blocks):
        models = fitted(design, phenotypes)
        covariance = fit_genotype_covariance(seen, design.kinship)
        scales = donor_scales(models, replace(covariance, identity=0.3, kinship=0.7))
        found.append(
            [
                [covariance.identity, covariance.kinship, independent_share(design, phenotypes)],
                [model.variance_shares for model in models],
                [model.scores for model in models],
                [(scale.explained, scale.z2) for scale in scales],
            ]
        )
    for of_full, of_blocks in zip(*found, strict=True):
        assert_allclose(of_blocks, of_full, rtol=1e-4, atol=1e-5)


def test_the_screen_finds_the_pairs_of_the_full_matrix(study):
    *designs, phenotypes, calls = study
    found = []
    for design in designs:
        batches = PairScreen(fitted(design, phenotypes)).strong_pairs(RegionGenotypes(calls.copy()), 0.03)
        found.append(sorted(pair for batch in batches for pair in zip(*batch, strict=True)))
    assert len(found[0]) > 20
    assert_allclose(found[1], found[0], rtol=1e-4)
