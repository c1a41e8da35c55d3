"""`interact`: whether a finished run's eQTLs depend on a trait or on the cell type."""

from pathlib import Path

import numpy as np

from cellqtl.commands.interact.cell_types import cell_type_tests
from cellqtl.commands.interact.settings import CELL_TYPE, InteractSettings
from cellqtl.commands.interact.tables import INTERACTIONS, Interactions, InteractRecord
from cellqtl.commands.interact.trait import trait_tests
from cellqtl.errors import InputError
from cellqtl.followup.abundances import refuse_needless_scale
from cellqtl.followup.analysis import ReopeningAnalysis, mapped_cell_types
from cellqtl.running.session import InputFiles, Progress, Session
from cellqtl.significance.fdr import q_values


def interact(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Interactions:
    """Test whether eQTLs depend on a trait or on the cell type. The keyword for `--with` is `with_`.

    With a trait, untransformed expression is fitted with the covariates, the trait, the genotype and their product.
    Standard errors are clustered by family, and a window's best variant is judged by flipping the signs of families'
    scores. With `"cell-type"`, each lead's allelic fold change is compared with that in each other cell type,
    conditional on the lead having been chosen (Lee, Sun, Sun and Taylor 2016). The run's inputs are read again.

    Returns
    -------
    Interactions
        `tests` is the table of `interactions.tsv`.
    """
    settings = InteractSettings.resolve(folder=folder, **options)
    return InteractionTesting(settings).launch(progress, returning=Interactions)


class InteractionTesting(ReopeningAnalysis[InteractSettings, InteractRecord]):
    name = "interact"

    @property
    def needs_permutations(self) -> bool:
        return self.settings.with_ != CELL_TYPE

    def check_run(self) -> None:
        if self.settings.with_ != CELL_TYPE:
            return
        if len(mapped_cell_types(self.run)) < 2:
            raise InputError(
                f"{self.run.folder} has only one mapped cell type. Give the folder of a `cellqtl run` with --cell-type."
            )
        if self.calls["p_nominal_threshold"].isna().any():
            raise InputError(
                f"{self.run.folder} has eGenes without a nominal threshold, so the choice of their leads cannot be "
                "allowed for. Map again with --model lmm and the default --fdr-method."
            )

    def open_inputs(self) -> InputFiles:
        refuse_needless_scale(self.reopened, self.settings.scale)
        return {"traits": self.settings.traits} if self.settings.traits else {}

    def work(self, session: Session) -> None:
        self.record["notes"] = []
        if self.settings.with_ == CELL_TYPE:
            tests = cell_type_tests(session, self.reopened, self.calls)
        else:
            genes = self.calls if self.settings.leads else self.run.genes.query("status == 'tested'")
            tests, self.record["cell_types"] = trait_tests(session, self.reopened, genes, self.settings)
        tests["q"] = np.nan
        for name, p_values in tests.groupby("cell_type")["p_interaction"]:
            corrected = q_values(p_values.to_numpy(np.float64), method=self.settings.fdr_method)
            tests.loc[p_values.index, "q"] = corrected.q
            if corrected.note:
                self.record["notes"].append(f"{name}: {corrected.note}")
        INTERACTIONS.write(tests.assign(is_interaction=tests["q"] <= self.settings.fdr), session.folder.staged)
