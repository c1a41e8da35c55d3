"""Reads a run's inputs again for what the cache lacks, and puts that into the cache."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from cellqtl.cis.keeping import donor_expression, kept_study
from cellqtl.errors import InputError
from cellqtl.followup.reopen import present_inputs, reopen, require_same_content
from cellqtl.io.genotypes.dataset import open_genotypes
from cellqtl.io.genotypes.saved_index import file_states
from cellqtl.results.folder import OutputFolder
from cellqtl.results.result import Result
from cellqtl.running.digests import fingerprints_of
from cellqtl.running.file_cache import FileCache
from cellqtl.running.plot_cache import KeptStudy, PlotCache, if_writable
from cellqtl.running.session import Progress, Session
from cellqtl.settings.base import as_list
from cellqtl.settings.reopening import ReopeningSettings


def reread_study(run: Result, settings: ReopeningSettings, cache: PlotCache, progress: Progress) -> KeptStudy:
    """Make the models of all cell types again, so that the next figure is quick whatever it shows."""
    # With one BLAS thread, rounding is that of the run.
    with TemporaryDirectory() as scratch, threadpool_limits(1):
        reopened = reopen(run, settings.model_copy(update={"out": Path(scratch)}))
        study, states = reopened.study, file_states(reopened.study.genotypes.files)
        progress(task := "Checking the run's inputs", 0)
        file_cache = FileCache(settings.cache, run.folder)
        fingerprints = {name: fingerprints_of(files, None, file_cache) for name, files in reopened.inputs.files.items()}
        session = Session(OutputFolder(Path(scratch)), progress, fingerprints)
        reopened.require_same_inputs(session)
        progress(task, 1)
        expressions = {}
        for cell_type, _ in reopened.cell_types(session):
            genes = cell_type.genes[cell_type.genes["status"] == ""]
            values = cell_type.adjusted_expression(genes["row"].to_numpy()).astype(np.float16)
            expressions[cell_type.name] = donor_expression(cell_type, genes["gene_id"].tolist(), values, study)
    kept = kept_study(study, expressions)
    with if_writable():
        cache.keep_study(kept)
        cache.keep_index(study.genotypes, states)
    return kept


def reread_dosages(
    run: Result, settings: ReopeningSettings, cache: PlotCache, study: KeptStudy, variant_ids: Sequence[str]
) -> np.ndarray:
    """Variants x the study's donors. Only the genotypes are opened, so the other inputs may be gone."""
    genotypes = open_genotypes(
        list(map(Path, as_list(present_inputs(run, settings, ["genotypes"])["genotypes"]))),
        field=run.settings.genotype_field,
        threads=settings.threads,
        cache=settings.cache,
        annotation=study.annotation,
    )
    states, index = file_states(genotypes.files), cache.index()
    if not (index and index.has_files(states)):  # otherwise these very files are known to be the run's
        require_same_content(run, "genotypes", fingerprints_of(genotypes.files))
        with if_writable():
            cache.keep_index(genotypes, states)
    rows = pc.index_in(pa.array(variant_ids), genotypes.variants["variant_id"].combine_chunks())
    if rows.null_count:
        raise InputError(f"The genotypes lack variants that {run.folder} has. Map again.")
    return genotypes.read(rows.to_numpy(), pd.Index(genotypes.donors).get_indexer(pd.Index(study.donors)))
