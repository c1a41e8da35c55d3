"""The comparisons of Cuomo et al. 2021 and Xue et al. 2023, as designs and workflows."""

import logging
from collections.abc import Callable

from cellqtl.commands.compare.settings import NamedOptions, Options
from cellqtl.errors import InputError
from cellqtl.latent.ldvae import require_ldvae
from cellqtl.latent.mofa import require_mofa
from cellqtl.settings.presets import PRESETS

logger = logging.getLogger(__name__)

_DesignsAndWorkflows = tuple[NamedOptions, NamedOptions]

BULK = "bulk"
"""As a reference: the simulated cohort's own bulk study."""
COMMON: Options = {"permutations": 100}
"""Settings of every paper's workflows, which flags can override."""

_CUOMO_COHORT: Options = {
    "n_genes": 1255,
    "cell_types": 1,
    "egene_share": 0.35,
    "eqtl_distances": "uniform",
    "variants_per_mb": 100,
}
_SMART_SEQ_COHORT = _CUOMO_COHORT | {"technology": "smart-seq2", "n_donors": 87, "bulk": "matched"}
_SMART_SEQ = {"smart-seq2": _SMART_SEQ_COHORT}
_BOTH_TECHNOLOGIES = _SMART_SEQ | {"10x": _CUOMO_COHORT | {"technology": "10x", "n_donors": 173}}
_INDEPENDENT_BULK = {"smart-seq2, independent bulk": _SMART_SEQ_COHORT | {"bulk": "independent", "bulk_donors": 526}}
_XUE_COHORT = {"technology": "10x", "n_donors": 980, "cells_per_sample": 20, "n_genes": 4000, "variants_per_mb": 10}

# Cuomo et al. aggregate cells by donor (d), or by donor and run (dr).
_D_MEAN: Options = {"preset": "cuomo2021-baseline"}
_DR_MEAN = _D_MEAN | {"by_run": True}
_GUIDED = {"reference": BULK, "fdr_method": "cfdr"}


def _aggregation() -> _DesignsAndWorkflows:
    return _BOTH_TECHNOLOGIES, {
        f"{level}-{aggregate}": base | {"aggregate": aggregate}
        for level, base in (("d", _D_MEAN), ("dr", _DR_MEAN))
        for aggregate in ("mean", "median", "sum")
    }


def _models() -> _DesignsAndWorkflows:
    return _SMART_SEQ, {model: _D_MEAN | {"model": model} for model in ("lmm", "lm", "pearson", "spearman")}


def _cell_models() -> _DesignsAndWorkflows:
    implied_by_model = ("transform", "test", "sampling", "aggregate", "by_run")
    on_cells = {name: value for name, value in PRESETS["cuomo2021-baseline"].items() if name not in implied_by_model}
    on_cells["fdr_method"] = "storey"
    ten_cells = {"cells_per_donor": 10}
    return _SMART_SEQ, {
        "dr-mean": _DR_MEAN,
        "cell-lmm, all cells": on_cells | {"model": "cell-lmm"},
        "cell-lmm, 10 cells": on_cells | ten_cells | {"model": "cell-lmm"},
        "zinb, 10 cells": on_cells | ten_cells | {"model": "zinb"},
    }


def _covariates() -> _DesignsAndWorkflows:
    methods = ["pca", "peer"]
    for require, optional in ((require_mofa, ["mofa", "mofa-dense"]), (require_ldvae, ["ldvae"])):
        try:
            require()
            methods += optional
        except InputError as missing:
            logger.warning("Left out of the comparison of covariates: %s", missing)
    workflows = {"no factors": _DR_MEAN | {"n_factors": 0}}
    for method in methods:
        chosen = _DR_MEAN | {"factor_method": method}
        if method == "ldvae":
            chosen["recipe"] = "auto"
        workflows |= {f"{method} {count}": chosen | {"n_factors": count} for count in range(5, 26, 5)}
    return _SMART_SEQ, workflows


def _sampling() -> _DesignsAndWorkflows:
    workflows: NamedOptions = {}
    # On donors, the sampling effect takes the place of the kinship.
    for name, base, change in (("d-mean", _D_MEAN, {"kinship": "none"}), ("dr-mean", _DR_MEAN, {})):
        workflows[name] = base
        workflows |= {f"{name}, 1/{size}": base | change | {"sampling": size} for size in ("cells", "reads")}
    return _BOTH_TECHNOLOGIES, workflows


def _corrections() -> _DesignsAndWorkflows:
    unguided = {method: _DR_MEAN | {"fdr_method": method} for method in ("storey", "bonferroni", "bh")}
    return _SMART_SEQ | _INDEPENDENT_BULK, unguided | {"cfdr": _DR_MEAN | _GUIDED}


def _stepwise() -> _DesignsAndWorkflows:
    sampled = _DR_MEAN | {"sampling": "cells"}
    steps: NamedOptions = {"d-mean": _D_MEAN, "dr-mean": _DR_MEAN, "+ 1/cells": sampled, "+ cfdr": sampled | _GUIDED}
    return _SMART_SEQ, steps | {"cellqtl's defaults": {}}


def _pca_peer() -> _DesignsAndWorkflows:
    xue: Options = {"preset": "xue2023"}
    workflows = {"no factors": xue | {"n_factors": 0}}
    for method in ("pca", "peer"):
        for genes, recipe in (("all", 11), ("2,000", 12)):
            factors = {"factor_method": method, "recipe": recipe, "n_factors": 10}
            workflows[f"{method} 10, {genes} genes"] = xue | factors
    return {"10x, 980 donors": _CUOMO_COHORT | _XUE_COHORT}, workflows


PAPERS: dict[str, Callable[[], _DesignsAndWorkflows]] = {
    "aggregation": _aggregation,
    "models": _models,
    "cell-models": _cell_models,
    "covariates": _covariates,
    "sampling": _sampling,
    "corrections": _corrections,
    "stepwise": _stepwise,
    "pca-peer": _pca_peer,
}
"""By the value of `--paper`: the function that gives the comparison's designs and workflows."""
