"""What `coloc` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

from cellqtl.commands.coloc.settings import ColocSettings
from cellqtl.commands.coloc.tables import SIGNALS, Colocalised, ColocRecord
from cellqtl.reporting.listing import listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.results.joint_results import call_noun

_TITLE = "Colocalisation"
_SHOWN = ["gene_id", "cell_type", "credible_set", "colocalised", "pp_h3", "pp_h4", "variant_id", "direction", "flag"]
_HEADINGS = {"pp_h3": "H3", "pp_h4": "H4", "variant_id": "likeliest shared variant"}
_HEADINGS |= {"direction": "trait with more expression"}
_NOTE = (
    "H4 is the probability of one causal variant for expression and the trait, and H3 that of two. A row without a "
    "credible set takes the gene as one signal."
)
_COLOC = (
    "Giambartolomei C, Vukcevic D, Schadt EE, et al. (2014). Bayesian test for colocalisation between pairs of genetic "
    "association studies using summary statistics. PLoS Genet 10:e1004383."
)


def summary(outcome: Colocalised) -> Iterator[str]:
    yield from outcome.record["summary"]
    yield f"{SIGNALS.file} is in {outcome.folder}."


def section(folder: Path, record: ColocRecord) -> Section:
    signals = listing(
        _TITLE, SIGNALS.read(folder), SIGNALS, _SHOWN, order="pp_h4", descending=True, note=_NOTE, headings=_HEADINGS
    )
    settings = ColocSettings.as_recorded(record["settings"])
    noun = call_noun(folder, record["settings"])
    method = (
        f"Colocalisation was tested from Bayes factors (Giambartolomei et al. 2014) for each {noun} and each of its "
        f"credible sets, with one causal GWAS variant per region and the priors p1 = {settings.p1:g}, "
        f"p2 = {settings.p2:g} and p12 = {settings.p12:g}."
    )
    if "cautious_p12" in settings.model_fields_set:  # the first format had no such rule
        method += f" A colocalised signal had to remain so with p12 at most {settings.cautious_p12:g}."
    return Section(_TITLE, [tag("p", " ".join(record["summary"])), signals], method=method, works=[_COLOC])
