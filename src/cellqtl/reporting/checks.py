"""The automatic checks of a run. Each has passed or failed, or was not possible."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from cellqtl.errors import examples
from cellqtl.reporting.view import View
from cellqtl.results.joint_results import counted

_FEW_DONORS = 40
_FEW_GENES = 200
_LEAST_SHARE_WITH_POWER = 0.9


class Check(NamedTuple):
    name: str
    outcome: Literal["passed", "failed", "not possible"]
    detail: str


def checks(view: View) -> Iterator[Check]:
    if view.settings.shuffle_donors:
        yield negative_control(view)
    else:
        yield _sample_swaps(view)
    yield _genome_builds(view)
    yield _p_values(view)
    yield _donors(view)


def negative_control(view: View) -> Check:
    """Whether a run with shuffled genotypes found nothing, and has no more small p-values than chance gives."""
    name, p = "Negative control", view.tested["p_gene"].to_numpy(float)
    if not len(p):
        return Check(name, "not possible", "No gene was tested.")
    n_found, noun = (len(view.joint.egenes), "eGene") if view.joint else (len(view.own_calls), view.noun)
    share = np.mean(p < 0.05)
    facts = f"{counted(n_found, noun)}, and {share:.1%} of the gene-level p-values under 0.05, where 5% are expected."
    # A gene's p-values in several cell types are alike, so the genes are counted and not the tests.
    if share > 0.05 + 4 * np.sqrt(0.05 * 0.95 / view.tested["gene_id"].nunique()):
        return Check(name, "failed", f"{facts} The p-values are too small: do not trust the real run.")
    if n_found:
        chance = "A few controls in a hundred have some by chance, so repeat it with another --seed."
        return Check(name, "failed", f"{facts} {chance}")
    return Check(name, "passed", facts)


def _sample_swaps(view: View) -> Check:
    name, swaps = "Sample swaps", view.record["sample_swaps"]
    if swaps["n_flagged"]:
        return Check(name, "failed", swaps["note"])
    if "n_samples" not in swaps:
        return Check(name, "not possible", swaps["note"])
    with_power = f"{swaps['n_samples_with_power']:,} of the {swaps['n_samples']:,} samples"
    if swaps["n_samples_with_power"] < _LEAST_SHARE_WITH_POWER * swaps["n_samples"]:
        only = "only " if swaps["n_samples_with_power"] else ""
        return Check(name, "not possible", f"None was found, but a swap would have shown in {only}{with_power}.")
    return Check(name, "passed", f"None was found, and a swap would have shown in {with_power}.")


def _genome_builds(view: View) -> Check:
    """A run refuses unequal builds, so this check cannot have failed."""
    name, builds = "Genome builds", view.record.get("builds", {})
    if unknown := [kind for kind in ("genes", "genotypes") if not builds.get(kind)]:
        return Check(name, "not possible", f"The files of the {' and the '.join(unknown)} do not show their build.")
    return Check(name, "passed", f"The genes and the genotypes are both on {builds['genes']}.")


def _p_values(view: View) -> Check:
    name, affected = "Shape of the p-values", dict[str, list[str]]()
    for cell_type, genes in view.tested_by_type.items():
        if fault := histogram_fault(genes["p_gene"].to_numpy(float)):
            affected.setdefault(fault, []).append(cell_type)
    if affected:
        return Check(name, "failed", " ".join(f"{examples(names)}: {fault}" for fault, names in affected.items()))
    too_few = [cell_type for cell_type, genes in view.tested_by_type.items() if len(genes) < _FEW_GENES]
    if len(too_few) == len(view.tested_by_type):
        return Check(name, "not possible", f"It needs {_FEW_GENES} tested genes in a cell type.")
    exceptions = f" {examples(too_few)} had too few genes to tell." if too_few else ""
    return Check(name, "passed", f"Large p-values are spread evenly, as they should be.{exceptions}")


def histogram_fault(p: np.ndarray) -> str | None:
    """What is wrong with the shape of these gene-level p-values, if anything.

    Genes without an eQTL spread evenly from 0 to 1, and those with one rarely pass 0.5. A departure from that counts
    only beyond 5 standard deviations.
    """
    n_upper_half, n_top_quarter = np.count_nonzero(p > 0.5), np.count_nonzero(p > 0.75)
    if n_upper_half - len(p) / 2 > max(2.5 * len(p) ** 0.5, 0.05 * len(p)):
        return "there are more large p-values than chance gives, so the test may be missing eQTLs."
    keeps_falling = n_upper_half / 2 - n_top_quarter > max(2.5 * n_upper_half**0.5, 0.15 * n_upper_half)
    if keeps_falling or (len(p) >= _FEW_GENES and n_upper_half < 0.05 * len(p)):
        return (
            "large p-values are scarce. Either nearly every gene has an eQTL, or the p-values are too small. "
            "A run with --shuffle-donors should find no eGenes."
        )
    return None


def _donors(view: View) -> Check:
    name = "Enough donors"
    if not view.tested_by_type:
        return Check(name, "not possible", "No gene was tested.")
    n_donors = {cell_type: view.cell_types[cell_type]["n_donors"] for cell_type in view.tested_by_type}
    if few := [cell_type for cell_type, number in n_donors.items() if number < _FEW_DONORS]:
        detail = f"{examples(few)}: with fewer than {_FEW_DONORS} donors, only very strong eQTLs can be found."
        return Check(name, "failed", detail)
    return Check(name, "passed", f"Every mapped cell type has at least {min(n_donors.values()):,}.")
