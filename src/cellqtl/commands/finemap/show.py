"""What `finemap` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

from cellqtl.commands.finemap.settings import FinemapSettings
from cellqtl.commands.finemap.tables import CREDIBLE_SETS, VARIANTS, Finemapped, FinemapRecord
from cellqtl.followup.listing import listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.results.joint_results import call_noun, sentence_case

_SHOWN = ["cell_type", "gene_id", "credible_set", "size", "variant_id", "pip", "purity"]
_HEADINGS = {
    "gene_id": "gene",
    "credible_set": "set",
    "size": "variants",
    "variant_id": "likeliest variant",
    "pip": "its PIP",
}


def summary(outcome: Finemapped) -> Iterator[str]:
    yield _headline(outcome.record, call_noun(outcome.folder, outcome.record["settings"]))
    yield f"{CREDIBLE_SETS.file} and {VARIANTS.file} are in {outcome.folder}."


def section(folder: Path, record: FinemapRecord) -> Section:
    noun = call_noun(folder, record["settings"])
    headline = tag("p", _headline(record, noun))
    if not record["n_egenes"]:
        return Section("Fine-mapping", [headline])
    settings = FinemapSettings.as_recorded(record["settings"])
    method = sentence_case(
        f"{noun}s were fine-mapped by SuSiE under the run's model, with up to {settings.max_effects} effects; "
        f"{100 * settings.coverage:g}% credible sets of purity {settings.min_purity:g} or more are reported."
    )
    members, set_key = CREDIBLE_SETS.read(folder), ["cell_type", "gene_id", "credible_set"]
    sets = members.assign(size=members.groupby(set_key)["pip"].transform("size")).drop_duplicates(set_key)
    sets = sets.sort_values("pip", ascending=False, kind="stable")
    return Section("Fine-mapping", [headline, listing(sets, CREDIBLE_SETS, _SHOWN, **_HEADINGS)], method=method)


def _headline(record: FinemapRecord, noun: str) -> str:
    if not record["n_egenes"]:
        return f"The run has no {noun}s, so there is nothing to fine-map."
    return (
        f"{record['n_egenes_with_sets']:,} of {record['n_egenes']:,} {noun}s have a credible set. "
        f"The number of sets is {record['n_sets']:,}."
    )
