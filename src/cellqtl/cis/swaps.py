"""Looks for samples whose expression at the strongest eQTLs fits another donor's genotypes better."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.errors import examples
from cellqtl.genetics import identity
from cellqtl.genetics.filters import filter_variants
from cellqtl.latent.pca import sample_precisions
from cellqtl.models.cell_type import CellType, JoinedCellType
from cellqtl.results.files import SWAPS_FILE
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

SWAPS = ("sample", "donor", "best_donor", "log_lr", "log_lr_random", "n_eqtls", "evidence", "reciprocal")

_MOST_EGENES = 600
_MOST_EQTLS = 200
_LEAST_EQTLS = 10
_NOISE_GENES = 400
_MOST_OTHER_DONORS = 20_000
_CANDIDATES_PER_BLOCK = 512


@dataclass(frozen=True)
class _CellTypeEvidence:
    eqtls: pd.DataFrame
    """`gene_id`, `chrom`, and `variant`: the lead's row in the genotypes."""
    samples: pd.DataFrame
    """`donor`, `sample`, and the donor's `redundancy`."""
    evidence: identity.Evidence


class SwapCheck:
    """Give it each cell type once that is mapped, then call `finish`."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._cell_types: list[_CellTypeEvidence] = []

    def add(self, cell_type: JoinedCellType, genes: pd.DataFrame) -> None:
        """`genes` are the cell type's rows of `genes.tsv`."""
        egenes = genes[genes["is_egene"]].sort_values(["p_nominal", "gene_id"]).head(_MOST_EGENES)
        if not isinstance(cell_type, CellType) or egenes.empty:
            return
        design = cell_type.design
        eqtls = egenes[["gene_id", "chrom"]].assign(variant=self._rows_of(egenes["variant_id"].tolist()))
        dosages = self._dosages(eqtls, cell_type.donors)
        chromosome = pd.factorize(eqtls["chrom"])[0]
        links = identity.linked(dosages) & (chromosome[:, None] == chromosome)
        kept = identity.first_of_each_locus(links)[:_MOST_EQTLS]
        eqtls = eqtls.iloc[kept]

        row_of = cell_type.genes[cell_type.genes["status"] == "tested"].set_index("gene_id")["row"]
        spread_out = cell_type.phenotypes[row_of.to_numpy()[:: -(-len(row_of) // _NOISE_GENES)]]
        expected = sample_precisions(spread_out, design.scaled_sampling)
        # A correlation's design lacks the covariates that were taken out of its phenotypes.
        model = cell_type.covariates, design.donor_of_sample
        precisions, redundancy = identity.sample_noise(spread_out, *model, expected=expected)
        phenotypes = cell_type.phenotypes[row_of.loc[eqtls["gene_id"]].to_numpy()]
        evidence = identity.weigh_eqtls(phenotypes, dosages[kept], *model, precisions=precisions)
        samples = cell_type.samples[["donor", "sample"]].assign(redundancy=redundancy[design.donor_of_sample])
        self._cell_types.append(_CellTypeEvidence(eqtls, samples, evidence))

    def finish(self) -> tuple[pd.DataFrame, dict[str, Any]]:
        """The flagged samples, and the entry for `run.json`."""
        if not self._cell_types:
            return _too_few(0)
        eqtls = pd.concat([part.eqtls for part in self._cell_types], ignore_index=True)
        samples = pd.concat([part.samples for part in self._cell_types]).groupby(["donor", "sample"]).max()
        donor_of_sample, donors = pd.factorize(samples.index.get_level_values("donor"))
        evidence, n_eqtls = self._pooled(eqtls, samples.index, list(donors))
        if n_eqtls.max() < _LEAST_EQTLS:
            return _too_few(int(n_eqtls.max()))
        evidence.log_likelihoods[..., n_eqtls < _LEAST_EQTLS] = 0

        others = sorted(set(self._study.genotypes.donors).difference(donors))
        candidates = [*donors, *others[:_MOST_OTHER_DONORS]]
        threshold = identity.flag_threshold(donor_of_sample, len(candidates))
        swaps = identity.find_swaps(
            self._scores(evidence, eqtls, candidates),
            donor_of_sample,
            redundancy=samples["redundancy"].groupby(donor_of_sample).max().to_numpy(),
            threshold=threshold,
        )
        rows = [
            (
                *samples.index[swap.sample][::-1],
                candidates[swap.best_donor],
                round(swap.log_ratio, 1),
                round(swap.log_ratio_random, 1),
                n_eqtls[swap.sample],
                "donor" if swap.pooled else "sample",
                swap.reciprocal,
            )
            for swap in swaps
        ]
        table = pd.DataFrame(rows, columns=list(SWAPS))
        expected = evidence.information.sum(axis=0, dtype=np.float64) * (n_eqtls >= _LEAST_EQTLS)
        record = {
            "n_flagged": len(table),
            "n_eqtls": int(n_eqtls.max()),
            "n_samples": len(samples),
            "n_samples_with_power": int(np.count_nonzero(expected > threshold)),
            "n_candidates": len(candidates),
            "n_donors_not_tried": len(others[_MOST_OTHER_DONORS:]),
            "threshold": round(threshold, 1),
            "median_expected_log_lr": round(float(np.median(expected)), 1),
        }
        return table, _with_verdict(table, record)

    def _rows_of(self, variant_ids: list[str]) -> np.ndarray:
        ids = self._study.genotypes.variants["variant_id"]
        rows = pc.indices_nonzero(pc.is_in(ids, pa.array(variant_ids, ids.type)))
        row_of = dict(zip(ids.take(rows).to_pylist(), rows.to_pylist(), strict=True))
        return np.array([row_of[variant_id] for variant_id in variant_ids])

    def _dosages(self, eqtls: pd.DataFrame, donors: list[str]) -> np.ndarray:
        """Missing calls become the mean. No variant is lost, as each was tested in some of these donors."""
        dosages = self._study.genotypes.read(eqtls["variant"].to_numpy(), self._study.columns_of(donors))
        return filter_variants(dosages, maf=0, hwe=0, call_rate=0).dosages

    def _pooled(
        self, eqtls: pd.DataFrame, samples: pd.Index, donors: list[str]
    ) -> tuple[identity.Evidence, np.ndarray]:
        """All cell types' evidence, weighted so that none counts twice; and each sample's number of loci."""
        layers = np.zeros((5, len(eqtls), len(samples)), np.float32)
        pooled = identity.Evidence(residuals=layers[0], information=layers[1], log_likelihoods=layers[2:])
        first = 0
        for part in self._cell_types:
            rows = slice(first, first := first + len(part.eqtls))
            columns = samples.get_indexer(pd.MultiIndex.from_frame(part.samples[["donor", "sample"]]))
            for name, values in vars(part.evidence).items():
                getattr(pooled, name)[..., rows, columns] = values

        dosages, gene = self._dosages(eqtls, donors), pd.factorize(eqtls["gene_id"])[0]
        n_loci = np.zeros(len(samples))
        for members in eqtls.groupby("chrom").indices.values():
            links = identity.linked(dosages[members]) | (gene[members, None] == gene[members])
            layers[1:, members] *= identity.shares_of_evidence(pooled.residuals[members], links)
            present = (pooled.residuals[members] != 0).astype(np.float64)
            n_loci += (present / np.maximum(links @ present, 1)).sum(axis=0)
        return pooled, np.rint(n_loci).astype(int)

    def _scores(self, evidence: identity.Evidence, eqtls: pd.DataFrame, candidates: list[str]) -> Iterator[np.ndarray]:
        for first in range(0, len(candidates), _CANDIDATES_PER_BLOCK):
            columns = self._study.columns_of(candidates[first : first + _CANDIDATES_PER_BLOCK])
            dosages = self._study.genotypes.read(eqtls["variant"].to_numpy(), columns)
            yield identity.score_candidates(evidence.log_likelihoods, dosages)


def _too_few(n_eqtls: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    note = f"Too few eQTLs to check for swapped samples: {n_eqtls} independent ones, and it takes {_LEAST_EQTLS}."
    logger.info(note)
    return pd.DataFrame(columns=list(SWAPS)), {
        "status": "too_few_eqtls",
        "n_flagged": 0,
        "n_eqtls": n_eqtls,
        "note": note,
    }


def _with_verdict(table: pd.DataFrame, record: dict[str, Any]) -> dict[str, Any]:
    basis = (
        f"The {record['n_eqtls']} independent eQTLs would probably show a wrong label in "
        f"{record['n_samples_with_power']} of {record['n_samples']} samples."
    )
    if len(table):
        status = "flagged"
        note = (
            f"Samples may be mislabelled: the expression of {len(table)} ({examples(table['sample'].tolist())}) fits "
            f"another donor's genotypes better. They were mapped as labelled; see {SWAPS_FILE}."
        )
    elif 2 * record["n_samples_with_power"] < record["n_samples"]:
        status, note = "low_power", f"No swapped sample was found, but there are too few strong eQTLs to tell. {basis}"
    else:
        status, note = "none_found", f"No swapped sample was found. {basis}"
    logger.log(logging.WARNING if len(table) else logging.INFO, note)
    return {"status": status} | record | {"note": note}
