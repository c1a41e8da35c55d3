"""What a figure is about: one gene and one variant in some cell types, as the run's folder has them."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cellqtl.commands.plot.settings import GeneSettings
from cellqtl.errors import InputError, examples, missing_name
from cellqtl.io.chromosomes import chromosome_key
from cellqtl.results.columns import VARIANT_NAMES
from cellqtl.results.first_format import gene_plots_of
from cellqtl.results.gene_plots import GENE_PLOTS
from cellqtl.results.lineage import follow_ups
from cellqtl.results.pair_files import LOOKED_UP, PairFiles
from cellqtl.results.record import had_plink_codes
from cellqtl.results.result import Result, gene_id_of, has_first_format, read_genes
from cellqtl.results.table import Table
from cellqtl.results.tables import PAIRS, SIGNIFICANT_PAIRS

_WHY_NOT_TESTED = {
    "not_in_annotation": "the annotation lacks it",
    "ambiguous_annotation": "the annotation gives it several positions",
    "not_expressed": "it is not expressed",
    "low_expression": "its expression is too low",
    "zero_median": "its median expression is zero",
    "low_cv2": "its expression varies too little",
    "not_selected": "--only-genes does not list it",
    "seen_in_few_donors": "too few donors express it",
    "no_genotypes": "the genotypes lack its chromosome",
    "no_variants": "no variant in its window passes the filters",
    "too_few_donors": "the cell type has too few donors",
    "too_many_covariates": "the cell type has too few donors for its covariates",
}
"""Words for the values of `status` that do not speak for themselves."""


class Subject:
    """Creating it checks the names of the cell types and of the gene."""

    def __init__(self, run: Result, settings: GeneSettings, *, own_lead: bool = False) -> None:
        """With `own_lead`, the default variant is the best cell type's lead, and not the lead over all types."""
        self.run, self.settings, self._own_lead = run, settings, own_lead
        known = run.record["cell_types"]
        self.cell_types = list(dict.fromkeys(settings.cell_type or known))
        if unknown := [name for name in self.cell_types if name not in known]:
            raise missing_name(unknown[0], "cell type", str(run.folder), known)

        self.all_genes = read_genes(run.folder, run.record, only=[*LOOKED_UP, "variant_id", "p_gene", "tss"])
        names = self.all_genes[["gene_id", "gene_name"]].drop_duplicates()
        self.gene_id = gene_id_of(settings.gene, names, run.folder)
        rows = self.all_genes[self.all_genes["gene_id"] == self.gene_id].drop_duplicates("cell_type")
        rows = rows.set_index("cell_type").loc[self.cell_types]
        self.name: str = rows["gene_name"].iloc[0] or self.gene_id
        self.tested = rows[rows["status"] == "tested"]
        """The gene's rows of `genes.tsv`, by cell type, in the cell types that tested it."""
        self.why_not_tested = {
            str(name): _WHY_NOT_TESTED.get(status, status.replace("_", " "))
            for name, status in rows["status"].items()
            if status != "tested"
        }
        if self.tested.empty:
            reasons = "; ".join(f"in {name}, {why}" for name, why in self.why_not_tested.items())
            raise InputError(f"{self.name} was not tested, so there is nothing to draw: {reasons}.")
        self.plink_codes = had_plink_codes(run.record)
        self.chromosome = chromosome_key(self.tested["chrom"].iloc[0], plink_codes=self.plink_codes)
        self.tss = int(self.tested["tss"].iloc[0])
        self.has_all_pairs = run.settings.pairs and (run.folder / PAIRS.file).is_dir()

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The gene's pairs in the cell types: all of them or, if the folder lacks those, the leads and significant."""
        if not self.has_all_pairs:
            pairs = pd.concat([self.run.genes.query("status == 'tested'"), SIGNIFICANT_PAIRS.read(self.run.folder)])
            pairs = pairs[(pairs["gene_id"] == self.gene_id) & pairs["cell_type"].isin(self.tested.index)]
            return PAIRS.select(pairs).drop_duplicates(["cell_type", "variant_id"]).astype({"pos": "int64"})
        files = PairFiles(self.run.folder / PAIRS.file, self.all_genes[list(LOOKED_UP)], self.run.record)
        gene = files.genes[files.genes["gene_id"] == self.gene_id]
        with ThreadPoolExecutor(self.settings.threads) as pool:
            by_cell_type = pool.map(lambda name: list(files.fetch(name, gene, None)), self.tested.index)
            return pa.concat_tables(chain([PAIRS.schema.empty_table()], *by_cell_type)).to_pandas()

    @cached_property
    def shared_plots(self) -> pd.DataFrame:
        """The gene's rows of `gene_plots.parquet`, by cell type. None are left if that file is gone."""
        if not (has_first_format(self.run) or (self.run.folder / GENE_PLOTS.file).exists()):
            return GENE_PLOTS.schema.empty_table().to_pandas().set_index("cell_type")
        return gene_plots_of(self.run, self.tested.reset_index()).set_index("cell_type")

    @cached_property
    def variants(self) -> pd.DataFrame:
        """Each variant that is known to be tested for the gene, in order of position."""
        named = self.pairs[VARIANT_NAMES]
        if not self.has_all_pairs and len(self.shared_plots):
            named = pd.concat([named, self.shared_plots[VARIANT_NAMES]])
        return named.drop_duplicates("variant_id").sort_values("pos", kind="stable", ignore_index=True)

    @cached_property
    def variant(self) -> pd.Series:
        """The figure's row of `variants`."""
        name, variants = self.settings.variant or self._default_variant(), self.variants
        matches = variants[variants["variant_id"] == name]
        place = re.fullmatch(r"([^:]+):(\d[\d,]{0,17})", name)
        if matches.empty and place and chromosome_key(place[1], plink_codes=self.plink_codes) == self.chromosome:
            matches = variants[variants["pos"] == int(place[2].replace(",", ""))]
        if len(matches) > 1:
            raise InputError(
                f"Several variants are at {name}: {examples(matches['variant_id'])}. Give one of these IDs."
            )
        if matches.empty:
            known = "tested" if self.has_all_pairs else "lead or significant (the folder lacks the other pairs)"
            first, last = variants["pos"].iloc[[0, -1]]
            raise InputError(
                f"{name!r} is not among the {len(variants):,} variants that are {known} for {self.name} in "
                f"{examples(self.tested.index)}. They lie in {self.chromosome}:{first:,}-{last:,}, and have IDs like "
                f"{examples(variants['variant_id'], 2)}."
            )
        return matches.iloc[0]

    @property
    def at_variant(self) -> pd.DataFrame:
        """The `pairs` with the figure's variant, by cell type."""
        return self.pairs[self.pairs["variant_id"] == self.variant["variant_id"]].set_index("cell_type")

    def rows_in(self, table: Table, only: Sequence[str]) -> pd.DataFrame:
        """The gene's rows of a table in the folder, in the cell types that tested it."""
        rows = table.read(self.run.folder, only=["cell_type", "gene_id", *only])
        return rows[(rows["gene_id"] == self.gene_id) & rows["cell_type"].isin(self.tested.index)]

    def has_analysis(self, command: str, table: Table) -> bool:
        """Whether the folder has this table, made from this very run."""
        return (self.run.folder / table.file).exists() and command in follow_ups(self.run.folder)

    def _default_variant(self) -> str:
        """The variant at which most of the cell types are drawn in the report. Ties go to the best type's."""
        leads = self.tested.sort_values("p_gene", kind="stable")["variant_id"]
        path = self.run.folder / GENE_PLOTS.file
        if self._own_lead or "joint" not in self.run.record or not path.exists():
            return leads.iloc[0]
        try:
            drawn = pq.ParquetFile(path).read(["cell_type", "gene_id", "variant_id"])
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {path}: {error}. Copy it again, or give --variant.") from error
        of_gene = drawn.filter(pc.equal(drawn["gene_id"], pa.scalar(self.gene_id))).to_pandas()
        by_strength = of_gene.set_index("cell_type")["variant_id"].reindex(leads.index)
        by_strength = by_strength[by_strength.isin(self.variants["variant_id"])]
        return leads.iloc[0] if by_strength.empty else max(by_strength, key=by_strength.tolist().count)
