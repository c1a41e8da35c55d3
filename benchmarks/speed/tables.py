"""The machine, and the comparisons with tensorQTL, as Markdown."""

import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import pandas as pd
from threadpoolctl import threadpool_info

from benchmarks.shared.agreement import FDR, GeneAgreement, PairAgreement, bh_egenes
from benchmarks.shared.measure import Cost
from benchmarks.shared.pages import table
from benchmarks.shared.tools import version_in
from cellqtl.significance.fdr import q_values


@dataclass(frozen=True)
class TimedRun:
    label: str
    costs: list[Cost]
    """The cost of each repeat."""
    genes: pd.DataFrame

    @property
    def wall_seconds(self) -> float:
        return median(cost.wall_seconds for cost in self.costs)


def describe_machine(cores: Sequence[int], repeats: int, tensorqtl: Path) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    return (
        f"Python {platform.python_version()} with {blas['internal_api']}'s {blas.get('architecture', 'default')} "
        f"kernels, and tensorQTL {version_in(tensorqtl, 'tensorqtl')} on torch {version_in(tensorqtl, 'torch')}, on "
        f"{len(cores)} cores of an {models[0]} without a GPU. Unless stated, a time is the median of {repeats} runs."
    )


def results_table(tensorqtl: TimedRun, others: Iterable[TimedRun]) -> str:
    """Times are medians, with the range if there are repeats. Ratios are to tensorQTL."""
    rows = []
    for result in (tensorqtl, *others):
        walls = [cost.wall_seconds for cost in result.costs]
        spread = f" ({min(walls):.2f} to {max(walls):.2f})" if len(walls) > 1 else ""
        n_egenes = len(bh_egenes(result.genes))
        rows.append(
            {
                "run": result.label,
                "wall s": f"{result.wall_seconds:.2f}{spread}",
                "CPU s": f"{median(cost.cpu_seconds for cost in result.costs):.2f}",
                "peak MiB": f"{max(cost.peak_bytes for cost in result.costs) / 2**20:,.0f}",
                "speed ratio": f"{tensorqtl.wall_seconds / result.wall_seconds:.1f}",
                "genes tested": len(result.genes),
                "eGenes, BH": n_egenes,
                "BH ratio": f"{n_egenes / len(bh_egenes(tensorqtl.genes)):.2f}",
                "eGenes, Storey": (q_values(result.genes["p_gene"].to_numpy(), method="storey").q <= FDR).sum(),
            }
        )
    return table(rows)


def agreement_table(pairs: PairAgreement, genes: GeneAgreement) -> str:
    rows = {
        "pairs in both": f"{pairs.common:,}",
        "pairs only in cellqtl": f"{pairs.only_cellqtl:,}",
        "pairs only in tensorQTL": f"{pairs.only_tensorqtl:,}",
        "largest difference in allele-aligned slope": f"{pairs.slope_difference:.1e}",
        "largest difference in log10 nominal p": f"{pairs.log10_p_difference:.1e}",
        "genes tested by both": genes.common,
        "correlation of log gene-level p": f"{genes.log_p_correlation:.5f}",
        "eGenes in both (BH)": genes.shared_egenes,
        "eGenes only in cellqtl": genes.only_cellqtl_egenes,
        "eGenes only in tensorQTL": genes.only_tensorqtl_egenes,
    }
    return table([{"quantity": name, "value": value} for name, value in rows.items()])
