"""The quick arithmetic of the test along a state, against slow and obvious twins."""

from concurrent.futures import ThreadPoolExecutor

import anndata
import numpy as np
import pytest
from scipy import optimize, sparse, special

from cellqtl.association.clustered import Clusters
from cellqtl.association.packed import pack
from cellqtl.association.region import RegionGenotypes
from cellqtl.commands.interact.states.axes import N_BINS, Axes
from cellqtl.commands.interact.states.courses import CourseFitter
from cellqtl.commands.interact.states.regression import Region, Regression, donor_weights
from cellqtl.commands.interact.states.sums import DonorSums, StateCells
from cellqtl.io.cells import open_cells
from cellqtl.samples.pseudobulk import read_cells

RIDGE = 2


def shares_within_groups(coefficients, basis, depths, group):
    """Each cell's expected share of its group's reads of one gene."""
    shares = np.empty(len(group))
    for members in (group == number for number in np.unique(group)):
        shares[members] = special.softmax(np.log(depths[members]) + basis[members] @ coefficients)
    return shares


def misfit(coefficients, counts, *cells):
    """Minus the log posterior. Given their sum, a group's Poisson counts are multinomial."""
    return RIDGE / 2 * coefficients @ coefficients - counts @ np.log(shares_within_groups(coefficients, *cells))


def best_course(counts, basis, depths, group):
    return optimize.minimize(misfit, np.zeros(basis.shape[1]), (counts, basis, depths, group)).x


def test_courses_are_the_best_fit_given_each_groups_total():
    rng, sizes = np.random.default_rng(0), np.array([1, 40, 70, 25, 90, 60])
    group = np.arange(len(sizes)).repeat(sizes)
    basis, depths = rng.normal(size=(len(group), 3)) + group[:, None] / 3, rng.uniform(500, 3000, len(group))
    levels = np.array([0, 1e-5, 1e-3, 1e-2])[:, None] * rng.uniform(0.3, 3, len(sizes))[group]
    counts = rng.poisson(levels * depths * np.exp(basis @ [0.8, -0.5, 0]))
    fitter = CourseFitter(basis, depths, sizes)
    fitted = fitter.fit(counts @ np.eye(len(sizes))[group], counts @ fitter.basis)
    for found, of_gene in zip(fitted, counts, strict=True):
        best = best_course(of_gene, basis, depths, group)
        assert misfit(found, of_gene, basis, depths, group) < misfit(best, of_gene, basis, depths, group) + 0.05
    np.testing.assert_allclose(fitted[-1], [0.8, -0.5, 0], atol=0.03)


@pytest.mark.parametrize("n_axes", [1, 2])
def test_donors_sums_are_those_of_a_loop_over_groups(n_axes):
    rng, donor_of_group = np.random.default_rng(1), np.array([0, 0, 1, 3, 3, 4])
    group = np.arange(6).repeat([60, 1, 80, 50, 70, 40])
    donor, kind, states = donor_of_group[group], rng.integers(2, size=len(group)), rng.normal(size=(len(group), n_axes))
    depths, axes, rows = rng.uniform(500, 3000, len(group)), Axes(states), rng.permutation(len(group))
    log_rates = np.outer(states[:, 0] * (donor - 1) / 5 + kind / 2, [1, 0, -1, 0.5]) + np.log([3e-3, 1e-3, 5e-3, 2e-3])
    counts = rng.poisson(depths[:, None] * np.exp(log_rates))
    cells = open_cells(anndata.AnnData(sparse.csr_matrix(counts[np.argsort(rows)].astype(np.float32))))
    store, genes = read_cells(cells, np.ones(len(rows), bool), 1, lambda _: None), np.array([3, 0, 2])
    with ThreadPoolExecutor(1) as pool:
        sums = DonorSums(StateCells(store, rows, donor, group, kind, depths, axes), genes, 5, pool, lambda _: None)

    terms, bins = axes.term_values(slice(None)), axes.bins(slice(None))
    basis = np.column_stack([axes.flexible_basis(slice(None)), kind, np.log(depths)])
    for found, of_gene in zip(sums.of(np.array([2, 0])), counts.T[[2, 3]], strict=True):
        shares = shares_within_groups(best_course(of_gene, basis, depths, group), basis, depths, group)
        scores, information = np.zeros((2, terms.shape[1], 5))
        for number, own in enumerate(donor_of_group):
            members = group == number
            centred = terms[members] - shares[members] @ terms[members]
            scores[:, own] += of_gene[members] @ centred
            information[:, own] += of_gene[members].sum() * shares[members] @ centred**2
        # The quick fit of the course stops a small part of a standard error short.
        assert (np.abs(found.scores - scores) <= 0.1 * np.sqrt(information) + 1e-6).all()
        np.testing.assert_allclose(found.information, information, rtol=0.02, atol=1e-6)
        for axis, number in np.ndindex(n_axes, N_BINS):
            in_bin = bins[:, axis] == number
            assert found.bin_counts[axis, number].tolist() == np.bincount(donor, of_gene * in_bin).tolist()
            np.testing.assert_allclose(sums.bin_depths[axis, number], np.bincount(donor, depths * in_bin), rtol=1e-5)
    position = np.average(terms[donor == 3], axis=0, weights=depths[donor == 3])
    np.testing.assert_allclose(sums.positions[:, 3], position, atol=1e-5)


@pytest.mark.parametrize("own_variance", [0, 0.1])
def test_weights_are_the_inverse_variances_of_donors_slopes(own_variance):
    rng = np.random.default_rng(2)
    information = np.append(0, rng.uniform(1, 19, 3000))
    variances = own_variance + 1 / information[1:]
    scores = information * np.append(0, rng.normal(0.3, np.sqrt(variances)))
    expected = np.append(0, 1 / variances)
    np.testing.assert_allclose(donor_weights(scores, information), expected / expected.mean(), atol=0.11)


@pytest.mark.parametrize("n_donors", [50, 130])
def test_scans_flips_and_estimates_are_those_of_a_dense_fit_of_each_variant(n_donors):
    rng, family = np.random.default_rng(3), np.arange(n_donors) % (n_donors - 12)
    genotypes = RegionGenotypes(pack(rng.binomial(2, 0.3, (8, n_donors)).astype(np.float32)))
    region, rows = Region(genotypes, Clusters(np.arange(n_donors), family)), range(8)
    dosages = region.dosages(rows)
    covariates = np.column_stack([np.ones(n_donors), rng.normal(size=(n_donors, 2)), dosages[-1]])
    information = np.append(0, rng.uniform(5, 50, n_donors - 1))
    slopes = 0.2 * dosages[0] + rng.normal(size=n_donors) * (0.2 + 0.2 * dosages[1])
    regression = Regression(slopes * information, information, covariates)
    signs = rng.choice(np.float32([-1, 1]), (region.n_families, 16))[region.family_of_donor]
    scan = regression.scan(region, rows)
    with np.errstate(all="ignore"):
        flipped_z2 = regression.flipped_z2(region, rows, scan, signs)
    assert scan.z[-1] == 0
    assert np.isnan(regression.estimate(dosages[-1], family)).all()

    roots, freedom = np.sqrt(donor_weights(slopes * information, information)), n_donors - 1 - 4
    beyond = np.eye(n_donors) - (roots[:, None] * covariates) @ np.linalg.pinv(roots[:, None] * covariates)
    residuals, adjustment = beyond @ (roots * slopes), beyond.diagonal() ** -0.5
    flipped = beyond @ (signs * (adjustment * residuals)[:, None])
    flipped *= np.linalg.norm(residuals) / np.linalg.norm(flipped, axis=0)
    for row, dosage in enumerate(dosages[:-1]):
        genotype = beyond @ (roots * dosage)
        clustered = np.square(np.bincount(family, genotype * adjustment * residuals)).sum()
        pooled = genotype @ genotype * (residuals @ residuals) / freedom
        assert scan.z[row] == pytest.approx(genotype @ residuals / np.sqrt(max(clustered, pooled)), abs=2e-3)
        if freedom < 100:  # each draw has its own variance
            shares = np.square(genotype * adjustment)
            clustered = clustered * (shares @ flipped**2) / (shares @ residuals**2)
        expected = np.square(genotype @ flipped) / np.maximum(clustered, pooled)
        np.testing.assert_allclose(flipped_z2[row], expected, rtol=5e-3, atol=5e-3)

        design = roots[:, None] * np.column_stack([dosage, covariates])
        contrast = np.linalg.pinv(design)
        left = roots * slopes - design @ contrast @ (roots * slopes)
        by_family = np.bincount(family, contrast[0] * adjustment * left)
        variance = max(by_family @ by_family, contrast[0] @ contrast[0] * (left @ left) / (freedom - 1))
        assert regression.estimate(dosage, family) == pytest.approx((contrast[0] @ (roots * slopes), variance**0.5))
