"""Matches the donors of several genotype files by name."""

import logging
from collections import Counter, defaultdict

import numpy as np

from cellqtl.errors import InputError, examples
from cellqtl.io.genotypes.source import Source

logger = logging.getLogger(__name__)


def donor_columns(source: Source, donors: list[str]) -> np.ndarray:
    """Each donor's column in the file, or -1 if the file lacks the donor."""
    path = source.files[-1]
    if not source.donors:
        raise InputError(f"{path} names no donors. Give a file with individual genotypes.")
    if repeated := [donor for donor, count in Counter(source.donors).items() if count > 1]:
        raise InputError(
            f"{path} names some donors more than once: {examples(repeated)}. "
            "Donors are matched by IID alone, so give each a unique one (plink2 --update-ids)."
        )
    columns = {donor: column for column, donor in enumerate(source.donors)}
    return np.array([columns.get(donor, -1) for donor in donors])


def check_absent_donors(sources: list[Source], donors: list[str]) -> None:
    """Warn of files that lack some donors, and stop at one that has no donor in common with the largest."""
    largest = max(sources, key=lambda source: len(source.donors))
    files_lacking: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for source in sources:
        present = set(source.donors)
        if present.isdisjoint(largest.donors):
            raise InputError(
                f"The genotype files share no donors. {largest.files[-1]}: {examples(largest.donors)}; "
                f"{source.files[-1]}: {examples(source.donors)}. Spell the IDs alike in every file or, "
                "if these are different people, merge the files first (bcftools merge)."
            )
        if absent := tuple(donor for donor in donors if donor not in present):
            files_lacking[absent].append(source.files[0].name)
    for absent, files in files_lacking.items():
        logger.warning(
            f"{len(absent)} of {len(donors)} genotyped donors ({examples(absent)}) are absent from {examples(files)}. "
            "Their calls there count as missing, which lowers those variants' call rates."
        )
