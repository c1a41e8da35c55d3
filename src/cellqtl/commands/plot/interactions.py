"""The hits of `interact` that a gene's figure shows."""

from dataclasses import dataclass
from typing import cast

import pandas as pd

from cellqtl.commands.interact.settings import InteractSettings
from cellqtl.commands.interact.show import effect_name, expression_name
from cellqtl.commands.interact.tables import INTERACTION_EFFECTS, INTERACTIONS, InteractRecord
from cellqtl.commands.plot.subject import Subject
from cellqtl.commands.plot.words import shortened
from cellqtl.results.lineage import follow_ups


@dataclass(frozen=True)
class Interaction:
    """One gene's hit in one cell type, or in pooled ones."""

    rows: pd.DataFrame
    """Those of `interaction_effects.tsv`."""
    q: float
    context: str
    """The trait, or the state's axis."""
    effect_name: str
    expression_name: str

    @property
    def cell_type(self) -> str:
        return self.rows["cell_type"].iloc[0]

    @property
    def title(self) -> str:
        variant = shortened(self.rows["variant_id"].iloc[0], 44)
        return f"{self.cell_type}: the effect of {variant} depends on {self.context} (q = {self.q:.2g})"


def interactions_of(subject: Subject) -> list[Interaction]:
    """The gene's hits in the subject's cell types, or in a pool that has one of them."""
    if not subject.has_analysis("interact", INTERACTION_EFFECTS):
        return []
    folder = subject.run.folder
    record = cast(InteractRecord, follow_ups(folder)["interact"])
    settings = InteractSettings.as_recorded(record["settings"])
    tests = INTERACTIONS.read(folder, only=["cell_type", "gene_id", "q", "is_interaction"])
    is_drawn = tests["cell_type"].isin(subject.cell_types) | any(name in settings.pool for name in subject.cell_types)
    hits = tests[is_drawn & tests["is_interaction"] & (tests["gene_id"] == subject.gene_id)]
    if hits.empty:
        return []
    found = []
    for _, rows in INTERACTION_EFFECTS.read(folder).merge(hits).groupby("cell_type", sort=False):
        context = rows["axis"].iloc[0] if "axis" in rows else settings.with_
        found.append(Interaction(rows, rows["q"].iloc[0], context, effect_name(record), expression_name(record)))
    return found
