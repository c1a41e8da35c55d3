"""A small study of cells with a stimulus and a state, whose eQTLs change in known ways."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import cellqtl
from benchmarks.shared.cohorts import write_plink

N_DONORS, CELLS_PER_DONOR, VARIANTS_PER_GENE, N_UNPLACED = 100, 60, 5, 100
KINDS = ["rising", "falling", "peak", "second_axis", "response", "time_course", "constant", "none"]
GENES = [f"{kind}_{allele}" for kind in KINDS for allele in ("minor", "major")]
"""Each is named after its eQTL, and after whether the effect allele is the rarer one."""
DYNAMIC = GENES[:6]
SLOPE, PEAK, AT_REST, RESPONSE, PER_HOUR, CONSTANT = 0.5, 1.5, 0.5, 1.0, -0.1, 1.0
"""The sizes of the log2 allelic fold changes."""


def true_effect(kind, state, second_axis=0, is_stimulated=0, hours=0):
    effects = {
        "rising": SLOPE * state,
        "falling": -SLOPE * state,
        "peak": PEAK * np.exp(-2 * np.square(state)),
        "second_axis": SLOPE * second_axis,
        "response": AT_REST + RESPONSE * is_stimulated,
        "time_course": PER_HOUR * hours,
        "constant": CONSTANT,
    }
    return effects.get(kind, 0)


class StateStudy:
    """`stimulus` is `IFN`, which sorts first, or `rest`. `pseudotime` is the first axis of `X_state`.

    Each gene's causal variant has the gene's name.
    """

    def __init__(self, folder, minor_frequency=0.3):
        rng, self.folder = np.random.default_rng(0), folder
        donors = [f"D{number:02}" for number in range(N_DONORS)]
        frequencies = np.repeat([minor_frequency, 1 - minor_frequency] * len(KINDS), VARIANTS_PER_GENE)
        names = [f"{gene}{other or ''}" for gene in GENES for other in range(VARIANTS_PER_GENE)]
        self.calls = pd.DataFrame(rng.binomial(2, frequencies[:, None], (len(names), N_DONORS)), names, donors)
        starts = 100_000 * np.arange(1, len(GENES) + 1)
        positions = (starts[:, None] + 100 * np.arange(VARIANTS_PER_GENE)).ravel()
        variants = pd.DataFrame({"variant_id": names, "chrom": "1", "pos": positions, "ref": "A", "alt": "G"})
        write_plink(folder / "g.bed", self.calls.to_numpy(np.int8), variants=variants, donors=donors)
        genes = pd.DataFrame({"gene_id": GENES, "chrom": "1", "start": starts, "end": starts + 500, "strand": "+"})
        genes.to_csv(folder / "genes.tsv", sep="\t", index=False)

        donor = np.repeat(np.arange(N_DONORS), CELLS_PER_DONOR)
        states = rng.normal(size=(len(donor), 3))
        is_stimulated, hours = rng.random(len(donor)) < 0.5, rng.choice([0, 2, 16], len(donor))
        log_means = np.column_stack([states[:, 0], is_stimulated]) @ rng.normal(0, 0.1, (2, len(GENES) + N_UNPLACED))
        log_means += rng.normal(0, 0.05, (N_DONORS, log_means.shape[1]))[donor] + rng.normal(0, 0.2, (len(donor), 1))
        for number, gene in enumerate(GENES):
            fold = np.exp2(true_effect(gene.rpartition("_")[0], *states.T[:2], is_stimulated, hours))
            copies = self.calls.loc[gene].to_numpy()[donor]
            log_means[:, number] += np.log(2 * (2 - copies + copies * fold) / (1 + fold))
        obs = {
            "donor": np.array(donors)[donor],
            "pool": np.char.add("p", (donor % 3).astype(str)),
            "stage": np.where(states[:, 0] < 0, "early", "late"),
            "stimulus": np.where(is_stimulated, "IFN", "rest"),
            "hours": hours,
            "pseudotime": states[:, 0],
            "mito": rng.uniform(0, 0.1, len(donor)),
        }
        self._cells = anndata.AnnData(
            sparse.csr_matrix(rng.poisson(2 * np.exp(log_means)).astype(np.float32)),
            obs=pd.DataFrame(obs).rename(index="cell{}".format),
            var=pd.DataFrame(index=[*GENES, *(f"unplaced{number}" for number in range(N_UNPLACED))]),
            obsm={"X_state": states},
        )
        self.file = self.write(self.cells(), "cells.h5ad")

    def cells(self):
        return self._cells.copy()

    def write(self, cells, name):
        (cells.write_zarr if name.endswith(".zarr") else cells.write_h5ad)(self.folder / name)
        return self.folder / name

    @property
    def options(self):
        files = {"cells": self.file, "genotypes": self.folder / "g.bed", "genes": self.folder / "genes.tsv"}
        model = {"window": 10_000, "kinship": "none", "n_factors": 0, "permutations": 200, "threads": 1}
        return files | model | {"donor": "donor", "run": "pool"}

    def run(self, out, **options):
        return cellqtl.run(**self.options | options, out=out)


def interact(run, with_, **options):
    return cellqtl.interact(run.folder, with_=with_, **{"threads": 1, "overwrite": True} | options)


def hits(outcome):
    """The interactions that chance cannot explain, by gene."""
    return outcome.tests.query("is_interaction and p_interaction < 0.003").set_index("gene_id")
