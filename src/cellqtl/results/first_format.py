"""Makes what is passed on from a run in the first folder format safe to share.

Such a run counted alleles and filtered variants in each cell type's own donors. Where two cell types differ by one
donor, the frequencies give that donor's genotypes, and a variant that passed in only one shows that donor's allele.
"""

import logging
from collections.abc import Iterable
from itertools import permutations
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.results.files import read_json, replacing, write_json
from cellqtl.results.gene_plots import GENE_PLOTS, read_gene_plots
from cellqtl.results.pair_files import TEXT_COLUMNS, write_pairs
from cellqtl.results.report_data import DATA_FILE, CellTypeSummary
from cellqtl.results.result import Result, has_first_format
from cellqtl.results.tables import CANDIDATES, GENES, PAIRS, SAMPLES, SIGNIFICANT_PAIRS
from cellqtl.settings.limits import LEAST_DONORS

logger = logging.getLogger(__name__)

_FREQUENCY = "effect_allele_freq"
_Indexed = TypeVar("_Indexed", pd.Series, pd.DataFrame)


def donors_by_cell_type(run: Result) -> dict[str, list[str]]:
    """The donors of each cell type that has pairs, the cell type with the most donors first."""
    donors = {
        str(name): sorted(set(of_samples))
        for name, of_samples in SAMPLES.read(run.folder).groupby("cell_type")["donor"]
        if run.record["cell_types"][str(name)]["n_pairs"]
    }
    return dict(sorted(donors.items(), key=lambda item: -len(item[1])))


def gives_away_genotypes(run: Result) -> bool:
    """Whether the run has the first format, and cell types with different donors."""
    if not has_first_format(run) or len(run.record["cell_types"]) == 1:
        return False
    return len(set(map(tuple, donors_by_cell_type(run).values()))) > 1


class SafePairs:
    """Gives each variant the frequency of the largest cell type that tested it, and leaves out revealing pairs.

    The pairs of a run that gives away no genotypes are left as they are.
    """

    def __init__(self, run: Result) -> None:
        self._frequency: pd.Series | None = None
        self._revealing: dict[str, pd.Index] = {}
        if not gives_away_genotypes(run):
            return
        donors = donors_by_cell_type(run)
        tested = {name: _Tested(_pair_files(run, name)) for name in donors}
        frequencies = pd.concat([tests.variants[_FREQUENCY] for tests in tested.values()])
        of_largest = _first_of_each(frequencies)
        if frequencies.equals(of_largest[frequencies.index]):  # a copy that was made safe before
            return
        self._frequency = of_largest
        self._revealing = dict.fromkeys(donors, pd.Index([]))
        # Without all pairs, a variant's absence tells nothing.
        if run.settings.pairs:
            self._find_revealing(tested, donors, leads=pd.Index(run.genes["variant_id"].dropna()))
        logger.warning(
            "%s was mapped by an earlier version, whose frequencies give away genotypes: do not share that folder. "
            "What is written now has the frequencies of the largest cell type, and lacks the pairs of %d variants "
            "whose passing the filters hung on a few donors. Map again to have them all.",
            *(run.folder.name, len(set().union(*self._revealing.values()))),
        )

    def of_table(self, pairs: pa.Table) -> pa.Table:
        """Make one cell type's pairs safe. Their `variant_id` is an Arrow dictionary."""
        if self._frequency is None or not len(pairs):
            return pairs
        variants = cast(pa.DictionaryArray, pairs["variant_id"].combine_chunks())
        ids, places = pd.Index(variants.dictionary.to_pylist()), variants.indices.to_numpy()
        frequency = self._frequency[ids].to_numpy()[places]
        pairs = pairs.set_column(pairs.schema.get_field_index(_FREQUENCY), _FREQUENCY, [frequency])
        return pairs.filter(~ids.isin(self._revealing[pairs["cell_type"][0].as_py()])[places])

    def of_frame(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """Make a table of genes or of pairs safe, whatever its cell types."""
        if self._frequency is None:
            return pairs
        for name, variants in self._revealing.items():
            pairs = pairs[~((pairs["cell_type"] == name) & pairs["variant_id"].isin(variants))]
        return pairs.assign(**{_FREQUENCY: pairs["variant_id"].map(self._frequency)})

    def _find_revealing(self, tested: dict[str, "_Tested"], donors: dict[str, list[str]], leads: pd.Index) -> None:
        """Note the variants that passed in only one of two cell types with nearly the same donors, but no leads."""
        for one, other in permutations(donors, 2):
            if 0 < len(set(donors[one]) ^ set(donors[other])) < LEAST_DONORS:
                passed = tested[one].variants
                failed_there = tested[other].covers(passed) & ~passed.index.isin(tested[other].variants.index)
                self._revealing[one] = self._revealing[one].union(passed.index[failed_there].difference(leads))
        # A frequency at the threshold would show why a variant is missing from the cell type that it comes from.
        in_larger = pd.Index([])
        without_frequency = pd.Index([])
        for name, tests in tested.items():
            without_frequency = without_frequency.union(self._revealing[name].difference(in_larger))
            self._revealing[name] = self._revealing[name].union(without_frequency)
            in_larger = in_larger.union(tests.variants.index)


class _Tested:
    """One cell type's variants, and the region that each gene's variants span."""

    def __init__(self, files: Iterable[Path]) -> None:
        variants, spans = [], []
        for path in files:
            text = ["gene_id", "variant_id", "chrom"]
            pairs = pq.read_table(path, columns=[*text, "pos", _FREQUENCY], read_dictionary=text).to_pandas()
            variants.append(pairs.drop_duplicates("variant_id").drop(columns="gene_id"))
            by_gene = pairs.groupby("gene_id", observed=True)
            spans.append(by_gene.agg(chrom=("chrom", "first"), start=("pos", "min"), end=("pos", "max")))
        self.variants = _first_of_each(pd.concat(variants).astype({"variant_id": str}).set_index("variant_id"))
        self._spans = pd.concat(spans).sort_values("start")

    def covers(self, variants: pd.DataFrame) -> np.ndarray:
        """For each of these variants, whether it lies in the region of some gene."""
        covered = np.zeros(len(variants), bool)
        for chrom, spans in self._spans.groupby("chrom", observed=True):
            here = (variants["chrom"] == chrom).to_numpy()
            positions = variants["pos"].to_numpy()[here]
            n_started = np.searchsorted(spans["start"], positions, side="right")
            covered[here] = positions <= np.append(0, spans["end"].cummax())[n_started]
        return covered


def _first_of_each(table: _Indexed) -> _Indexed:
    return table.loc[~table.index.duplicated()]


def _pair_files(run: Result, cell_type: str) -> list[Path]:
    if run.settings.pairs:
        return [file.path for file in run.pair_files.of(cell_type)]
    return [run.folder / CANDIDATES.file / f"{list(run.record['cell_types']).index(cell_type):04d}.parquet"]


def safe_summaries(run: Result) -> dict[str, CellTypeSummary]:
    """The cell types' entries in `report_data.json`, without the sizes of genotype groups."""
    content = read_json(run.folder / DATA_FILE) or {}
    summaries = cast(dict[str, CellTypeSummary], content.get("cell_types", {}))
    if not has_first_format(run):
        return summaries
    genes = [gene for summary in summaries.values() for gene in summary.get("top_genes", [])]
    # A group that is just too small in one cell type and not in another shows one donor's genotype.
    hidden = {(gene["variant_id"], copies) for gene in genes for copies, box in enumerate(gene["boxes"]) if not box}
    for gene in genes:
        gene["boxes"] = [
            {"quartiles": box["quartiles"]} if box and (gene["variant_id"], copies) not in hidden else None
            for copies, box in enumerate(gene["boxes"])
        ]
    return summaries


def gene_plots_of(run: Result, wanted: pd.DataFrame) -> pd.DataFrame:
    """The rows of `gene_plots.parquet` with a `cell_type` and `gene_id` of `wanted`.

    The first format kept such plots only for each cell type's six strongest genes, in `report_data.json`.
    """
    plots = _first_plots(run) if has_first_format(run) else read_gene_plots(run.folder, wanted["gene_id"].unique())
    return plots.merge(wanted[["cell_type", "gene_id"]])


def _first_plots(run: Result) -> pd.DataFrame:
    rows = [
        {
            "cell_type": cell_type,
            "gene_id": gene["gene_id"],
            "quartiles": np.ravel([box["quartiles"] if box else [np.nan] * 3 for box in gene["boxes"]]),
            "positions": np.array(gene["locus"][0], float),
            "minus_log10_p": np.array(gene["locus"][1], float),
            "ld": np.full(len(gene["locus"][0]), np.nan),
        }
        for cell_type, summary in safe_summaries(run).items()
        for gene in summary.get("top_genes", [])
    ]
    if not rows:
        return GENE_PLOTS.schema.empty_table().to_pandas()
    return GENE_PLOTS.select(pd.DataFrame(rows).merge(run.genes, on=["cell_type", "gene_id"]))


def make_copy_safe(run: Result, copy: Result) -> None:
    """Replace the files of `copy`, which is `run` under another correction, and correct its record's counts."""
    if not gives_away_genotypes(run):
        return
    safe, folder = SafePairs(run), copy.folder
    for path in (folder / PAIRS.file).glob("[!.]*.parquet"):
        write_pairs([safe.of_table(pq.read_table(path, read_dictionary=TEXT_COLUMNS))], path)
    for path in (folder / CANDIDATES.file).glob("[!.]*.parquet"):
        candidates = safe.of_frame(pd.read_parquet(path))
        with replacing(path) as temporary:
            candidates.to_parquet(temporary, index=False)
    significant = safe.of_frame(copy.significant_pairs)
    SIGNIFICANT_PAIRS.write(significant, folder)
    GENES.write(safe.of_frame(copy.genes), folder)
    write_json({"cell_types": safe_summaries(run)}, folder / DATA_FILE)
    for name, record in copy.record["cell_types"].items():
        record["n_significant_pairs"] = int((significant["cell_type"] == name).sum())
