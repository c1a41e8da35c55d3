"""Warns when a filter takes so many variants that the genotypes are probably at fault."""

import logging
from collections import Counter

import numpy as np
import pandas as pd

from cellqtl.errors import examples
from cellqtl.study.join import Study
from cellqtl.study.variants import sampled_dosages

logger = logging.getLogger(__name__)

_LARGE_SHARE = 0.1
_MOSTLY_MISSING = 0.5


def warn_of_lost_variants(cell_type: str, counts: Counter[str], study: Study) -> None:
    """Warn of each filter that took a large share. `counts` has the variants by the first filter that they failed."""
    settings = study.settings
    if counts["call_rate"] > _LARGE_SHARE * counts.total():
        logger.warning(
            "%s: %.0f%% of the variants were not tested, because their call rate is under %g. %s",
            *(cell_type, 100 * counts["call_rate"] / counts.total(), settings.call_rate, _missing_calls(study)),
        )
    # Most variants of a sequenced cohort are rare, so they are no sign of a fault, and would hide one.
    n_common = counts["kept"] + counts["constant"] + counts["hwe"]
    if counts["hwe"] > _LARGE_SHARE * n_common:
        logger.warning(
            "%s: %.0f%% of the common variants were not tested, because they fail the Hardy-Weinberg test. For inbred "
            "lines, haploid calls or a mix of populations, use --hwe 0. Otherwise the genotype calls are suspect.",
            *(cell_type, 100 * counts["hwe"] / n_common),
        )
    if settings.maf > 0 and counts["constant"] > _LARGE_SHARE * n_common:
        logger.warning(
            "%s: %.0f%% of the common variants were not tested, because all donors have the same genotype. "
            "Check the genotype calls, and whether the donors are distinct people.",
            *(cell_type, 100 * counts["constant"] / n_common),
        )


def _missing_calls(study: Study) -> str:
    """Say whether a few donors or all of them lack calls, and what to do about it."""
    share_missing = pd.Series(np.isnan(sampled_dosages(study)).mean(axis=0), study.donors)
    overall = f"About {share_missing.mean():.0%} of all calls are missing"
    worst = share_missing.index[share_missing > _MOSTLY_MISSING]
    if 0 < len(worst) < len(study.donors) / 2:
        return f"{overall}, and {len(worst)} donors ({examples(worst)}) lack most of theirs. Leave those donors out."
    return f"{overall}. Impute the genotypes, or lower --call-rate to test with the mean for a missing call."
