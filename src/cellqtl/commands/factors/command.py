"""`factors`: from a table of phenotypes to latent factors and their diagnostics."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from cellqtl.commands.factors import tables
from cellqtl.commands.factors.inputs import FactorInput, read_input
from cellqtl.commands.factors.settings import FactorsSettings
from cellqtl.errors import InputError
from cellqtl.expression.transforms import transform
from cellqtl.latent.diagnostics import correlations, mean_abs_correlation, skewness, subsamples
from cellqtl.latent.learn import Factors
from cellqtl.latent.recipes import apply_recipe, fano_factors, varies, zero_shares
from cellqtl.results.notebook import Displayed
from cellqtl.results.record import RECORD, read_record
from cellqtl.running.jobs import run_jobs
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.samples.covariates import encode
from cellqtl.settings.base import PhenotypesInput
from cellqtl.study.fixed_effects import factors_by_recipe, sample_sizes

logger = logging.getLogger(__name__)

_LEAST_SAMPLES_PER_FACTOR = 5  # below this, Xue et al. saw factors correlate


class LatentFactors(Displayed):
    """The outcome of `factors`.

    Attributes
    ----------
    scores : pandas.DataFrame
        Samples x the factors that were kept, with the samples in the input's order.
    summary : pandas.DataFrame
        A row per factor, as in `factor_summary.tsv`.
    tables : dict of pandas.DataFrame
        Every table of the folder, by its file's name without the ending.
    record : dict
        The folder's `run.json`.
    folder : pathlib.Path
        The output folder.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record = cast(tables.FactorsRecord, read_record(folder / RECORD))
        self.tables = {table.name: table.read(folder) for table in tables.TABLES}
        self.scores = self.tables[tables.FACTORS.name].set_index("sample")
        self.summary = self.tables[tables.FACTOR_SUMMARY.name]

    def _display(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        title = f"{self.scores.shape[1]} factors of {len(self.scores)} samples in {self.folder}"
        return title, self.summary, [f"See .scores, and .tables for {', '.join(self.tables)}."]


def factors(
    phenotypes: PhenotypesInput = None, *, progress: Progress | None = None, **options: object
) -> LatentFactors:
    """Learn latent factors, with diagnostics, from an AnnData of samples or a table of genes by samples.

    Factors stand for unmeasured causes of variation that many genes share, and serve as covariates in mapping. They are
    learnt by PCA, PEER or MOFA, after raw counts have been normalised. Factors that are dead, or that duplicate earlier
    ones, are dropped. The numbered recipes and the diagnostics follow Xue et al. 2023.

    Returns
    -------
    LatentFactors
        The factors and the diagnostic tables, which are also written to `out`.
    """
    settings = FactorsSettings.resolve(phenotypes=phenotypes, **options)
    with Launch("factors", settings, progress) as launch:
        data = read_input(settings)
        if (largest := max(settings.downsample, default=0)) > len(data.samples):
            raise InputError(f"--downsample is {largest}, but there are {len(data.samples)} samples. Ask for fewer.")
        files = {"phenotypes": settings.phenotypes, "samples": settings.samples, "covariates": settings.covariates}
        inputs = {name: source for name, source in files.items() if source is not None}
        launch.write(partial(_work, data, settings), inputs=inputs, outputs=[table.file for table in tables.TABLES])
    return LatentFactors(settings.out)


def _work(data: FactorInput, settings: FactorsSettings, session: Session) -> dict[str, tables.FactorCounts]:
    with session.stage("factors", task="Learning factors"):
        learnt = _learn(data, settings, settings.n_factors)
        counts = _counts(data, learnt)
    with session.stage("diagnostics"):
        folder = session.folder.staged
        _write_factor_tables(data, learnt, folder)
        tables.GENE_DIAGNOSTICS.write(_gene_diagnostics(data, settings), folder)
        tables.DOWNSAMPLING.write(_downsampling(data, settings, counts["n_learnt"], session.progress), folder)
    return {"factors": counts}


def _before_recipe(values: np.ndarray, settings: FactorsSettings) -> np.ndarray:
    """Under `--recipe auto`, each gene is rank-normalised, as `run` does by default."""
    if settings.recipe != "auto":
        return values
    is_variable, ranked = varies(values), np.zeros(values.shape)
    ranked[is_variable] = transform(values[is_variable], "rint")
    return ranked


def _learn(data: FactorInput, settings: FactorsSettings, n_factors: int | str, *, warn: bool = True) -> Factors:
    values, known = _before_recipe(data.values, settings), encode(data.covariates)[0]
    sizes = sample_sizes(data.samples, "auto")
    return factors_by_recipe(values, settings.method, n_factors, known, sizes, settings, warn=warn)


def _counts(data: FactorInput, learnt: Factors) -> tables.FactorCounts:
    """The record's summary of the factors. Warns if there are none, or too many."""
    n_samples, n_kept = learnt.scores.shape
    if not n_kept:
        logger.warning("No factor was found, so factors.tsv has only the samples' names. Map without it.")
    elif n_samples < _LEAST_SAMPLES_PER_FACTOR * n_kept:
        message = "%d factors for %d samples may overfit: there should be %d samples or more for each factor."
        logger.warning(message, n_kept, n_samples, _LEAST_SAMPLES_PER_FACTOR)
    return {
        "n_samples": n_samples,
        "n_genes": learnt.n_genes,
        "n_factors": n_kept,
        "n_learnt": learnt.all_scores.shape[1],
        "dropped": {str(number): reason for number, reason in learnt.dropped.items()},
        "mean_abs_correlation": mean_abs_correlation(learnt.all_scores),
        "mean_abs_correlation_kept": mean_abs_correlation(learnt.scores),
        "samples_per_factor": n_samples / n_kept if n_kept else None,
        "converged": learnt.converged,
        "n_iterations": learnt.n_iterations,
        "left_out": data.left_out,
    }


def _write_factor_tables(data: FactorInput, learnt: Factors, folder: Path) -> None:
    scores = learnt.all_scores
    numbers = np.arange(1, scores.shape[1] + 1)
    names = [f"factor_{number}" for number in numbers]

    def by_factor(row_name: str, rows: list[str], values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, index=rows, columns=names).reset_index(names=row_name)

    by_sample = by_factor("sample", data.samples["sample"].tolist(), scores).iloc[np.argsort(data.samples.index)]
    tables.ALL_FACTORS.write(by_sample, folder)
    tables.FACTORS.write(by_sample.drop(columns=[names[number - 1] for number in learnt.dropped]), folder)
    summary = {
        "factor": names,
        "status": [learnt.redundant.get(int(number), "ok") for number in numbers],
        "kept": ~np.isin(numbers, list(learnt.dropped)),
        "relevance": learnt.relevance,
        "sd": scores.std(axis=0, ddof=1),
        "samples_per_factor": len(scores) / numbers,
    }
    tables.FACTOR_SUMMARY.write(pd.DataFrame(summary), folder)
    tables.FACTOR_CORRELATIONS.write(by_factor("factor", names, correlations(scores, scores)), folder)
    known, known_names = encode(data.covariates)
    tables.COVARIATE_CORRELATIONS.write(by_factor("covariate", known_names, correlations(known, scores)), folder)


def _gene_diagnostics(data: FactorInput, settings: FactorsSettings) -> pd.DataFrame:
    values = data.values
    transformed = _before_recipe(values, settings)
    prepared, used = apply_recipe(transformed, settings.recipe_number, top_genes=settings.top_genes)
    of_input = {
        "gene_id": data.gene_ids,
        "used": np.isin(np.arange(len(values)), used),
        "zero_share": zero_shares(values),
        "mean": values.mean(axis=1),
        "fano_factor": fano_factors(values),
        "skewness": skewness(values),
    }
    return pd.DataFrame(of_input).assign(skewness_prepared=pd.Series(skewness(prepared), index=used))


def _downsampling(data: FactorInput, settings: FactorsSettings, n_factors: int, progress: Progress) -> pd.DataFrame:
    """Learn `n_factors` factors afresh from each of many random subsets of the samples."""
    subsets = list(subsamples(len(data.samples), sorted(set(settings.downsample)), seed=settings.seed))
    if not subsets:
        return pd.DataFrame()

    def fit(positions: np.ndarray) -> dict[str, float | None]:
        try:
            learnt = _learn(data.of_samples(positions), settings, n_factors, warn=False)
        except InputError as error:
            raise InputError(f"With --downsample {len(positions)}: {error}") from error
        return {
            "n_samples": len(positions),
            "n_factors": learnt.all_scores.shape[1],
            "n_redundant": len(learnt.redundant),
            "mean_abs_correlation": mean_abs_correlation(learnt.all_scores),
            "converged": learnt.converged,
        }

    # mofapy2 seeds NumPy's global generator, which threads would share.
    with ThreadPoolExecutor(1 if settings.method.startswith("mofa") else settings.threads) as pool:
        fits = pd.DataFrame(run_jobs(fit, subsets, pool, partial(progress, "Down-sampling")))
    if n_unconverged := fits["converged"].eq(False).sum():
        logger.warning("%d of the %d down-sampled fits did not converge.", n_unconverged, len(fits))
    if fits["converged"].isna().any():  # MOFA does not say
        fits["converged"] = np.nan
    return fits.assign(repeat=fits.groupby("n_samples").cumcount() + 1)
