"""The rows of `coloc.tsv`: each gene of `finemap`'s table of variants against the GWAS."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.special import softmax

from cellqtl.association.susie import log_bayes_factor
from cellqtl.commands.coloc.settings import ColocSettings
from cellqtl.commands.coloc.statistics import hypotheses
from cellqtl.followup.legacy import VARIANT
from cellqtl.io.sumstats.gwas_matching import Matched
from cellqtl.io.sumstats.stream import numbers
from cellqtl.results.legacy_columns import PAIRS

_SITE = VARIANT[1:]
_POSTERIORS = [f"pp_h{number}" for number in range(5)]
COLUMNS = (
    dict.fromkeys(["cell_type", "gene_id", "gene_name", "signal"], "string")
    | dict.fromkeys(["credible_set", "n_variants", "n_shared"], "int64")
    | dict.fromkeys([*_POSTERIORS, "pp_h4_cautious"], "float64")
    | {"colocalised": "bool", "flag": "string", "signal_covered": "float64"}
    | {name: PAIRS[name] for name in VARIANT}
    | dict.fromkeys(["variant_pp", "eqtl_beta", "gwas_beta"], "float64")
    | {"direction": "string"}
)
_FEWEST_SHARED = 10
_CLOSE_RIVAL = 0.8  # of the peak's z
_FAR_STRONGER = 2 * np.log(100)  # in z², a likelihood ratio of 100


def _keys(variants: pa.Table) -> pd.Index:
    parts = [variants[name].cast(pa.string()).fill_null("") for name in _SITE]
    return pd.Index(numbers(pc.binary_join_element_wise(*parts, ":")), dtype=object)


def distinct_variants(path: Path) -> pd.DataFrame:
    """Indexed by site and alleles. Most recur in many genes and cell types, so the file is never read whole."""
    seen: set[str] = set()
    parts = []
    with pq.ParquetFile(path, pre_buffer=False) as file:
        for batch in file.iter_batches(columns=[*VARIANT, "effect_allele_freq"]):
            keys = _keys(batch)
            is_new = np.array([key not in seen for key in keys], bool) & ~keys.duplicated()
            seen.update(keys[is_new])
            parts.append(batch.filter(is_new).to_pandas().set_index(keys[is_new]))
    return pd.concat(parts)


def whole_gene_groups(path: Path) -> list[list[int]]:
    """The file's row groups, joined where a gene lies in two."""
    joined: list[list[int]] = []
    last = None
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            genes = file.read_row_group(group, ["cell_type", "gene_id"])
            if genes[:1].to_pylist() != last:
                joined.append([])
            joined[-1].append(group)
            last = genes[-1:].to_pylist()
    return joined


def genes_in(path: Path, groups: list[int]) -> Iterator[tuple[tuple[str, str], pa.Table]]:
    """Each cell type and gene of these row groups with its rows, which lie together."""
    with pq.ParquetFile(path, pre_buffer=False) as file:
        table = file.read_row_groups(groups)
    types, genes = table["cell_type"], table["gene_id"]
    changes = pc.or_(pc.not_equal(types[1:], types[:-1]), pc.not_equal(genes[1:], genes[:-1]))
    for start, end in pairwise([0, *np.flatnonzero(numbers(changes)) + 1, len(table)]):
        yield (types[start].as_py(), genes[start].as_py()), table[start:end]


def signal_rows(
    gene: pa.Table,
    lead: str,
    variants: pd.DataFrame,
    gwas: Matched,
    *,
    eqtl_prior_sd: float,
    gwas_prior_sd: float,
    settings: ColocSettings,
) -> Iterator[dict[str, Any]]:
    """A row for the gene as one signal, then one for each credible set. `gwas` was matched to `variants`."""
    at = variants.index.get_indexer(_keys(gene))
    gwas_beta, se, z = gwas.effects.reindex(at, axis=0)[["beta", "se", "z"]].to_numpy().T
    shared = np.flatnonzero(~np.isnan(z))
    trait = log_bayes_factor(z * se, se**2, gwas_prior_sd**2)[shared]
    hits = gwas.hits.loc[gwas.sites[at].min() : gwas.sites[at].max()]
    misses_peak = len(shared) and hits.max() ** 2 - z[shared].max() ** 2 > _FAR_STRONGER
    # At the floor, z is only estimated, which cannot tell the trait's causal variant from a close rival.
    is_floored = gwas.effects["floored"].reindex(at, fill_value=False).any()
    peak_unresolved = is_floored and np.count_nonzero(z > _CLOSE_RIVAL * z[shared].max()) > 1
    cautious_priors = settings.p1, settings.p2, min(settings.p12, settings.cautious_p12)
    beta = numbers(gene["beta"])
    whole = log_bayes_factor(beta, numbers(gene["se"]) ** 2, eqtl_prior_sd**2)
    sets = numbers(pc.list_flatten(gene["log_bf"])).reshape(len(gene), -1).T

    for number, log_bf in enumerate([np.nan_to_num(whole, nan=0.0), *sets]):
        leads = log_bf.argmax() if number else numbers(gene["variant_id"]) == lead
        covered = min(softmax(log_bf)[shared].sum(), 1.0)
        doubts = {
            "few_shared": len(shared) < _FEWEST_SHARED,
            "signal_missing": covered < 0.5,
            "gwas_peak_missing": misses_peak,
            "gwas_p_floored": peak_unresolved,
        }
        flags = doubts | {"lead_missing": np.isnan(z[leads]).all()}
        row: dict[str, Any] = {"signal": "credible_set" if number else "gene", "credible_set": number or None}
        row |= {"n_variants": len(gene), "n_shared": len(shared), "signal_covered": covered, "colocalised": False}
        row["flag"] = ",".join(name for name, raised in flags.items() if raised) or "ok"
        if len(shared):
            posteriors = hypotheses(log_bf[shared], trait, (settings.p1, settings.p2, settings.p12))
            both = softmax(log_bf[shared] + trait)
            best = shared[both.argmax()]
            row |= dict(zip(_POSTERIORS, posteriors, strict=True))
            row |= {name: gene[name][best].as_py() for name in VARIANT}
            row |= {"variant_pp": both.max(), "eqtl_beta": beta[best], "gwas_beta": gwas_beta[best]}
            row["direction"] = {1: "higher", -1: "lower"}.get(np.sign(beta[best] * gwas_beta[best]))
            row["pp_h4_cautious"] = hypotheses(log_bf[shared], trait, cautious_priors)[4]
            row["colocalised"] = bool(row["pp_h4_cautious"] >= settings.min_h4 and not any(doubts.values()))
        yield row
