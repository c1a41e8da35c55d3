"""`factors`: from a table of phenotypes to latent factors and their diagnostics."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.commands.factors.settings import FactorsSettings
from cellqtl.errors import InputError, examples
from cellqtl.expression.transforms import transform
from cellqtl.io.phenotypes import name_of, read_phenotypes
from cellqtl.io.samples import DONOR, SAMPLE, sample_table_for
from cellqtl.io.table_layout import column_key
from cellqtl.io.tables import write_table
from cellqtl.latent.diagnostics import correlations, mean_abs_correlation, skewness, subsamples
from cellqtl.latent.learn import Factors, learn_factors
from cellqtl.latent.recipes import apply_recipe, fano_factors, varies, zero_shares
from cellqtl.results.files import read_any_table
from cellqtl.results.notebook import Displayed
from cellqtl.results.record import RECORD, read_record
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.samples.covariates import encode, encoded_width, open_covariates
from cellqtl.settings.limits import MOST_COVARIATES, require_at_most
from cellqtl.study.given_phenotypes import are_counts, cleaned, expression_of, normalised
from cellqtl.study.join import warn_of_left_out

logger = logging.getLogger(__name__)

OUTPUTS = (
    "factors.tsv",
    "all_factors.tsv",
    "factor_summary.tsv",
    "factor_correlations.tsv",
    "covariate_correlations.tsv",
    "gene_diagnostics.tsv",
    "downsampling.tsv",
)
_LEAST_SAMPLES_PER_FACTOR = 5  # Xue et al.'s finding


@dataclass(frozen=True)
class _Matrix:
    """Genes and samples are in order of name, so that the order of the inputs cannot matter."""

    gene_ids: np.ndarray
    samples: pd.DataFrame
    """Indexed by position in the input."""
    values: np.ndarray
    covariates: pd.DataFrame

    def of_samples(self, positions: np.ndarray) -> "_Matrix":
        samples, covariates = self.samples.iloc[positions], self.covariates.iloc[positions]
        return _Matrix(self.gene_ids, samples, self.values[:, positions], covariates)


class LatentFactors(Displayed):
    """The outcome of `factors`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record: dict[str, Any] = read_record(folder / RECORD) or {}
        self.tables = {name.removesuffix(".tsv"): read_any_table(folder / name) for name in OUTPUTS}
        """Every file of the folder, by name."""
        self.scores: pd.DataFrame = self.tables["factors"].set_index("sample")
        """Samples by the factors that were kept, in the order of the input."""
        self.summary: pd.DataFrame = self.tables["factor_summary"]
        """A row per factor."""

    def _display(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        title = f"{self.scores.shape[1]} factors of {len(self.scores)} samples in {self.folder}"
        return title, self.summary, [f"See .scores, and .tables for {', '.join(self.tables)}."]


def factors(phenotypes: Any = None, *, progress: Progress | None = None, **options: Any) -> LatentFactors:
    """Learn latent factors, with diagnostics, from an AnnData of samples or a table of genes by samples.

    The keywords are the flags of `cellqtl factors`.
    """
    settings = FactorsSettings.resolve(phenotypes=phenotypes, **options)
    with Launch("factors", settings, progress) as launch:
        matrix, left_out = _read(settings)
        if (largest := max(settings.downsample, default=0)) > len(matrix.samples):
            raise InputError(f"--downsample is {largest}, but there are {len(matrix.samples)} samples. Ask for fewer.")

        def work(session: Session) -> None:
            with session.stage("factors"):
                session.progress("Learning factors", 0)
                learnt = _learn(matrix, settings, settings.n_factors)
                session.record["factors"] = _summary(learnt) | {"left_out": left_out}
                session.progress("Learning factors", 1)
            with session.stage("diagnostics"):
                tables = [
                    *_factor_tables(matrix, learnt),
                    _gene_table(matrix, settings),
                    _downsampling(matrix, settings, learnt.all_scores.shape[1], session.progress),
                ]
            session.folder.staged.mkdir(parents=True, exist_ok=True)
            for name, table in zip(OUTPUTS, tables, strict=True):
                write_table(table, session.folder.staged / name)

        files = {name: getattr(settings, name) for name in ("phenotypes", "samples", "covariates")}
        launch.write(work, inputs={name: path for name, path in files.items() if path is not None}, outputs=OUTPUTS)
    return LatentFactors(settings.out)


def _read(settings: FactorsSettings) -> tuple[_Matrix, dict[str, list[str]]]:
    """The samples that every input has; and the others, by reason."""
    table, source = read_phenotypes(settings.phenotypes), name_of(settings.phenotypes)
    # No annotation or genotypes are at hand to show that a table is the wrong way round.
    if column_key(table.first_cell) in map(column_key, (*SAMPLE, *DONOR)) and len(table.samples) > len(table.gene_ids):
        raise InputError(
            f"{source} seems to have samples in its rows: its first column is {table.first_cell!r} "
            f"({examples(table.gene_ids)}). Transpose it or, if those are genes, name that column gene_id."
        )
    table, empty = cleaned(table, source, as_given=settings.as_given)
    samples = pd.DataFrame({"sample": table.samples, "label": table.samples})
    if settings.samples is None:
        samples["donor"] = samples["label"] = samples["sample"] if table.obs is None else table.obs["donor"]
    else:
        samples = samples.join(sample_table_for(settings.samples, table.samples), on="sample")
    if table.obs is not None:
        samples = samples.join(table.obs.drop(columns=list(samples), errors="ignore"))
    expression = expression_of(table, samples)
    # Before any sample is left out, as `map` does; missing values are refused below.
    if not settings.as_given and are_counts(table.values) and not np.isnan(table.values).any():
        expression = normalised(expression, table.values, source)
    samples = expression.samples.sort_values("sample")
    covariates = pd.DataFrame(index=samples.index)
    if settings.covariates is not None:
        covariates = open_covariates(settings.covariates, samples, as_given=settings.as_given)(samples)
    if table.covariates is not None:
        covariates = covariates.join(table.covariates, rsuffix="_of_the_samples")

    unlisted, incomplete = samples["donor"].isna(), covariates.isna().any(axis=1)
    lacking = {"not_in_sample_table": unlisted, "no_covariates": incomplete & ~unlisted}
    left_out = {reason: samples["sample"][lacks].tolist() for reason, lacks in lacking.items() if lacks.any()}
    warn_of_left_out(left_out)
    left_out |= {"no_values": empty} if empty else {}
    samples, covariates = samples[~(unlisted | incomplete)], covariates[~(unlisted | incomplete)]
    if len(samples) < 3:
        raise InputError(f"Only {len(samples)} samples of {source} are in all inputs; factors need 3.")
    width = sum(encoded_width(column) for _, column in covariates.items())
    require_at_most(MOST_COVARIATES, width, "covariates", f"Remove some from {settings.covariates}.")

    order = np.argsort(table.gene_ids)
    if isinstance(settings.recipe, int):  # the recipes filter and transform genes themselves
        values = expression.abundances_of(order)
    else:
        order = order[expression.gene_status[order] == ""]
        values = expression.values_of(order)
    gene_ids, values = np.array(table.gene_ids)[order], values[:, samples.index]
    if (missing := np.isnan(values)).any():
        genes, names = gene_ids[missing.any(axis=1)], samples["sample"][missing.any(axis=0)]
        raise InputError(
            f"{source} has missing values for {len(genes)} genes ({examples(genes)}) in {len(names)} "
            f"samples ({examples(names)}), which factors cannot take. Remove either those genes or those samples."
        )
    return _Matrix(gene_ids, samples, values, covariates), left_out


def _for_recipe(values: np.ndarray, recipe: int | str) -> tuple[np.ndarray, int | None]:
    """The values and the recipe's number, as `learn_factors` takes them."""
    if recipe == "auto":
        varying, ranked = varies(values), np.zeros(values.shape)
        ranked[varying] = transform(values[varying], "rint")
        values = ranked
    return values, recipe if isinstance(recipe, int) else None


def _learn(matrix: _Matrix, settings: FactorsSettings, n_factors: int | str, *, warn: bool = True) -> Factors:
    values, recipe = _for_recipe(matrix.values, settings.recipe)
    sizes = next((matrix.samples[name] for name in ("n_reads", "n_cells") if name in matrix.samples), None)
    return learn_factors(
        values,
        method=settings.method,
        recipe=recipe,
        n_factors=n_factors,
        known=encode(matrix.covariates)[0],
        sampling_variance=1 / sizes.to_numpy(np.float64) if settings.pca == "weighted" and sizes is not None else None,
        top_genes=settings.top_genes,
        keep_redundant=settings.keep_redundant,
        seed=settings.seed,
        warn=warn,
    )


def _summary(learnt: Factors) -> dict[str, Any]:
    n_samples, n_kept = learnt.scores.shape
    if not n_kept:
        logger.warning("No factor was found, so factors.tsv has only the samples' names. Map without it.")
    elif n_samples < _LEAST_SAMPLES_PER_FACTOR * n_kept:
        logger.warning(
            "%d factors for %d samples may overfit: each should have %d samples or more.",
            *(n_kept, n_samples, _LEAST_SAMPLES_PER_FACTOR),
        )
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
    }


def _factor_tables(matrix: _Matrix, learnt: Factors) -> list[pd.DataFrame]:
    """The first five of `OUTPUTS`. A factor has the same name in all."""
    scores = learnt.all_scores
    numbers = np.arange(1, scores.shape[1] + 1)
    names = [f"factor_{number}" for number in numbers]
    kept = ~np.isin(numbers, list(learnt.dropped))
    by_sample = _labelled("sample", matrix.samples["sample"].tolist(), scores, names)
    by_sample = by_sample.iloc[np.argsort(matrix.samples.index)]
    summary = {
        "factor": names,
        "status": [learnt.redundant.get(number, "ok") for number in numbers],
        "kept": kept,
        "relevance": learnt.relevance,
        "sd": scores.std(axis=0, ddof=1),
        "samples_per_factor": len(scores) / numbers,
    }
    known, known_names = encode(matrix.covariates)
    return [
        by_sample.loc[:, [True, *kept]],
        by_sample,
        pd.DataFrame(summary),
        _labelled("factor", names, correlations(scores, scores), names),
        _labelled("covariate", known_names, correlations(known, scores), names),
    ]


def _labelled(kind: str, rows: Sequence[str], values: np.ndarray, columns: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(values, index=pd.Index(rows, name=kind, dtype=object), columns=columns).reset_index()


def _gene_table(matrix: _Matrix, settings: FactorsSettings) -> pd.DataFrame:
    values = matrix.values
    prepared, rows = apply_recipe(*_for_recipe(values, settings.recipe), top_genes=settings.top_genes)
    return pd.DataFrame(
        {
            "gene_id": matrix.gene_ids,
            "used": np.isin(np.arange(len(values)), rows),
            "zero_share": zero_shares(values),
            "mean": values.mean(axis=1),
            "fano_factor": fano_factors(values),
            "skewness": skewness(values),
        }
    ).assign(skewness_prepared=pd.Series(skewness(prepared), index=rows))


def _downsampling(matrix: _Matrix, settings: FactorsSettings, n_factors: int, progress: Progress) -> pd.DataFrame:
    """As many factors as from all samples, learnt afresh from random subsets."""

    def measure(positions: np.ndarray) -> tuple[Any, ...]:
        try:
            learnt = _learn(matrix.of_samples(positions), settings, n_factors, warn=False)
        except InputError as error:
            raise InputError(f"With --downsample {len(positions)}: {error}") from error
        scores = learnt.all_scores
        return len(scores), scores.shape[1], len(learnt.redundant), mean_abs_correlation(scores), learnt.converged

    subsets = list(subsamples(len(matrix.samples), sorted(set(settings.downsample)), seed=settings.seed))
    rows = []
    # mofapy2 seeds NumPy's global generator, which threads would share.
    with ThreadPoolExecutor(1 if settings.method.startswith("mofa") else settings.threads) as pool:
        for row in pool.map(measure, subsets):
            rows.append(row)
            progress("Down-sampling", len(rows) / len(subsets))
    table = pd.DataFrame(rows, columns=["n_samples", "n_factors", "n_redundant", "mean_abs_correlation", "converged"])
    if n_unconverged := sum(row[-1] is False for row in rows):
        logger.warning("%d of the %d down-sampled fits did not converge.", n_unconverged, len(rows))
    table.insert(1, "repeat", table.groupby("n_samples").cumcount() + 1)
    return table if table["converged"].notna().all() else table.assign(converged=np.nan)
