"""`sweep`: eGenes against the number of factors."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.cis.factor_count import count_egenes, sweep_cell_type
from cellqtl.commands.sweep.settings import SweepSettings
from cellqtl.errors import InputError
from cellqtl.figures.sweep import save_sweep
from cellqtl.io.tables import write_table
from cellqtl.latent.how_many import greedy_choice
from cellqtl.models.cell_type import PreparedCellType
from cellqtl.models.model import power_by_factors
from cellqtl.models.prepare import prepare_cell_type, require_one_mapped
from cellqtl.results.files import read_result_table
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.study import from_cells, from_table
from cellqtl.study.join import Expression, Study

TABLE_FILE, PLOT_FILE, GENES_FILE = OUTPUTS = ("sweep.tsv", "sweep.png", "sweep_genes.parquet")
COLUMNS = {"cell_type": "string", "n_factors": "int64", "n_tested": "int64", "n_egenes": "int64"}
COLUMNS |= {"relative_power": "float64", "is_auto": "bool", "is_greedy": "bool"}


def sweep(cells: Any = None, *, progress: Progress | None = None, **options: Any) -> pd.DataFrame:
    """Count eGenes for each number of factors. The keywords are those of `run`, or of `map` with `phenotypes`."""
    settings = from_table.with_own_label(SweepSettings.resolve(cells=cells, **options))
    if (settings.cells is None) == (settings.phenotypes is None):
        raise InputError("Give either --cells, as for run, or --phenotypes, as for map.")
    with Launch("sweep", settings, progress) as launch:
        opened = from_table.open_inputs(settings) if settings.cells is None else from_cells.open_inputs(settings)
        launch.write(
            lambda session: _sweep_study(opened.study, opened.expressions(session), session),
            inputs=opened.files,
            outputs=OUTPUTS,
        )
    return read_result_table(settings.out / TABLE_FILE, COLUMNS)


def _sweep_study(study: Study, expressions: Iterable[Expression], session: Session) -> None:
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
            n_egenes, n_factors = count_egenes(p_genes, study.settings), np.arange(p_genes.shape[1])
        chosen = n_factors == power.argmax(), n_factors == greedy_choice(n_egenes)
        values = cell_type.name, n_factors, len(p_genes), n_egenes, np.resize(power, len(n_factors)), *chosen
        curves.append(pd.DataFrame(dict(zip(COLUMNS, values, strict=True))))
        long = p_genes.rename_axis(index="gene_id", columns="n_factors").stack().reset_index(name="p_gene")
        genes.append(long.assign(cell_type=cell_type.name)[["cell_type", *long]])

    require_one_mapped(records)
    session.record |= {"samples_left_out": study.left_out, "cell_types": records}
    folder, table = session.folder.staged, pd.concat(curves, ignore_index=True)
    folder.mkdir(exist_ok=True)
    write_table(table, folder / TABLE_FILE)
    pd.concat(genes, ignore_index=True).to_parquet(folder / GENES_FILE)
    save_sweep(table, folder / PLOT_FILE)
