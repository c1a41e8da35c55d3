"""`effects`: each eQTL's allelic fold change in every cell type."""

from pathlib import Path

import pandas as pd

from cellqtl.commands.effects.settings import EffectsSettings
from cellqtl.commands.effects.tables import EFFECTS, Effects
from cellqtl.errors import InputError
from cellqtl.followup.abundances import TO_ABUNDANCES, refuse_needless_scale
from cellqtl.followup.analysis import ReopeningAnalysis
from cellqtl.followup.lead_effects import lead_effects
from cellqtl.results.columns import GENE_AND_VARIANT_NAMES
from cellqtl.results.record import Record
from cellqtl.running.session import InputFiles, Progress, Session


def effects(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Effects:
    """Estimate the allelic fold change of each eGene's lead variant in every cell type.

    Untransformed expression is fitted by quasi-likelihood, with the mean `exp(X a) (2 - g + g k) / 2` for covariates X,
    dosage g and fold change k. Unlike a run's `beta`, k can be compared between cell types. Standard errors are
    clustered by family, with Bell and McCaffrey's corrections. The run's inputs are read again.

    Returns
    -------
    Effects
        `effects` is the table of `effects.tsv`.
    """
    settings = EffectsSettings.resolve(folder=folder, **options)
    return FoldChanges(settings).launch(progress, returning=Effects)


class FoldChanges(ReopeningAnalysis[EffectsSettings, Record]):
    name = "effects"

    def open_inputs(self) -> InputFiles:
        refuse_needless_scale(self.reopened, self.settings.scale)
        if not self.reopened.inputs.has_counts and not self.settings.scale:
            raise InputError(
                f"{self.run.folder} was mapped from a table, whose scale is unknown. State it with --scale "
                f"({', '.join(TO_ABUNDANCES)}). Ranks, residuals and standardised values have no fold change."
            )
        return {}

    def work(self, session: Session) -> None:
        tables = []
        for batch in lead_effects(session, self.reopened, self.calls, self.settings.scale):
            leads = batch.leads[GENE_AND_VARIANT_NAMES].assign(lead_cell_type=batch.leads["cell_type"])
            for cell_type, fits in batch.fits.items():
                tables.append(EFFECTS.select(leads.join(fits.set_axis(leads.index)).assign(cell_type=cell_type)))
        # The index is the lead's row in genes.tsv, so sorting brings each lead's cell types together.
        EFFECTS.write(pd.concat(tables).sort_index(kind="stable") if tables else pd.DataFrame(), session.folder.staged)
