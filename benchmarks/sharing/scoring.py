"""Judge a run's `joint.tsv`, `sharing.tsv` and `cell_type_pairs.tsv` against the planted eQTLs.

`score` gives counts and sums, so the scores of several seeds are pooled with `Counter.update`. The functions that
begin with `describe` turn a score into a row of a table.
"""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from cellqtl.io.genotypes.dataset import open_genotypes
from cellqtl.results.result import open_result
from cellqtl.significance.fdr import q_values

KEY = ["gene_id", "cell_type"]
PROBABILITY_EDGES = (0, 0.05, 0.2, 0.5, 0.8, 0.95, 1)
NULL_LEVELS = (0.05, 0.001)
PAIR_SHARES = ("same_sign", "within_twofold")


def score(truth: Path, genotypes: Path, folder: Path) -> Counter:
    """The score of the run in `folder`. `truth` and `genotypes` are the files of `simulate`."""
    run = open_result(folder)
    rows, joint = tested_with_truth(truth, genotypes, run), run.table("joint").set_index("gene_id")
    counts = Counter(runs=1)
    counts.update(count_calls("own", rows, rows["is_own_call"]))
    counts.update(count_calls("active", rows, rows["is_active"]))
    counts.update(_count_genes(rows, joint))
    counts.update(_sum_probabilities(rows))
    counts.update(_sum_effects(rows))
    counts.update(_sum_pair_errors(rows, joint, run.table("cell_type_pairs")))
    return counts


def tested_with_truth(truth: Path, genotypes: Path, run: cellqtl.Result) -> pd.DataFrame:
    """The tested rows of `sharing.tsv`, with the truth.

    `acts` says whether an eQTL of the gene acts in the cell type. If so, `causal_variant` and `effect` describe it, and
    `aligned_effect` is that effect times the sign of its allele's correlation with the row's `effect_allele`.
    """
    planted = pd.read_csv(truth, sep="\t", dtype=str).astype({"effect": float})
    planted = planted.rename(columns={"variant_id": "causal_variant", "effect_allele": "causal_allele"})
    tested = run.table("sharing").query("status == 'tested'").astype(dict.fromkeys([*KEY, "variant_id"], str))
    rows = tested.merge(planted, on=KEY, how="left", validate="1:1")
    rows["acts"] = rows["effect"].notna()
    rows["gene_has_eqtl"] = rows["gene_id"].isin(planted["gene_id"])

    samples = run.table("samples_used")
    rows["is_rarest"] = rows["cell_type"] == samples.groupby("cell_type", observed=True)["n_cells"].sum().idxmin()
    acting, donors = rows[rows["acts"]], samples["donor"].unique()
    reported = _centred_dosages(genotypes, donors, acting["variant_id"], acting["effect_allele"])
    causal = _centred_dosages(genotypes, donors, acting["causal_variant"], acting["causal_allele"])
    rows["aligned_effect"] = acting["effect"] * np.sign(np.nansum(reported * causal, axis=1))
    return rows


def _centred_dosages(path: Path, donors: np.ndarray, variant_ids: pd.Series, alleles: pd.Series) -> np.ndarray:
    """Variants x donors: the copies of these alleles, less their mean."""
    genotypes = open_genotypes([Path(path)])
    variants = genotypes.variants.select(["variant_id", "effect_allele"]).to_pandas().astype(str)
    variants = variants.reset_index().drop_duplicates("variant_id").set_index("variant_id").loc[variant_ids]
    dosages = genotypes.read(variants["index"].to_numpy(), pd.Index(genotypes.donors).get_indexer(donors))
    is_counted = variants["effect_allele"].to_numpy() == alleles.to_numpy()
    dosages = np.where(is_counted[:, None], dosages, 2 - dosages)
    return dosages - np.nanmean(dosages, axis=1, keepdims=True)


def count_calls(method: str, rows: pd.DataFrame, is_called: pd.Series) -> Counter:
    """Counts of a method's calls among the rows of `tested_with_truth`, such as `("own", "true")`."""
    is_called = is_called.to_numpy(bool)
    is_true, is_false = is_called & rows["acts"], is_called & ~rows["acts"]
    only_elsewhere = rows["gene_has_eqtl"] & ~rows["acts"]
    outcomes = {
        "true": is_true,
        "false": is_false,
        "true in rarest": is_true & rows["is_rarest"],
        "false in rarest": is_false & rows["is_rarest"],
        "only elsewhere": only_elsewhere,
        "only elsewhere, called": only_elsewhere & is_called,
    }
    counts = Counter({(method, name): int(chosen.sum()) for name, chosen in outcomes.items()})
    by_type = is_true.groupby(rows["cell_type"]).sum()
    counts.update({(method, "true in", cell_type): int(n_true) for cell_type, n_true in by_type.items()})
    return counts


def _count_genes(rows: pd.DataFrame, joint: pd.DataFrame) -> dict:
    """Counts of the eGenes by three rules, and of the labels in the column `sharing`."""
    by_gene = rows.assign(sign=np.sign(rows["effect"])).groupby("gene_id")
    truth = pd.DataFrame({"has_eqtl": by_gene["acts"].any(), "has_own_call": by_gene["is_own_call"].any()})
    is_one_signal = (by_gene[["causal_variant", "sign"]].nunique() == 1).all(axis=1)
    truth["is_shared"] = by_gene["acts"].all() & is_one_signal
    genes = joint.join(truth)

    bonferroni = (genes["p_best_cell_type"] * genes["n_cell_types"]).to_numpy(float).clip(0, 1)
    rules = {
        "joint": genes["is_egene"],
        "bonferroni": q_values(bonferroni, method="adaptive").q <= 0.05,
        "union": genes["has_own_call"],
    }

    counts = {}
    for rule, is_egene in rules.items():
        counts[rule, "true"] = int((is_egene & genes["has_eqtl"]).sum())
        counts[rule, "false"] = int((is_egene & ~genes["has_eqtl"]).sum())
    is_right = {"shared": genes["is_shared"], "specific": genes["has_eqtl"] & ~genes["is_shared"]}
    for label in ("shared", "specific"):
        has_label = genes["sharing"].isin([label])
        counts[label, "true"] = int((has_label & is_right[label]).sum())
        counts[label, "false"] = int((has_label & ~is_right[label]).sum())
    counts["undetermined"] = int(genes["sharing"].isin(["undetermined"]).sum())
    return counts


def _sum_probabilities(rows: pd.DataFrame) -> dict:
    """By bin of `p_active`: the rows, their probabilities, and those in which an eQTL acts."""
    sums = {}
    for number, in_bin in rows.groupby(np.digitize(rows["p_active"], PROBABILITY_EDGES[1:-1])):
        sums["bin", number, "rows"] = len(in_bin)
        sums["bin", number, "p_active"] = in_bin["p_active"].sum()
        sums["bin", number, "acts"] = int(in_bin["acts"].sum())
    return sums


def _sum_effects(rows: pd.DataFrame) -> dict:
    """The true calls with a wrong sign, and the fold changes of the calls that report the causal variant."""
    true_calls = rows[rows["is_active"] & rows["acts"]]
    at_causal = true_calls[true_calls["variant_id"] == true_calls["causal_variant"]]
    planted = 2 * at_causal["aligned_effect"] / np.log(2)
    return {
        "wrong signs": int((np.sign(true_calls["log2_afc"]) != np.sign(true_calls["aligned_effect"])).sum()),
        "at causal": len(at_causal),
        "covered": int(((at_causal["log2_afc"] - planted).abs() <= 1.96 * at_causal["se"]).sum()),
        "estimate x planted": (at_causal["log2_afc"] * planted).sum(),
        "planted squared": (planted**2).sum(),
    }


def _sum_pair_errors(rows: pd.DataFrame, joint: pd.DataFrame, pairs: pd.DataFrame) -> Counter:
    """The errors of `cell_type_pairs.tsv`. The truth is that of the joint eGenes which both cell types tested."""
    of_egenes = rows[rows["gene_id"].isin(joint.index[joint["is_egene"]])].fillna({"effect": 0})
    by_type = {cell_type: of_type.set_index("gene_id") for cell_type, of_type in of_egenes.groupby("cell_type")}
    sums = Counter()
    for pair in pairs.dropna(subset=list(PAIR_SHARES)).itertuples():
        if pair.cell_type not in by_type or pair.other_cell_type not in by_type:
            continue
        first, second = by_type[pair.cell_type].align(by_type[pair.other_cell_type], join="inner", axis=0)
        in_either = first["acts"] | second["acts"]
        if not in_either.any():
            continue
        ratios = (first["effect"] / second["effect"]).where(first["causal_variant"] == second["causal_variant"])
        planted = {"same_sign": ratios > 0, "within_twofold": ratios.between(0.5, 2)}
        sums["pairs"] += 1
        for share in PAIR_SHARES:
            error = getattr(pair, share) - planted[share][in_either].mean()
            sums.update({(share, "error"): error, (share, "absolute error"): abs(error)})
    return sums


def count_null(run: cellqtl.Result) -> Counter:
    """For a run without eQTLs: its genes, those with a `p_joint` under each level, and whether it has any call."""
    joint, sharing = run.table("joint"), run.table("sharing")
    counts = Counter({level: int((joint["p_joint"] < level).sum()) for level in NULL_LEVELS})
    counts.update(
        runs=1,
        genes=len(joint),
        with_joint_egene=int(joint["is_egene"].any()),
        with_own_call=int(sharing["is_own_call"].any()),
        with_active_call=int(sharing["is_active"].any()),
    )
    return counts


def ratio(numerator: float, denominator: float) -> float:
    """The ratio, or NaN if the denominator is 0."""
    return numerator / denominator if denominator else np.nan


def false_share(counts: Counter, method: str, where: str = "") -> float:
    """The share of a method's calls or labels that are false. `where` may be ` in rarest`."""
    n_false = counts[method, f"false{where}"]
    return ratio(n_false, n_false + counts[method, f"true{where}"])


def gain(counts: Counter, method: str, where: str = "") -> float:
    """A method's true calls over the true own calls."""
    return ratio(counts[method, f"true{where}"], counts["own", f"true{where}"])


def least_gain(counts: Counter) -> float:
    """The least `gain` of `is_active` in any cell type that has a true own call."""
    cell_types = [key[2] for key, n_true in counts.items() if key[:2] == ("own", "true in") and n_true]
    gains = [counts["active", "true in", name] / counts["own", "true in", name] for name in cell_types]
    return min(gains, default=np.nan)


def called_elsewhere(counts: Counter, method: str) -> float:
    """The share that a method calls of the cases in which a gene's eQTL acts only in other cell types."""
    return ratio(counts[method, "only elsewhere, called"], counts[method, "only elsewhere"])


def shown(value: float, style: str) -> str:
    """The value in this format, or an empty entry for NaN."""
    return "" if np.isnan(value) else format(value, style)


def true_and_false(counts: Counter, method: str) -> str:
    """The number of true calls, then the false share."""
    if not counts[method, "true"] + counts[method, "false"]:
        return "0"
    return f"{counts[method, 'true']:,}, {false_share(counts, method):.1%}"


def describe_gains(counts: Counter) -> dict[str, str]:
    return {
        "each type alone": true_and_false(counts, "own"),
        "`is_active`": true_and_false(counts, "active"),
        "gain": shown(gain(counts, "active"), ".2f"),
        "gain in the rarest type": shown(gain(counts, "active", " in rarest"), ".2f"),
        "least gain of a type": shown(least_gain(counts), ".2f"),
    }


def describe_errors(counts: Counter) -> dict[str, str]:
    return {
        "false share": shown(false_share(counts, "active"), ".1%"),
        "in the rarest type": shown(false_share(counts, "active", " in rarest"), ".1%"),
        "wrong signs": shown(ratio(counts["wrong signs"], counts["active", "true"]), ".1%"),
        "called where it acts only elsewhere": shown(called_elsewhere(counts, "active"), ".1%"),
    }


def describe_genes(counts: Counter) -> dict[str, str]:
    return {
        "joint eGenes": true_and_false(counts, "joint"),
        "Bonferroni over types": true_and_false(counts, "bonferroni"),
        "union of own calls": true_and_false(counts, "union"),
        "`shared`": true_and_false(counts, "shared"),
        "`specific`": true_and_false(counts, "specific"),
        "`undetermined`": f"{counts['undetermined']:,}",
    }


def describe_probabilities(counts: Counter) -> dict[str, str]:
    entries = {}
    for number in range(len(PROBABILITY_EDGES) - 1):
        n_rows = counts["bin", number, "rows"]
        means = [shown(ratio(counts["bin", number, name], n_rows), ".2f") for name in ("p_active", "acts")]
        entries[f"{PROBABILITY_EDGES[number]} to {PROBABILITY_EDGES[number + 1]}"] = ", ".join(means) if n_rows else ""
    return entries


def describe_effects(counts: Counter) -> dict[str, str]:
    entries = {
        "calls at the causal variant": f"{counts['at causal']:,}",
        "slope": shown(ratio(counts["estimate x planted"], counts["planted squared"]), ".2f"),
        "coverage": shown(ratio(counts["covered"], counts["at causal"]), ".1%"),
    }
    for share in PAIR_SHARES:
        errors = [shown(ratio(counts[share, name], counts["pairs"]), ".3f") for name in ("error", "absolute error")]
        entries[f"error of `{share}`"] = ", ".join(errors) if counts["pairs"] else ""
    return entries


def describe_null(counts: Counter) -> dict[str, object]:
    return {
        "genes": f"{counts['genes']:,}",
        "`p_joint` under 0.05": f"{counts[0.05] / counts['genes']:.3f}",
        "under 0.001": f"{counts[0.001] / counts['genes']:.4f}",
        "runs": counts["runs"],
        "with a joint eGene": counts["with_joint_egene"],
        "with an own call": counts["with_own_call"],
        "with `is_active`": counts["with_active_call"],
    }


DESCRIPTIONS = {
    "gains": describe_gains,
    "errors": describe_errors,
    "genes": describe_genes,
    "probabilities": describe_probabilities,
    "effects": describe_effects,
}
