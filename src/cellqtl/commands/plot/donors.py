"""The donors' expression and genotypes: from the private cache if they are there, or else from the run's inputs."""

import logging
from dataclasses import dataclass

import pandas as pd

from cellqtl.commands.plot.subject import Subject
from cellqtl.errors import InputError
from cellqtl.running.plot_cache import KeptStudy, PlotCache
from cellqtl.running.session import Progress
from cellqtl.settings.reopening import INPUTS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Donors:
    """Either part is None if its inputs are gone or have changed."""

    study: KeptStudy | None
    dosages: pd.DataFrame | None
    """The subject's `variants` by ID x the study's donors. NaN is a missing call."""


def donors_of(subject: Subject, progress: Progress) -> Donors:
    run, settings = subject.run, subject.settings
    cache = PlotCache(
        run.settings, run.record["inputs"], run.record["cell_types"], cache=settings.cache, out=run.folder
    )
    study, dosages = cache.study(), None
    if study and not _has_gene(study, subject):  # it is of a run with the same models that tested other genes
        study = None
    try:
        if study is None:
            from cellqtl.commands.plot.rereading import reread_study  # the models take a second to import

            study = reread_study(run, settings, cache, progress)
        dosages = _dosages(subject, study, cache)
    except InputError as error:
        if any(name in settings.model_fields_set for name in INPUTS):
            raise
        logger.warning("The figure has only what the folder holds, and no points for donors. %s", error)
    return Donors(study, dosages)


def _has_gene(study: KeptStudy, subject: Subject) -> bool:
    kept = study.cell_types
    return all(name in kept and subject.gene_id in kept[name].gene_ids for name in subject.tested.index)


def _dosages(subject: Subject, study: KeptStudy, cache: PlotCache) -> pd.DataFrame:
    variant_ids, index = subject.variants["variant_id"].tolist(), cache.index()
    dosages = index.read(subject.chromosome, variant_ids, study.donors) if index else None
    if dosages is None:
        from cellqtl.commands.plot.rereading import reread_dosages

        dosages = reread_dosages(subject.run, subject.settings, cache, study, variant_ids)
    return pd.DataFrame(dosages, variant_ids, study.donors)
