"""The report's first screen: what was found, by which rule, and whether the checks passed."""

from collections.abc import Iterator

from cellqtl.reporting.checks import checks, negative_control
from cellqtl.reporting.markup import Html, note, tag
from cellqtl.reporting.methods import falls_back
from cellqtl.reporting.units import beta_note
from cellqtl.reporting.view import View
from cellqtl.results.joint_results import JointResults, advice_to_join, counted

_CORRECTIONS = {
    "adaptive": "adaptive q-values",
    "storey": "Storey's q-values",
    "bh": "Benjamini-Hochberg",
    "bonferroni": "Bonferroni's correction",
    "cfdr": "the conditional FDR",
}


def headline(view: View, warnings: list[str]) -> Iterator[Html]:
    n_types, n_own_calls = len(view.tested_by_type), len(view.own_calls)
    tested = f"{view.tested['gene_id'].nunique():,} genes tested in {view.samples['donor'].nunique():,} donors"
    title = counted(n_own_calls, view.noun) if n_own_calls else f"No {view.noun}s"
    if view.joint:
        title, record = _joint_title(view, view.joint), view.joint.record
        correction = _CORRECTIONS["bh" if record["notes"] else record["fdr_method"]]
        rule = (
            f"Of {tested}. An eGene has a cis-eQTL in at least one cell type, at an FDR of {record['fdr']:g} over "
            f"genes ({correction}). An own call is a gene in one cell type, {_own_rule(view)}."
        )
    elif n_types > 1:
        title += f" in {n_types} cell types"
        rule = (
            f"From {tested}. An own call is a gene in one cell type, {_own_rule(view)}. {advice_to_join(view.folder)}"
        )
    else:
        rule = f"Of {tested}. An eGene has a cis-eQTL, {_own_rule(view)}."
    if view.settings.shuffle_donors:
        yield tag("h1", f"Negative control: {negative_control(view).outcome}")
        yield tag("p", f"{title}. The donors' genotypes were shuffled on purpose, so any eGene would be false.")
    else:
        yield tag("h1", title)
    yield note(f"{rule} {beta_note(view.settings)}")
    if warnings:
        yield tag("div", tag("b", "Read this first"), tag("ul", *(tag("li", text) for text in warnings)), id="problems")
    yield _check_list(view)


def _own_rule(view: View) -> str:
    """The level and the correction. A cell type falls back on Benjamini-Hochberg if its own has nothing to go on."""
    method, fdr = view.settings.fdr_method, view.settings.fdr
    if method == "local":
        return f"with a pair whose local FDR is below {fdr:g}, which does not control the FDR over genes"
    mapped = [view.cell_types[name] for name in view.tested_by_type]
    used = dict.fromkeys("bh" if falls_back(record, method) else method for record in mapped)
    return f"at an FDR of {fdr:g} ({' or '.join(_CORRECTIONS[name] for name in used or [method])})"


def _check_list(view: View) -> Html:
    rows = []
    for check in checks(view):
        outcome = tag("b", check.outcome, class_=check.outcome.replace(" ", "-"))
        rows.append(tag("li", outcome, tag("span", tag("b", f"{check.name}. "), check.detail)))
    return tag("ul", *rows, id="checks", aria_label="Automatic checks")


def _joint_title(view: View, joint: JointResults) -> str:
    scope = f"across {len(view.tested_by_type)} cell types"
    if not view.has_findings:
        return f"No eGenes {scope}"
    title = f"{counted(len(joint.egenes), 'eGene')} {scope}"
    if len(joint.egenes):
        return title
    n_calls = {"own call": len(view.own_calls), "borrowed call": sum(view.n_borrowed_calls.values())}
    return f"{title}, but {' and '.join(counted(number, noun) for noun, number in n_calls.items() if number)}"
