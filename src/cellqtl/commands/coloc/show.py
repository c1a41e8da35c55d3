"""What `coloc` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cellqtl.commands.coloc.settings import ColocSettings
from cellqtl.commands.coloc.tables import SIGNALS, ColocRecord
from cellqtl.reporting.markup import Section, gene_labels, searchable, tag

if TYPE_CHECKING:
    from cellqtl.commands.coloc.command import Colocalised

_HEADINGS = {
    "cell_type": "cell type",
    "gene": "gene",
    "signal": "signal",
    "pp_h3": "H3",
    "pp_h4": "H4",
    "variant_id": "likeliest shared variant",
    "direction": "trait with more expression",
    "flag": "flag",
}


def summary(outcome: "Colocalised") -> Iterator[str]:
    yield from outcome.record["summary"]
    yield f"{SIGNALS.file} is in {outcome.folder}."


def section(folder: Path, record: ColocRecord) -> Section:
    signals = SIGNALS.read(folder).dropna(subset="pp_h4")
    signals = signals.sort_values("pp_h4", ascending=False).assign(gene=gene_labels)
    content = [tag("p", " ".join(record["summary"]))]
    if len(signals):
        content.append(searchable(signals, _HEADINGS, SIGNALS.file))
    settings = ColocSettings.as_recorded(record["settings"])
    method = (
        "Colocalisation was tested from Bayes factors for each eGene and each of its credible sets, with one causal "
        f"GWAS variant per region and the priors p1 = {settings.p1:g}, p2 = {settings.p2:g} and p12 = {settings.p12:g}."
    )
    if "cautious_p12" in settings.model_fields_set:  # the first format had no such rule
        method += f" A colocalised signal had to remain so with p12 at most {settings.cautious_p12:g}."
    return Section("Colocalisation", content, method=method)
