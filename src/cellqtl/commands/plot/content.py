"""Every value that a gene's figure shows. Each part is read when it is first drawn."""

from functools import cached_property

import numpy as np
import pandas as pd

from cellqtl.commands.finemap.tables import CREDIBLE_SETS
from cellqtl.commands.plot.donors import Donors, donors_of
from cellqtl.commands.plot.forest import Forest, forest_of
from cellqtl.commands.plot.interactions import Interaction, interactions_of
from cellqtl.commands.plot.subject import Subject
from cellqtl.genetics.ld import squared_correlations
from cellqtl.io.chromosomes import chromosome_keys
from cellqtl.results.gene_plots import LD_EDGES
from cellqtl.running.session import Progress

QUARTILES = ["lower_quartile", "median", "upper_quartile"]


class Content:
    def __init__(self, subject: Subject, progress: Progress | None = None) -> None:
        self.subject, self._progress = subject, progress or (lambda task, done: None)

    @property
    def variant(self) -> pd.Series:
        return self.subject.variant

    @cached_property
    def donors(self) -> Donors:
        return donors_of(self.subject, self._progress)

    @cached_property
    def points(self) -> pd.DataFrame:
        """The loci's `cell_type`, `variant_id`, `pos` and `minus_log10_p`. Thinned loci lack most IDs."""
        pairs = self.subject.pairs
        named = pairs[["cell_type", "variant_id", "pos"]].assign(minus_log10_p=0.0 - np.log10(pairs["p_nominal"]))
        if self.subject.has_all_pairs or self._thinned.empty:
            return named.reset_index(drop=True)
        thinned = self._thinned.merge(named[["cell_type", "pos"]].drop_duplicates(), how="left", indicator=True)
        return pd.concat([named, thinned[thinned.pop("_merge") == "left_only"]], ignore_index=True)

    @cached_property
    def loci(self) -> pd.DataFrame:
        """The `points`, with their class of `ld` and their `credible_set`."""
        points = self.points
        ld = points["variant_id"].map(self._ld_of_variants).astype(float)
        loci = points.assign(ld=ld.fillna(points["ld"]) if "ld" in points else ld)
        return loci.merge(self.credible_sets[["cell_type", "variant_id", "credible_set"]], how="left")

    @cached_property
    def window(self) -> tuple[int, int]:
        """The first and last position to draw."""
        positions = [*self.points["pos"].agg(["min", "max"]), self.variant["pos"], self.subject.tss]
        return int(min(positions)), int(max(positions))

    @cached_property
    def credible_sets(self) -> pd.DataFrame:
        """`cell_type`, `variant_id`, `pos` and `credible_set` of each member, if the run was fine-mapped."""
        columns = ["variant_id", "pos", "credible_set"]
        if not self.subject.has_analysis("finemap", CREDIBLE_SETS):
            return CREDIBLE_SETS.schema.empty_table().to_pandas()
        return self.subject.rows_in(CREDIBLE_SETS, columns).drop_duplicates(["cell_type", "variant_id"])

    @cached_property
    def gwas(self) -> pd.DataFrame | None:
        """Its points, with the same columns as the `loci`."""
        if (path := self.subject.settings.gwas) is None:
            return None
        from cellqtl.commands.plot.gwas import gwas_points  # its readers are slow to import

        self._progress(task := "Reading the GWAS", 0)
        points = gwas_points(self.subject, path, *self.window)
        self._progress(task, 1)
        return points.assign(ld=points["variant_id"].map(self._ld_of_variants).astype(float))

    @cached_property
    def genes(self) -> pd.DataFrame:
        """The window's genes: `label`, `start`, `end` and `strand`. The subject is first, then other tested genes."""
        subject = self.subject
        tested = subject.all_genes[subject.all_genes["status"] == "tested"].drop_duplicates("gene_id")
        study = self.donors.study
        genes = study.annotation if study else tested.assign(start=tested["tss"], end=tested["tss"], strand=".")
        genes = genes[(genes["end"] >= self.window[0]) & (genes["start"] <= self.window[1])]
        genes = genes[chromosome_keys(genes["chrom"], plink_codes=subject.plink_codes) == subject.chromosome]
        genes = genes.assign(
            label=genes["gene_name"].where(genes["gene_name"] != "", genes["gene_id"]),
            is_other=genes["gene_id"] != subject.gene_id,
            is_untested=~genes["gene_id"].isin(tested["gene_id"]),
            distance=(genes["tss"] - subject.tss).abs(),
        )
        return genes.sort_values(["is_other", "is_untested", "distance"])

    @cached_property
    def expression(self) -> pd.DataFrame | None:
        """Each donor's `cell_type`, `dosage` and `expression`. They are sorted by value, so that none can be traced."""
        study, dosages = self.donors.study, self.donors.dosages
        if study is None or dosages is None:
            return None
        at_variant, by_cell_type = dosages.loc[self.variant["variant_id"]], []
        for name in self.subject.tested.index:
            kept = study.cell_types[name]
            values = kept.values[kept.gene_ids.index(self.subject.gene_id)]
            columns = {"dosage": at_variant[kept.donors].to_numpy(np.float64), "expression": values.astype(np.float64)}
            # The cache holds about three digits.
            donors = pd.DataFrame(columns).round({"dosage": 4, "expression": 3})
            by_cell_type.append(donors.sort_values(["dosage", "expression"]).assign(cell_type=name))
        return pd.concat(by_cell_type, ignore_index=True)

    @cached_property
    def boxes(self) -> pd.DataFrame:
        """`cell_type`, `copies`, `n_donors` and the `QUARTILES`: from the donors, or else as the folder has them."""
        rows = []
        if self.expression is not None:
            called = self.expression.dropna()
            for key, values in called.groupby(["cell_type", called["dosage"].round().astype(int)], sort=False):
                rows.append([*key, len(values), *np.quantile(values["expression"], [0.25, 0.5, 0.75])])
        else:
            plots = self.subject.shared_plots
            for name, quartiles in plots["quartiles"][plots["variant_id"] == self.variant["variant_id"]].items():
                rows += [[name, copies, np.nan, *box] for copies, box in enumerate(np.reshape(quartiles, (3, 3)))]
        return pd.DataFrame(rows, columns=["cell_type", "copies", "n_donors", *QUARTILES]).dropna(subset="median")

    @cached_property
    def forest(self) -> Forest:
        return forest_of(self.subject, self.donors.study)

    @cached_property
    def interactions(self) -> list[Interaction]:
        return interactions_of(self.subject)

    @property
    def gaps(self) -> list[str]:
        """What the figure lacks, and why."""
        gaps = []
        if self.donors.dosages is None:
            gaps.append(
                "The run's inputs are gone or have changed, so there are no points for donors. Boxes are the folder's "
                "rounded quartiles, without rare genotypes. They and LD are known only at the report's variant."
            )
        if self.donors.study is None:
            gaps.append("Without the annotation, the tested genes are marked at their TSS.")
        if not self.subject.has_all_pairs:
            gaps.append("The folder lacks pairs/, so the loci are thinned.")
            if self.gwas is not None:
                gaps.append("For that reason, the GWAS's genome build is not checked against the variants.")
        return gaps

    @cached_property
    def _thinned(self) -> pd.DataFrame:
        """The folder's own points. Their `ld` is kept only where it is with the figure's variant."""
        loci = [
            pd.DataFrame(
                {
                    "cell_type": name,
                    "pos": np.asarray(plot["positions"], np.int64),
                    "minus_log10_p": plot["minus_log10_p"],
                    "ld": plot["ld"] if plot["variant_id"] == self.variant["variant_id"] else np.nan,
                }
            )
            for name, plot in self.subject.shared_plots.iterrows()
        ]
        return pd.concat(loci) if loci else pd.DataFrame(columns=["cell_type", "pos", "minus_log10_p", "ld"])

    @cached_property
    def _ld_of_variants(self) -> pd.Series:
        """The lower end of each variant's class of r^2, by ID, where that is known."""
        if self.donors.dosages is not None:
            dosages = self.donors.dosages
            chosen = np.flatnonzero(dosages.index == self.variant["variant_id"])
            r_squared = pd.Series(squared_correlations(dosages.to_numpy(float), chosen)[:, 0], dosages.index).dropna()
            return pd.Series(np.take(LD_EDGES, np.digitize(r_squared, LD_EDGES[1:])), r_squared.index)
        # The folder's points have no IDs. Several variants may share a position, so the p-value has to agree too.
        named = self.points.dropna(subset="variant_id").drop(columns="ld", errors="ignore")
        named = named.drop_duplicates(["cell_type", "pos"], keep=False)
        both = named.merge(self._thinned.dropna(subset="ld"), on=["cell_type", "pos"])
        is_same = (both["minus_log10_p_x"] - both["minus_log10_p_y"]).abs() < 0.01
        return both[is_same].groupby("variant_id")["ld"].first()
