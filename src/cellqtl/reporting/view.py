"""A finished run, as its charts and its page need it."""

from functools import cached_property

import pandas as pd

from cellqtl.errors import missing_name
from cellqtl.results.first_format import gives_away_genotypes, safe_summaries
from cellqtl.results.joint_results import joint_results, own_call_noun
from cellqtl.results.result import Result
from cellqtl.results.shared_record import without_directories
from cellqtl.results.tables import SAMPLES


class View:
    """A finished run as the report shows it, with nothing in it that is unsafe to share."""

    def __init__(self, run: Result) -> None:
        self.run = run
        self.folder = run.folder
        self.record = without_directories(run.record)
        self.settings = run.settings
        self.summary = run.summary
        self.summaries = safe_summaries(run)
        """By cell type: what the run summarised while it had the inputs."""
        self.cell_types = self.record["cell_types"]
        self.genes = run.genes.drop(columns="effect_allele_freq") if gives_away_genotypes(run) else run.genes
        self.tested = self.genes[self.genes["status"] == "tested"]
        self.own_calls = self.tested[self.tested["is_egene"]]
        self.tested_by_type = {str(name): rows for name, rows in self.tested.groupby("cell_type", sort=False)}
        self.noun = own_call_noun(len(self.tested_by_type))
        """The word for a row of `own_calls`."""
        self.joint = joint_results(run.folder)
        self.n_borrowed_calls = self.joint.call_counts["n_borrowed"].to_dict() if self.joint else {}
        """By cell type."""

    @property
    def has_findings(self) -> bool:
        """Whether there is any eGene, own call or borrowed call."""
        has_egenes = self.joint is not None and len(self.joint.egenes) > 0
        return has_egenes or len(self.own_calls) > 0 or any(self.n_borrowed_calls.values())

    def genes_of(self, cell_type: str | None) -> pd.DataFrame:
        """The tested genes of one cell type, or of all."""
        if cell_type is None:
            return self.tested
        if cell_type not in self.tested_by_type:
            raise missing_name(cell_type, "mapped cell type", str(self.folder), self.tested_by_type)
        return self.tested_by_type[cell_type]

    @cached_property
    def samples(self) -> pd.DataFrame:
        return SAMPLES.read(self.folder)
