"""Makes variants covariates of a fitted null model, without fitting its variance components again."""

from copy import copy
from dataclasses import replace

import numpy as np

from cellqtl.association.null_model import NullModel

NOTHING_LEFT = 1e-8
"""A share of a sum of squares that is smaller than this is rounding error."""


def conditioned(model: NullModel, dosages: np.ndarray) -> NullModel:
    """Add a variant g to a model's covariates, at the same V. Pd loses b b', for b = Pd g / sqrt(g' Pd g).

    Parameters
    ----------
    model
        A null model, which may already be conditioned on other variants.
    dosages : (donors,)

    Returns
    -------
    A model to scan and test with, whose basis cannot fit other genes. It is `model` itself if the covariates already
    explain the variant.
    """
    centred = dosages[:, None] - dosages.mean(dtype=np.float64)
    rotated, loadings = model.basis.rotate(centred)[:, 0], model.rotated_table[:, :-1]
    projected = model.weights * rotated - loadings @ (rotated @ loadings)
    information = rotated @ projected
    if information <= NOTHING_LEFT * (model.weights @ rotated**2):
        return model
    loading, scores = projected / np.sqrt(information), model.rotated_table[:, -1]
    effect = rotated @ scores / np.sqrt(information)
    last_columns = np.column_stack([loading, scores - effect * loading])

    # Tests count their degrees of freedom from the design, so that needs the covariate too.
    basis, design = copy(model.basis), model.basis.design
    covariate = centred[design.donor_of_sample]
    covariate -= design.covariates @ (design.covariates.T @ covariate)
    basis.design = replace(design, covariates=np.hstack([design.covariates, covariate / np.linalg.norm(covariate)]))
    return replace(
        model,
        basis=basis,
        table=np.hstack([model.table[:, :-1], basis.to_donors(last_columns)]),
        rotated_table=np.hstack([loadings, last_columns]),
        effects=np.append(model.effects, effect),
        residual_sum_of_squares=model.residual_sum_of_squares - effect**2,
    )


def genetic_values(model: NullModel, dosages: np.ndarray) -> np.ndarray:
    """What some variants together add to each donor's phenotype, by generalised least squares under a null model.

    Parameters
    ----------
    model
        The gene's null model.
    dosages : (variants, donors)

    Returns
    -------
    (donors,): the centred dosages times their joint effects.
    """
    centred = (dosages - dosages.mean(axis=1, keepdims=True, dtype=np.float64)).T
    rotated = model.basis.rotate(centred)
    products = rotated.T @ model.rotated_table
    loadings, scores = products[:, :-1], products[:, -1]
    information = (rotated.T * model.weights) @ rotated - loadings @ loadings.T
    return centred @ np.linalg.lstsq(information, scores, rcond=NOTHING_LEFT)[0]
