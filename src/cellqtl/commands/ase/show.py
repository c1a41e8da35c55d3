"""What `ase` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from cellqtl.commands.ase.settings import AseSettings
from cellqtl.commands.ase.tables import IMBALANCE, AseRecord
from cellqtl.reporting.listing import listing
from cellqtl.reporting.markup import Section, note, table
from cellqtl.reporting.text import text_table
from cellqtl.results.joint_results import call_noun, sentence_case
from cellqtl.results.record import read_record

_TITLE = "Allele-specific expression"
_SHOWN = ["gene_id", "cell_type", "variant_id", "effect_share", "p_ase", "q", "replicates", "status"]
_HEADINGS = {"effect_share": "effect allele's share", "p_ase": "p"}


def summary(outcome: pd.DataFrame) -> Iterator[str]:
    fdr, path, rows = outcome.attrs["fdr"], Path(outcome.attrs["path"]), []
    record = read_record(path.with_suffix(".json"))
    noun = call_noun(path.parent, record["settings"] if record else {})
    for cell_type, egenes in outcome.groupby("cell_type"):
        tested = egenes[egenes["status"] == "tested"]
        verdicts = (tested["same_sign"], tested["q"] < fdr, tested["replicates"])
        shares = [f"{passes.sum():,} ({passes.mean():.0%})" if len(tested) else "-" for passes in verdicts]
        rows.append([cell_type, len(egenes), len(tested), *shares])
    yield text_table(["cell type", f"{noun}s", "tested", "same sign", f"q < {fdr:g}", "replicated"], rows)
    reasons = outcome["status"][outcome["status"] != "tested"].value_counts()
    if len(reasons):
        counts = ", ".join(f"{n:,} {status}" for status, n in reasons.items())
        yield sentence_case(f"{noun}s not tested, by status: {counts}.")
    yield f"Each {noun}'s result is in {path}."


def section(folder: Path, record: AseRecord) -> Section:
    egenes = IMBALANCE.read(folder)
    by_cell_type = egenes.assign(egenes=1, tested=egenes["status"] == "tested").groupby("cell_type", sort=False)
    counts = by_cell_type[["egenes", "tested", "same_sign", "replicates"]].sum()
    explanation = note(
        "In heterozygous donors, a real eQTL gives more reads from one haplotype. By chance, half would have the same "
        f"sign. An eQTL replicates if it has that sign and q below {AseSettings.as_recorded(record['settings']).fdr:g}."
    )
    noun = call_noun(folder, record["settings"])
    header = ["cell type", f"{noun}s", "tested", "same sign", "replicated"]
    rows = listing(_TITLE, egenes, IMBALANCE, _SHOWN, order="p_ase", headings=_HEADINGS)
    return Section(_TITLE, [explanation, table(header, counts.itertuples()), rows], is_check=True)
