"""What `finemap` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

from cellqtl.commands.finemap.settings import FinemapSettings
from cellqtl.commands.finemap.tables import CREDIBLE_SETS, VARIANTS, Finemapped, FinemapRecord
from cellqtl.reporting.listing import listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.results.joint_results import call_noun, sentence_case

_SHOWN = ["gene_id", "cell_type", "credible_set", "size", "variant_id", "pip", "purity"]
_HEADINGS = {"credible_set": "set", "size": "variants in the set", "pip": "PIP"}
_NOTE = "A row is a member of a set. Its PIP is the probability that it is causal."
_SUSIE = (
    "Wang G, Sarkar A, Carbonetto P, Stephens M (2020). A simple new approach to variable selection in regression, "
    "with application to genetic fine mapping. J R Stat Soc B 82:1273-1300."
)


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
        f"{noun}s were fine-mapped by SuSiE (Wang et al. 2020) under the run's model, with up to "
        f"{settings.max_effects} effects; {100 * settings.coverage:g}% credible sets of purity "
        f"{settings.min_purity:g} or more are reported."
    )
    members, set_key = CREDIBLE_SETS.read(folder), ["cell_type", "gene_id", "credible_set"]
    members["size"] = members.groupby(set_key)["pip"].transform("size")
    sets = listing(
        "Credible sets", members, CREDIBLE_SETS, _SHOWN, order="pip", descending=True, note=_NOTE, headings=_HEADINGS
    )
    return Section("Fine-mapping", [headline, sets], method=method, works=[_SUSIE])


def _headline(record: FinemapRecord, noun: str) -> str:
    if not record["n_egenes"]:
        return f"The run has no {noun}s, so there is nothing to fine-map."
    return (
        f"{record['n_egenes_with_sets']:,} of {record['n_egenes']:,} {noun}s have a credible set. "
        f"The number of sets is {record['n_sets']:,}."
    )
