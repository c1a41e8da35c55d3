"""How many alleles a cell type's donors have at a site, as far as a folder without genotypes tells."""

import numpy as np
import pandas as pd

from cellqtl.io.chromosomes import chromosome_key, names_par
from cellqtl.io.genotypes.ploidy import OUTSIDE_PAR, region_of_x
from cellqtl.results.record import build_of_run, had_plink_codes
from cellqtl.results.result import Result

_HAPLOID_REGIONS_OF_X = {"GRCh37": [OUTSIDE_PAR - 1, OUTSIDE_PAR], "GRCh38": [OUTSIDE_PAR, OUTSIDE_PAR + 1]}


def allele_numbers(run: Result, cell_type: str, sites: pd.DataFrame) -> np.ndarray:
    """The number of alleles (AN) at each of `sites`, which have `chrom` and `pos`. NaN if that needs unknown sexes.

    The share of males is the study's. A cell type's own would tell the sex of a donor whom it lacks.
    """
    n_donors = run.record["cell_types"][cell_type]["n_donors"]
    n_males = np.nan
    sexes = run.record.get("sex")
    if sexes and (n_of_known_sex := sexes["n_males"] + sexes["n_females"]):
        n_males = round(n_donors * sexes["n_males"] / n_of_known_sex)
    haploid_regions = _HAPLOID_REGIONS_OF_X.get(build_of_run(run.record) or "")
    plink_codes = had_plink_codes(run.record)

    numbers = np.full(len(sites), 2.0 * n_donors)
    for name in sites["chrom"].unique():
        key = chromosome_key(name, plink_codes=plink_codes)
        if key == "X" and not names_par(name):
            # Without a build, all of X is taken to lie outside the pseudoautosomal regions.
            is_haploid = haploid_regions is None or np.isin(region_of_x(sites["pos"].to_numpy()), haploid_regions)
            numbers[(sites["chrom"] == name) & is_haploid] -= n_males
        elif key in ("Y", "MT"):
            numbers[sites["chrom"] == name] = n_males if key == "Y" else n_donors
    return numbers
