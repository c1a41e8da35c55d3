"""The true FDR and the true eGenes of the guided FDR, by what the reference holds and by the overlap of donors.

Both studies' z-scores are drawn directly, so the gene-level p-values are exact. The overlap is the correlation of the
studies' noise. The exit status is 1 if an FDR is above 6% by more than two standard errors.
"""

import time
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.shared import script
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import CheckFailedError
from cellqtl.significance.conditional_fdr import fit_null_guide, p_of_z, v_values
from cellqtl.significance.fdr import q_values
from cellqtl.significance.guides import guided_by_genes, guided_by_signed, guided_by_unsigned

OVERLAPS = (0, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95)


class Study(NamedTuple):
    """Each field has a value per gene."""

    has_eqtl: np.ndarray
    p_gene: np.ndarray
    lead_z: np.ndarray
    reference_z: np.ndarray
    """The reference's z-score at our lead."""
    reference_p_gene: np.ndarray


def simulate(
    rng: np.random.Generator,
    overlap: float,
    *,
    n_genes: int = 2000,
    n_variants: int = 20,
    egene_share: float = 0.25,
    reference_size: float = 3.0,
    spread: str = "none",
) -> Study:
    """Draw the z-scores of independent variants in our study and in a reference of `reference_size` times our donors.

    The reference has 80% of our eQTLs, and further eQTLs in a fifth of all genes. `spread` says how the overlap differs
    among genes: `none`, `wide` or `all-or-none`.
    """

    def draw_effects(has_effect: np.ndarray) -> np.ndarray:
        return np.where(has_effect, rng.gamma(4, 0.8, n_genes) * rng.choice([-1, 1], n_genes), 0)

    our_effects, their_effects = np.zeros((2, n_genes, n_variants))
    has_eqtl = rng.random(n_genes) < egene_share
    our_effects[:, 0] = draw_effects(has_eqtl)
    their_effects[:, 0] = np.where(rng.random(n_genes) < 0.8, our_effects[:, 0], 0)
    their_effects[:, 1] = draw_effects(rng.random(n_genes) < 0.2)

    correlation = overlap
    if spread == "wide" and overlap:
        correlation = rng.beta(4 * overlap, 4 * (1 - overlap), (n_genes, 1))
    elif spread == "all-or-none":
        correlation = np.where(rng.random((n_genes, 1)) < overlap / 0.95, 0.95, 0)
    our_noise, other_noise = rng.normal(size=(2, n_genes, n_variants))
    ours = our_effects + our_noise
    theirs = their_effects * np.sqrt(reference_size) + correlation * our_noise
    theirs += np.sqrt(1 - correlation**2) * other_noise
    lead = np.arange(n_genes), np.abs(ours).argmax(axis=1)
    return Study(has_eqtl, sidak_p(ours), ours[lead], theirs[lead], sidak_p(theirs))


def sidak_p(z: np.ndarray) -> np.ndarray:
    """The exact gene-level p-values of z-scores of genes x independent variants."""
    return -np.expm1(z.shape[1] * np.log1p(-p_of_z(np.abs(z).max(axis=1))))


def guided_p_values(study: Study) -> dict[str, np.ndarray]:
    """Each method's values, to which Benjamini-Hochberg is applied."""
    _, p, lead_z, reference_z, their_p = study
    folds, reference_p = np.arange(len(p)) % 5, p_of_z(np.abs(reference_z))
    significant = np.where(q_values(their_p, method="bh").q <= 0.05, their_p, np.nan)
    return {
        "no reference": p,
        "as published": v_values(p, reference_p, folds, fit_null_guide(reference_p[p > 0.5])),
        "all pairs": guided_by_signed(p, lead_z, reference_z, folds).v,
        "without signs": guided_by_unsigned(p, None, reference_p, folds).v,
        "leads only": guided_by_genes(p, their_p, folds).v,
        "significant only": guided_by_genes(p, significant, folds).v,
    }


def evaluate(overlap: float, *, replicates: int, seed: int = 0, **design: object) -> pd.DataFrame:
    """By method: the mean false share as `fdr`, its standard `error`, and the mean number of `true` eGenes."""
    rows = []
    for replicate in range(replicates):
        study = simulate(np.random.default_rng([seed, replicate]), overlap, **design)
        for method, values in guided_p_values(study).items():
            is_egene = q_values(values, method="bh").q <= 0.05
            n_true, n_false = (is_egene & study.has_eqtl).sum(), (is_egene & ~study.has_eqtl).sum()
            rows.append({"method": method, "false_share": n_false / max(n_true + n_false, 1), "true": n_true})
    by_method = pd.DataFrame(rows).groupby("method", sort=False)
    return by_method.agg(fdr=("false_share", "mean"), error=("false_share", "sem"), true=("true", "mean"))


def by_overlap(section: str, replicates: int = 100, seed: int = 4, **design: object) -> Sections:
    rows, too_high = [], []
    for overlap in OVERLAPS:
        methods = evaluate(overlap, replicates=replicates, seed=seed, **design)
        cells = {method.Index: f"{method.fdr:.1%}, {method.true:.0f}" for method in methods.itertuples()}
        rows.append({"overlap": overlap} | cells)
        if (methods["fdr"] - 2 * methods["error"]).drop("as published").max() > 0.06:
            too_high.append(overlap)
    yield section, [table(rows)]
    if too_high:
        raise CheckFailedError(f"An FDR is over 6% by more than two standard errors at the overlaps {too_high}.")


def speed(n_genes: int = 20_000) -> Sections:
    study = simulate(np.random.default_rng(0), 0, n_genes=n_genes)
    start = time.process_time()
    guided_by_unsigned(study.p_gene, study.lead_z, p_of_z(np.abs(study.reference_z)), np.arange(n_genes) % 22)
    seconds = time.process_time() - start
    yield "guided-fdr-speed", [f"The guided FDR of {n_genes:,} genes takes {seconds:.1f} s on one core."]


if __name__ == "__main__":
    script.main(
        speed,
        usual=partial(by_overlap, "guided-fdr"),
        hard=partial(by_overlap, "guided-fdr-hard", spread="wide", n_variants=100, reference_size=1, egene_share=0.08),
    )
