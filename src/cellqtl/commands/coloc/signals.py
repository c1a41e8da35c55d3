"""One eGene's rows of `coloc.tsv`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import softmax

from cellqtl.association.susie import log_bayes_factor
from cellqtl.commands.coloc.gwas import AlignedGwas
from cellqtl.commands.coloc.settings import ColocSettings
from cellqtl.commands.coloc.statistics import hypotheses
from cellqtl.commands.coloc.variants import variant_keys
from cellqtl.io.sumstats.gwas_matching import VariantsInGwas
from cellqtl.io.sumstats.stream import numbers
from cellqtl.results.columns import VARIANT_NAMES

_FEWEST_SHARED = 10
_LEAST_COVERED = 0.5
_CLOSE_RIVAL = 0.8  # of the peak's z
_FAR_STRONGER = 2 * np.log(100)  # in z², a likelihood ratio of 100
_DIRECTIONS = {1: "higher", -1: "lower"}


def signal_rows(
    variants: pa.Table, lead_id: str, gwas: AlignedGwas, eqtl_prior_sd: float, settings: ColocSettings
) -> Iterator[dict[str, object]]:
    """A row for the gene as a single signal, then one for each credible set. `variants` are its rows of `finemap`."""
    gwas_rows = gwas.variant_keys.get_indexer(variant_keys(variants))
    gwas_beta, gwas_se, gwas_z = gwas.matched.effects.reindex(gwas_rows)[["beta", "se", "z"]].to_numpy().T
    shared = np.flatnonzero(~np.isnan(gwas_z))
    gwas_log_bf = log_bayes_factor(gwas_z * gwas_se, gwas_se**2, gwas.prior_sd**2)[shared]
    gwas_doubts = _doubts_about_peak(gwas.matched, gwas_rows, gwas_z[shared]) if len(shared) else {}
    eqtl_beta = numbers(variants["beta"])

    def test(log_bf: np.ndarray, lead: np.ndarray | np.intp) -> dict[str, object]:
        """Test one eQTL signal, given its log Bayes factors (variants,) and an index of its lead variant."""
        covered = min(softmax(log_bf)[shared].sum(), 1.0)
        doubts = {"few_shared": len(shared) < _FEWEST_SHARED, "signal_missing": covered < _LEAST_COVERED} | gwas_doubts
        flags = doubts | {"lead_missing": np.isnan(gwas_z[lead]).all()}
        row: dict[str, object] = {"n_variants": len(variants), "n_shared": len(shared), "signal_covered": covered}
        row["flag"] = ",".join(name for name, is_raised in flags.items() if is_raised) or "ok"
        if not len(shared):
            return row | {"colocalised": False}
        posteriors = hypotheses(log_bf[shared], gwas_log_bf, settings.priors)
        row |= {f"pp_h{number}": posterior for number, posterior in enumerate(posteriors)}
        row["pp_h4_cautious"] = cautious_h4 = hypotheses(log_bf[shared], gwas_log_bf, settings.cautious_priors)[4]
        row["colocalised"] = bool(cautious_h4 >= settings.min_h4 and not any(doubts.values()))
        variant_pp = softmax(log_bf[shared] + gwas_log_bf)
        best = shared[variant_pp.argmax()]
        row |= {name: variants[name][best].as_py() for name in VARIANT_NAMES}
        row |= {"variant_pp": variant_pp.max(), "eqtl_beta": eqtl_beta[best], "gwas_beta": gwas_beta[best]}
        return row | {"direction": _DIRECTIONS.get(np.sign(eqtl_beta[best] * gwas_beta[best]))}

    gene_log_bf = np.nan_to_num(log_bayes_factor(eqtl_beta, numbers(variants["se"]) ** 2, eqtl_prior_sd**2))
    yield test(gene_log_bf, numbers(variants["variant_id"]) == lead_id) | {"signal": "gene"}
    log_bf_by_set = numbers(pc.list_flatten(variants["log_bf"])).reshape(len(variants), -1).T
    for number, log_bf in enumerate(log_bf_by_set, 1):
        yield test(log_bf, log_bf.argmax()) | {"signal": "credible_set", "credible_set": number}


def _doubts_about_peak(gwas: VariantsInGwas, rows: np.ndarray, shared_z: np.ndarray) -> dict[str, bool]:
    """The flags for a window, given as `rows` of our variants, in which the GWAS's peak may be misplaced."""
    sites, peak_z = gwas.sites[rows], shared_z.max()
    strongest_hit = gwas.hits.loc[sites.min() : sites.max()].max()
    # At the floor of p, z is only estimated, which cannot tell the trait's causal variant from a close rival.
    is_floored = gwas.effects["floored"].reindex(rows, fill_value=False).any()
    return {
        "gwas_peak_missing": strongest_hit**2 - peak_z**2 > _FAR_STRONGER,
        "gwas_p_floored": bool(is_floored and np.count_nonzero(shared_z > _CLOSE_RIVAL * peak_z) > 1),
    }
