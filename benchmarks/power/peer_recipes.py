"""How PEER's factors correlate under the 13 recipes of Xue et al., on OneK1K's summed counts."""

from threadpoolctl import threadpool_limits

from benchmarks.shared import script
from benchmarks.shared.jobs import public_data
from benchmarks.shared.pages import Sections, table
from cellqtl.io.covariates import read_covariates
from cellqtl.io.phenotypes import read_phenotypes
from cellqtl.latent.diagnostics import mean_abs_correlation
from cellqtl.latent.learn import learn_factors
from cellqtl.latent.recipes import RECIPES

PAPER = dict.fromkeys(range(1, 6), "high") | {7: "low", 11: "low"}
"""The correlation that the paper reports for a recipe."""


def recipes(n_factors: int = 10, cell_depth: float = 3000) -> Sections:
    folder = public_data() / "onek1k_pseudobulk"
    sums = read_phenotypes(folder / "CD4_NC.N100.bed.gz")
    known = read_covariates(folder / "donor_sex_age.tsv", names=sums.samples).loc[sums.samples].to_numpy()
    # The paper averages cells that were corrected to one depth. The file has sums, and no numbers of cells.
    means = sums.values / sums.values.sum(axis=0) * cell_depth
    rows = []
    for recipe in RECIPES:
        with threadpool_limits(1):
            factors = learn_factors(means, method="peer", recipe=recipe, n_factors=n_factors, known=known, warn=False)
        rows.append(
            {
                "recipe": recipe,
                "genes": f"{factors.n_genes:,}",
                "mean absolute r": f"{mean_abs_correlation(factors.all_scores):.3f}",
                "dead or duplicate": len(factors.dropped),
                "iterations": factors.n_iterations if factors.converged else f"{factors.n_iterations} (not converged)",
                "paper": PAPER.get(recipe, ""),
            }
        )
    yield "peer-recipes", [table(rows)]


if __name__ == "__main__":
    script.main(recipes)
