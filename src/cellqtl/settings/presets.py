"""The papers' workflows, as settings."""

_CUOMO: dict[str, object] = {
    "aggregate": "mean",
    "normaliser": "scran",
    "min_detected": 0.0,
    "transform": "limix",
    "factor_method": "pca",
    "recipe": "none",
    "pca": "plain",
    "model": "lmm",
    "kinship": "full",
    "test": "lrt",
    "anchor": "body",
    "window": 100_000,
    "maf": 0.1,
    "hwe": 0.001,
    "gene_test": "min-p",
}

PRESETS: dict[str, dict[str, object]] = {
    "cuomo2021": _CUOMO | {"n_factors": 15, "sampling": "cells"},
    "cuomo2021-baseline": _CUOMO | {"n_factors": 20, "sampling": "none", "by_run": False},
    "xue2023": {
        "aggregate": "mean",
        "normaliser": "sct-counts",
        "log": False,
        "by_run": False,
        "min_cells": 1,
        "min_detected": 0.1,
        "transform": "log1p-z",
        "factor_method": "peer",
        "recipe": 12,
        "pca": "plain",
        "n_factors": "greedy",
        "genotype_pcs": 6,
        "model": "lm",
        "window": 1_000_000,
        "gene_test": "min-p",
        "fdr_method": "local",
    },
}
