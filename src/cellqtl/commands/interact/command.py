"""`interact`: whether a finished run's eQTLs depend on a condition, a trait, a cell state or the cell type."""

from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.commands.interact.cell_types import cell_type_tests
from cellqtl.commands.interact.context import State, find_context
from cellqtl.commands.interact.rows import effects_of, read_tests
from cellqtl.commands.interact.settings import CELL_TYPE, InteractSettings
from cellqtl.commands.interact.states.tester import state_tests
from cellqtl.commands.interact.tables import INTERACTION_EFFECTS, INTERACTIONS, Interactions, InteractRecord
from cellqtl.commands.interact.trait import trait_tests
from cellqtl.errors import InputError
from cellqtl.followup.abundances import refuse_needless_scale
from cellqtl.followup.analysis import ReopeningAnalysis, mapped_cell_types
from cellqtl.running.session import InputFiles, Progress, Session
from cellqtl.significance.fdr import q_values


def interact(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Interactions:
    """Test whether eQTLs depend on a condition, a trait, a cell state or the cell type. `--with` is `with_` here.

    With a condition or a trait, untransformed expression is fitted with the covariates, the trait, the genotype and
    their product. With a state, each donor's slope along it is regressed on the genotype. Standard errors are clustered
    by family, and a window is judged by flipping the signs of families' scores. With `"cell-type"`, each lead's allelic
    fold change is compared with that in each other cell type, conditional on the lead having been chosen (Lee, Sun, Sun
    and Taylor 2016). The run's inputs are read again.

    Returns
    -------
    Interactions
        `tests` is the table of `interactions.tsv`, and `effects` that of `interaction_effects.tsv`.
    """
    settings = InteractSettings.resolve(folder=folder, **options)
    return InteractionTesting(settings).launch(progress, returning=Interactions)


class InteractionTesting(ReopeningAnalysis[InteractSettings, InteractRecord]):
    name = "interact"
    takes_new_columns = True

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
        if self.settings.with_ != CELL_TYPE:
            self.reopened, self.context = find_context(self.reopened, self.settings)
        return {"traits": self.settings.traits} if self.settings.traits else {}

    def work(self, session: Session) -> None:
        self.record["notes"] = []
        if self.settings.with_ == CELL_TYPE:
            tests = cell_type_tests(session, self.reopened, self.calls)
        else:
            tests = self._test_genes(session)
        tests["q"] = np.nan
        for name, p_values in tests.groupby("cell_type")["p_interaction"]:
            corrected = q_values(p_values.to_numpy(np.float64), method=self.settings.fdr_method)
            tests.loc[p_values.index, "q"] = corrected.q
            if corrected.note:
                self.record["notes"].append(f"{name}: {corrected.note}")
        tests["is_interaction"] = tests["q"] <= self.settings.fdr
        INTERACTIONS.write(tests, session.folder.staged)
        INTERACTION_EFFECTS.write(effects_of(tests), session.folder.staged)

    def _test_genes(self, session: Session) -> pd.DataFrame:
        """The rows of `interactions.tsv` for a trait or a state, before the correction."""
        genes = self.calls if self.settings.leads else self.run.genes.query("status == 'tested'")
        if (regrouping := self.reopened.regrouping) and regrouping.pooled:
            genes = genes[genes["cell_type"].isin(regrouping.pooled)].drop_duplicates("gene_id")
            genes = genes.assign(cell_type=regrouping.pooled_name)
        if isinstance(self.context, State):
            checkpoints, records = state_tests(session, self.reopened, genes, self.context, self.settings)
            advice = "A state needs a value for many cells of each donor."
        else:
            checkpoints, records = trait_tests(session, self.reopened, genes, self.context, self.settings)
            advice = (
                "Merge rare levels, or choose another --baseline. If conditions were mapped as cell types, use --with "
                f"{CELL_TYPE}."
            )
        for name in genes["cell_type"].unique():
            records.setdefault(name, {"not_tested": "too few donors have enough cells once its samples are divided"})
        tested = [name for name, record in records.items() if "not_tested" not in record]
        if records and not tested:
            name, record = next(iter(records.items()))
            raise InputError(f"No cell type can be tested; in {name!r}, {record['not_tested']}. {advice}")
        self.record["cell_types"] = records
        return read_tests(checkpoints, genes[genes["cell_type"].isin(tested)], is_state=isinstance(self.context, State))
