"""`trans`: a finished run's variants against the genes outside their cis window."""

import gzip
import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.commands.trans.scan import scan_cell_type
from cellqtl.commands.trans.settings import TransSettings
from cellqtl.commands.trans.tables import PAIRS, SIGNIFICANT, Trans, TransCounts, TransRecord
from cellqtl.errors import InputError, examples
from cellqtl.followup.analysis import ReopeningAnalysis, require_donor_effect
from cellqtl.io.id_lists import read_id_list
from cellqtl.io.tables import write_table
from cellqtl.results.folder import OutputFolder
from cellqtl.running.session import InputFiles, Progress, Session
from cellqtl.settings.models import Model
from cellqtl.significance.fdr import q_values
from cellqtl.study.variants import rows_named

logger = logging.getLogger(__name__)

_USUAL_DISTANCE = 5_000_000


def trans(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Trans:
    """Test variants against the genes that are far from them or on other chromosomes.

    Each gene's variance components are fitted by REML without a variant, with the run's samples, covariates and random
    effects. Each pair then gets the t test of the cis scan. Tests are corrected for their number within each cell type.
    The run's inputs are read again.

    Returns
    -------
    Trans
        `pairs` is the table of `trans_pairs.tsv.gz`, and `significant` that of `trans_significant.tsv`.
    """
    settings = TransSettings.resolve(folder=folder, **options)
    return TransMapping(settings).launch(progress, returning=Trans)


class TransMapping(ReopeningAnalysis[TransSettings, TransRecord]):
    name = "trans"
    needs_of_model = "The trans scan needs a linear model of samples and dosages."

    def __init__(self, settings: TransSettings) -> None:
        super().__init__(settings)
        window = self.run.settings.window
        if settings.distance is None:
            self.settings = settings.model_copy(update={"distance": max(_USUAL_DISTANCE, window)})
        elif settings.distance < window:
            raise InputError(f"--distance is {settings.distance}, inside the run's cis window. Give {window} or more.")

    def suits(self, model: Model) -> bool:
        return model.fits_phenotypes and not model.ranks_genotypes

    def check_run(self) -> None:
        require_donor_effect(self.run, consequence="That would give false trans-eQTLs.")

    def open_inputs(self) -> InputFiles:
        if self.settings.variants is None:
            return {}
        self._listed_ids = read_id_list(self.settings.variants, "variant")
        return {"variants": self.settings.variants}

    def work(self, session: Session) -> None:
        study, egenes = self.reopened.study, self.calls
        rows = self._listed_rows() if self.settings.variants else np.arange(len(study.genotypes.variants))
        counts, pairs = {}, []
        for cell_type, _ in self.reopened.cell_types(session):
            name = cell_type.name
            if self.settings.leads:
                rows = rows_named(study, egenes["variant_id"][egenes["cell_type"] == name])
            checkpoints, counts[name] = scan_cell_type(session, cell_type, study, rows, self.settings)
            corrections = self._corrections(checkpoints, counts[name]["n_tests"])
            counts[name] |= {"n_pairs": len(corrections), "n_significant": int(corrections["is_significant"].sum())}
            self._warn_of_strict_threshold(name, counts[name])
            pairs.append(_corrected_pairs(checkpoints, corrections))
        _write_pairs(chain.from_iterable(pairs), session.folder)
        self.record["cell_types"] = counts

    def _listed_rows(self) -> np.ndarray:
        """The rows of the genotypes that `--variants` lists."""
        study, listed = self.reopened.study, self._listed_ids
        variant_ids, rows = study.genotypes.variants["variant_id"], rows_named(study, listed)
        if len(rows) == 0:
            raise InputError(
                f"No ID in {self.settings.variants} ({examples(listed)}) is in the genotypes, which have "
                f"{examples(variant_ids[:3].to_pylist())}. Name the variants as the genotypes do."
            )
        if absent := sorted(set(listed).difference(variant_ids.take(rows).to_pylist())):
            message = "%d of the %d variants of --variants are not in the genotypes: %s."
            logger.warning(message, len(absent), len(listed), examples(absent))
        return rows

    def _corrections(self, checkpoints: list[Path], n_tests: int) -> pd.DataFrame:
        """For each pair in one cell type's checkpoints: `p_bonferroni`, `q` and `is_significant`."""
        by_checkpoint = [pd.read_parquet(path, columns=["p_robust"])["p_robust"].to_numpy() for path in checkpoints]
        p_robust = np.concatenate([np.empty(0), *by_checkpoint])
        p_bonferroni = np.minimum(p_robust * n_tests, 1)
        q = q_values(p_robust, method="bh", n_tests=n_tests).q
        corrected = q if self.settings.correction == "bh" else p_bonferroni
        return pd.DataFrame({"p_bonferroni": p_bonferroni, "q": q, "is_significant": corrected <= self.settings.alpha})

    def _warn_of_strict_threshold(self, cell_type: str, counts: TransCounts) -> None:
        """Warn if a pair that `--threshold` left out could have been significant."""
        if counts["n_pairs"] == counts["n_tests"]:
            return
        next_rank = counts["n_significant"] + 1 if self.settings.correction == "bh" else 1
        largest_significant_p = self.settings.alpha * next_rank / counts["n_tests"]
        if largest_significant_p > self.settings.threshold:
            message = "%s: p-values up to %.2g would be significant, so --threshold %g may hide such pairs. Raise it."
            logger.warning(message, cell_type, largest_significant_p, self.settings.threshold)


def _corrected_pairs(checkpoints: list[Path], corrections: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Each checkpoint's rows of `trans_pairs.tsv.gz`. `corrections` has a row for each pair of all checkpoints."""
    start = 0
    for pairs in map(pd.read_parquet, checkpoints):
        if len(pairs):
            yield PAIRS.select(pairs.join(corrections[start : start + len(pairs)].reset_index(drop=True)))
        start += len(pairs)


def _write_pairs(blocks: Iterable[pd.DataFrame], folder: OutputFolder) -> None:
    """Write both tables. All pairs may not fit in memory, so they go block by block, into one gzip stream."""
    folder.staged.mkdir(exist_ok=True)
    block_file, significant = folder.unfinished / "block.tsv", []
    with (folder.staged / PAIRS.file).open("wb") as raw, gzip.GzipFile("", "wb", 1, raw, mtime=0) as file:
        file.write("\t".join(PAIRS.names).encode() + b"\n")
        for pairs in blocks:
            write_table(pairs, block_file)
            _header, _, lines = block_file.read_bytes().partition(b"\n")
            file.write(lines)
            significant.append(pairs[pairs["is_significant"]])
    SIGNIFICANT.write(pd.concat(significant) if significant else pd.DataFrame(), folder.staged)
