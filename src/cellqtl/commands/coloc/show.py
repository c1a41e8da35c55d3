"""What `coloc` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

from cellqtl.commands.coloc.settings import ColocSettings
from cellqtl.commands.coloc.tables import SIGNALS, Colocalised, ColocRecord
from cellqtl.followup.listing import listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.results.joint_results import call_noun

_SHOWN = ["cell_type", "gene", "signal", "pp_h3", "pp_h4", "variant_id", "direction", "flag"]
_HEADINGS = {"variant_id": "likeliest shared variant", "direction": "trait with more expression"}


def summary(outcome: Colocalised) -> Iterator[str]:
    yield from outcome.record["summary"]
    yield f"{SIGNALS.file} is in {outcome.folder}."


def section(folder: Path, record: ColocRecord) -> Section:
    signals = SIGNALS.read(folder).dropna(subset="pp_h4").sort_values("pp_h4", ascending=False)
    content = [tag("p", " ".join(record["summary"]))]
    if len(signals):
        content.append(listing(signals, SIGNALS, _SHOWN, pp_h3="H3", pp_h4="H4", **_HEADINGS))
    settings = ColocSettings.as_recorded(record["settings"])
    noun = call_noun(folder, record["settings"])
    method = (
        f"Colocalisation was tested from Bayes factors for each {noun} and each of its credible sets, with one causal "
        f"GWAS variant per region and the priors p1 = {settings.p1:g}, p2 = {settings.p2:g} and p12 = {settings.p12:g}."
    )
    if "cautious_p12" in settings.model_fields_set:  # the first format had no such rule
        method += f" A colocalised signal had to remain so with p12 at most {settings.cautious_p12:g}."
    return Section("Colocalisation", content, method=method)
