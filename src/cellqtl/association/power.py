"""How a study's power changes as factors are added, from the expression alone.

No genotype takes part, so choosing the number of factors by it cannot favour false discoveries.

A factor takes a share of the donor scores' variance, which raises every test statistic. It also takes a share of an
eQTL's signal: its own degree of freedom and, as it was learnt from these very genes, a little more. For a principal
component that explains l times its share of the donors' information, the loss is l - sqrt((l - 1 - g)^2 - 4 g) such
shares (the divergence of a truncated SVD under the Marchenko-Pastur law). Here g is a gene's share in the component,
one over the genes less the earlier components, divided by that share of the information. Within the noise the root
vanishes, and the factor takes as much of the signal as of the variance.

So g is the donors per gene for a factor that varies between donors. It is far larger for one that varies within them,
which costs little information but still removes each gene's own part in it. That matters where genes are few.
"""

from dataclasses import replace
from math import ceil

import numpy as np

from cellqtl.association.covariance import Basis, Design, build_bases
from cellqtl.association.null_model import fit_null_models, project

_GENES_FOR_VARIANCES = 100
_FACTORS_FOR_VARIANCES = 16
_GENES_FOR_POWER = 1000
BORDERLINE_Z2 = 14
"""About the z^2 that an eQTL needs to make its gene an eGene."""


def relative_power(design: Design, phenotypes: np.ndarray, *, n_known: int, n_learnt_from: int) -> np.ndarray:
    """How the expected statistic of an eQTL, over the statistic that it needs, changes with the number of factors.

    Parameters
    ----------
    design
        Its covariates are the known ones and then the factors, in order.
    phenotypes : (genes, samples)
    n_known
        How many of the covariates are known, the intercept included.
    n_learnt_from
        How many genes the factors were learnt from.

    Returns
    -------
    (factors + 1,): for 0, 1, .. factors, relative to none.
    """
    n_covariates = np.arange(n_known, design.covariates.shape[1] + 1)
    n_for_variances = n_covariates[min(len(n_covariates) // 3, _FACTORS_FOR_VARIANCES)]
    basis, ratio = _typical_covariance(replace(design, kinship=None), phenotypes, n_for_variances)
    weights = basis.weights_at(ratio)
    split = basis.split(_centred_subset(phenotypes, _GENES_FOR_POWER).T)
    loadings, effects, scores = project(basis, weights, basis.whitener(weights), *split)
    loadings, scores = basis.to_donors(loadings), basis.to_donors(scores)
    # Leaving out covariate j, after those behind it, adds its loadings times its effects to the scores.
    gram = loadings.T @ loadings
    added = effects * (2 * loadings.T @ scores + (2 * np.triu(gram, 1) + np.diag(gram.diagonal())) @ effects)
    variances = np.cumsum(np.vstack([added[n_known:], np.square(scores).sum(axis=0)])[::-1], axis=0)[::-1]
    log_variance = np.log(np.maximum(variances, 1e-300)).mean(axis=1)
    information = basis.traces(weights)[0] - np.cumsum(gram.diagonal())[n_covariates - 1]

    # Each factor's gain and loss, in the log of an eQTL's statistic. `strength` and `aspect` are the header's l and g.
    gain, information_share = -np.diff(log_variance), np.maximum(-np.diff(np.log(information)), 1e-12)
    gene_share = 1 / (n_learnt_from - np.arange(len(gain)))
    strength, aspect = gain / information_share, gene_share / information_share
    above_noise = np.where(strength > (1 + np.sqrt(aspect)) ** 2, (strength - 1 - aspect) ** 2 - 4 * aspect, 0)
    loss = np.maximum(information_share * (strength - np.sqrt(above_noise)), information_share + gene_share)
    degrees_of_freedom = np.maximum((design.n_donors - n_known) * information / information[0] - 1, 1)
    needed = np.log(degrees_of_freedom * np.expm1(BORDERLINE_Z2 / degrees_of_freedom))
    return np.exp(np.append(0, np.cumsum(gain - 2 * loss - np.diff(needed))))


def _typical_covariance(design: Design, phenotypes: np.ndarray, n_covariates: int) -> tuple[Basis, float]:
    """The basis at the genes' median sampling share, and their median ratio."""
    bases = build_bases(replace(design, covariates=design.covariates[:, :n_covariates]))
    models = fit_null_models(bases, _centred_subset(phenotypes, _GENES_FOR_VARIANCES), restricted=True)
    share = np.median([model.basis.sampling_share for model in models])
    # Without a kinship the donor effect changes nothing of a basis but its grid of ratios, which is not needed here.
    return Basis(replace(design, donor_effect=False), share), float(np.median([model.ratio for model in models]))


def _centred_subset(phenotypes: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` evenly spaced genes, each less its mean."""
    subset = phenotypes[:: ceil(len(phenotypes) / most)]
    return subset - subset.mean(axis=1, keepdims=True)
