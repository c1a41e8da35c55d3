"""From every cell type's donor scores to the tables of the cell types together."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from cellqtl.association.fold_change import log2_folds_of_slopes
from cellqtl.borrowing.learning import learn_prior
from cellqtl.borrowing.posterior import Posterior, posterior
from cellqtl.cis.joint.calls import write_calls
from cellqtl.cis.joint.gene_batch import JointTests, joint_batch, pool_cell_types, read_joint_tests
from cellqtl.cis.joint.scores import DonorScores
from cellqtl.cis.plan import plan_batches
from cellqtl.results.columns import VARIANT_NAMES
from cellqtl.results.joint_tables import CELL_TYPE_PAIRS
from cellqtl.results.record import JointSummary
from cellqtl.running.checkpoints import run_with_checkpoints
from cellqtl.running.session import Session
from cellqtl.settings.correction import Unguided
from cellqtl.study.join import Study


def has_several_cell_types(genes: pd.DataFrame) -> bool:
    """Whether two cell types or more tested a gene, by these rows of `genes.tsv`."""
    return genes["cell_type"][genes["status"] == "tested"].nunique() > 1


def analyse_together(
    session: Session, study: Study, genes: pd.DataFrame, scores: dict[str, DonorScores], rule: tuple[Unguided, float]
) -> JointSummary:
    """Stage `joint.tsv`, `sharing.tsv` and `cell_type_pairs.tsv`, and return what the record keeps of them.

    `genes` is the run's table, and `scores` has each cell type that tested a gene. `rule` is the correction over genes
    and its FDR.
    """
    tested, threads = genes[genes["status"] == "tested"], study.settings.threads
    pool = pool_cell_types(scores, tested, study)
    batches = plan_batches(pool.cell_type, study.genotypes, study.settings)
    test_batch = partial(joint_batch, pool=pool, study=study)
    task = "Testing all cell types together"
    checkpoints = run_with_checkpoints(
        session, task, batches, lambda _: test_batch, threads=threads, stage="joint_tests"
    )
    tests = read_joint_tests(checkpoints, len(scores))

    p_joint = tests.genes["p_joint"].to_numpy()
    with session.stage("borrowing", task="Borrowing across cell types"), ThreadPoolExecutor(threads) as workers:
        prior = learn_prior(tests.evidence, p_joint, workers.map)
        fitted = posterior(tests.evidence, p_joint, prior, workers.map)

    CELL_TYPE_PAIRS.write(_pairs(fitted.pair_counts, list(scores)), session.folder.staged)
    joint = _joint_rows(tested, tests, fitted, study)
    sharing = _sharing_rows(genes, joint["gene_id"], _estimates(tests, fitted, list(scores), study))
    return write_calls(joint, sharing, rule, session.folder.staged) | {"n_donors": len(pool.cell_type.donors)}


def _variants(study: Study, rows: np.ndarray) -> pd.DataFrame:
    return study.genotypes.variants.select(VARIANT_NAMES).take(rows).to_pandas()


def _joint_rows(tested: pd.DataFrame, tests: JointTests, fitted: Posterior, study: Study) -> pd.DataFrame:
    """The rows of `joint.tsv`, but for what depends on the FDR."""
    p_genes = tested.groupby("gene_id", sort=False)["p_gene"]
    genes = tested.loc[p_genes.idxmin()].set_index("gene_id")
    genes = genes.rename(columns={"cell_type": "best_cell_type", "p_gene": "p_best_cell_type"})
    genes["n_cell_types"] = p_genes.size()
    # In the first format each type had its own filters, so a gene may lack a variant that passes among all donors.
    bonferroni = (genes["p_best_cell_type"] * genes["n_cell_types"]).clip(upper=1)
    joint = tests.genes.assign(prob_shared=fitted.prob_shared, prob_specific=fitted.prob_specific).set_index("gene_id")
    genes = genes.join(joint).fillna({"p_joint": bonferroni})
    genes.loc[genes["n_cell_types"] == 1, ["prob_shared", "prob_specific"]] = np.nan
    sum_leads = joint["sum_lead"][joint["sum_lead"] >= 0]
    genes.update(_variants(study, sum_leads.to_numpy()).set_axis(sum_leads.index))
    genes["best_test"] = np.where(genes.index.isin(sum_leads.index), "shared", "cell_type")
    return genes.reset_index()


def _estimates(tests: JointTests, fitted: Posterior, cell_types: list[str], study: Study) -> pd.DataFrame:
    """A row for each gene and each cell type that tested it, with its variant, probability and fold change."""
    gene, cell_type = np.nonzero(tests.evidence.is_tested)
    variant = gene, np.where(fitted.is_at_own_lead[gene, cell_type], 1 + cell_type, 0)
    effect, sd = fitted.effect[gene, cell_type] * tests.signs[variant], fitted.sd[gene, cell_type]
    log2_afc, se = log2_folds_of_slopes(effect, sd, tests.frequencies[variant])
    return _variants(study, tests.leads[variant]).assign(
        gene_id=tests.genes["gene_id"].to_numpy()[gene],
        cell_type=np.array(cell_types, object)[cell_type],
        p_active=fitted.p_active[gene, cell_type],
        log2_afc=log2_afc,
        se=se,
        lfsr=fitted.lfsr[gene, cell_type],
    )


def _sharing_rows(genes: pd.DataFrame, gene_ids: pd.Series, estimates: pd.DataFrame) -> pd.DataFrame:
    """The rows of `sharing.tsv`, but for the calls: those of `genes.tsv` for these genes, gene by gene."""
    rows = genes[["gene_id", "gene_name", "cell_type", "status", "p_gene", "is_egene"]].rename(
        columns={"is_egene": "is_own_call"}
    )
    rows = gene_ids.to_frame().merge(rows, on="gene_id").merge(estimates, on=["gene_id", "cell_type"], how="left")
    return rows.astype({"pos": "Int64"})


def _pairs(pair_counts: np.ndarray, cell_types: list[str]) -> pd.DataFrame:
    first, second = np.triu_indices(len(cell_types), 1)
    n_genes, same_sign, within_twofold = pair_counts[:, first, second]
    names, divisor = np.array(cell_types, object), np.where(n_genes > 0, n_genes, np.nan)
    pairs = pd.DataFrame({"cell_type": names[first], "other_cell_type": names[second], "n_genes": n_genes})
    return pairs.assign(same_sign=same_sign / divisor, within_twofold=within_twofold / divisor)
