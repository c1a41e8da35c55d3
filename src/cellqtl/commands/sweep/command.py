"""`sweep`: eGenes against the number of factors."""

from functools import partial

import numpy as np
import pandas as pd

from cellqtl.cis.factor_count import count_egenes, sweep_cell_type
from cellqtl.commands.sweep.settings import SweepSettings
from cellqtl.commands.sweep.tables import CURVES, P_GENES
from cellqtl.errors import InputError
from cellqtl.figures.sweep import save_sweep
from cellqtl.latent.how_many import greedy_choice
from cellqtl.models.cell_type import PreparedCellType
from cellqtl.models.model import power_by_factors
from cellqtl.models.prepare import prepare_cell_type, require_one_mapped
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.settings.base import CellsInput
from cellqtl.study.from_table import with_label_of_anndata
from cellqtl.study.inputs import open_inputs
from cellqtl.study.join import Inputs

_PLOT_FILE = "sweep.png"


def sweep(cells: CellsInput = None, *, progress: Progress | None = None, **options: object) -> pd.DataFrame:
    """Count the eGenes that each number of latent factors gives, from the inputs of `run` or of `map`.

    The factors are nested, so one scan of the variants serves all numbers. The counts are therefore close to those of
    separate mappings, but not equal to them. Correlations are swept as the linear model.

    Returns
    -------
    pandas.DataFrame
        The table of `sweep.tsv`, with a row per cell type and number of factors.
    """
    settings = with_label_of_anndata(SweepSettings.resolve(cells=cells, **options))
    if (settings.cells is None) == (settings.phenotypes is None):
        raise InputError("Give either --cells, as for run, or --phenotypes, as for map.")
    with Launch("sweep", settings, progress) as launch:
        inputs, outputs = open_inputs(settings), [CURVES.file, P_GENES.file, _PLOT_FILE]
        launch.write(partial(_sweep_study, inputs), inputs=inputs.files, outputs=outputs)
    return CURVES.read(settings.out)


def _sweep_study(inputs: Inputs, session: Session) -> None:
    study, expressions = inputs.study, inputs.expressions(session)
    study.load_genotypes()
    records, curves, genes = {}, [], []
    for expression in expressions:
        with session.stage("covariates"):
            cell_type = prepare_cell_type(expression, study)
        records[cell_type.name] = cell_type.record
        if not isinstance(cell_type, PreparedCellType):
            continue
        with session.stage("sweeping"):
            power = power_by_factors(cell_type, study)
            p_genes = sweep_cell_type(cell_type, power, study, session)
            n_egenes = count_egenes(p_genes, study.settings)
        curve = pd.DataFrame({"cell_type": cell_type.name, "n_factors": range(len(n_egenes)), "n_egenes": n_egenes})
        curve["n_tested"] = len(p_genes)
        curve["relative_power"] = np.resize(power, len(curve))  # without a usable gene, `power` is a single 1
        curve["is_auto"] = curve["n_factors"] == power.argmax()
        curve["is_greedy"] = curve["n_factors"] == greedy_choice(n_egenes)
        curves.append(curve)
        by_gene_and_number = pd.Series(p_genes.rename_axis(index="gene_id", columns="n_factors").stack(), name="p_gene")
        genes.append(by_gene_and_number.reset_index().assign(cell_type=cell_type.name))

    require_one_mapped(records)
    session.record |= {"samples_left_out": study.left_out, "cell_types": records}
    staged, table = session.folder.staged, pd.concat(curves, ignore_index=True)
    CURVES.write(table, staged)
    P_GENES.select(pd.concat(genes, ignore_index=True)).to_parquet(staged / P_GENES.file)
    save_sweep(table, staged / _PLOT_FILE)
