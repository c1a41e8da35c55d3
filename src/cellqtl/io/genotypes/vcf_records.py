"""Dosages from one VCF record."""

from functools import cache
from typing import Any

import numpy as np

from cellqtl.io.genotypes.ploidy import ABSENT, ROUNDING, DosageScale

_N_FIXED_COLUMNS = 9


class RecordError(ValueError):
    """Something is wrong with a record; the caller knows which, and in what file."""


def record_dosages(
    record: Any, n_alts: int, fields: list[str], scale: DosageScale
) -> tuple[np.ndarray | None, list[str]]:
    """Copies of each ALT allele (donors x alleles, NaN if missing), and the fields that gave any.

    Each call comes from the first of `fields` that has it. The dosages are None if the record has none of them.
    """
    present = record.FORMAT
    if not present and str(record).count("\t") < _N_FIXED_COLUMNS:  # a FORMAT of "." is a record without calls
        raise RecordError("it has no genotype columns, so the file may be cut short")
    fields = [field for field in fields if field in present]
    if n_alts > 1 and len(fields) > 1 and fields[0] == "DS" and _numbers(record, "DS").shape[1] == 1:
        del fields[0]  # Older imputation tools give one dosage for all ALT alleles together.

    def read(field: str) -> np.ndarray:
        if field == "DS":
            return _from_dosages(record, n_alts, scale)
        return _from_calls(record, n_alts) if field == "GT" else _from_probabilities(record, n_alts)

    if len(fields) < 2:
        return read(fields[0]) if fields else None, fields

    dosages = read(fields[0])
    missing = np.isnan(dosages)
    used = [] if missing.all() else fields[:1]
    for field in fields[1:]:
        if not missing.any():
            break
        values = read(field)
        fills = missing & ~np.isnan(values)
        if fills.any():
            dosages[fills] = values[fills]
            missing &= ~fills
            used.append(field)
    return dosages, used


def _alleles(record: Any) -> np.ndarray:
    """Donors x ploidy."""
    alleles = record.genotype.array()[:, :-1]
    if alleles.shape[1] > 2:
        raise RecordError("a call has more than two alleles, and only haploid and diploid calls can be used")
    return alleles


@cache
def _copies_by_call(n_alts: int) -> np.ndarray:
    """Copies of each ALT, indexed by a call's two alleles; the last two indices stand for absent and missing."""
    single = np.vstack([np.eye(n_alts + 1)[:, 1:], np.full((2, n_alts), np.nan)]).astype(np.float32)
    table = single[:, None] + single[None, :]
    table[:, ABSENT] = 2 * single
    return table


def _from_calls(record: Any, n_alts: int) -> np.ndarray:
    alleles = _alleles(record)
    first, last = alleles[:, 0], alleles[:, -1]
    if max(first.max(), last.max()) > n_alts:
        raise RecordError(f"a call names allele {alleles.max()}, but ALT lists {n_alts}")
    return _copies_by_call(n_alts)[first, last]


def _numbers(record: Any, field: str) -> np.ndarray:
    values = record.format(field)
    if values is None or values.dtype.kind not in "fi":
        raise RecordError(f"its {field} is not numeric: declare it as Type=Float in the header, or read the field GT")
    if values.dtype.kind == "i":  # htslib marks missing integers by the lowest few values.
        return np.where(values < np.iinfo(np.int32).min + 8, np.nan, values).astype(np.float32)
    return values


def _from_dosages(record: Any, n_alts: int, scale: DosageScale) -> np.ndarray:
    dosages = _numbers(record, "DS")
    if dosages.shape[1] != n_alts:
        if np.isnan(dosages).all():
            return np.full((len(dosages), n_alts), np.nan, dtype=np.float32)
        raise RecordError(f"DS needs one value for each of its {n_alts} ALT alleles, but has {dosages.shape[1]}")
    if "GT" in record.FORMAT:
        alleles = _alleles(record)
        dosages[scale.is_haploid(record.CHROM, alleles)] *= 2
        scale.watch(record.CHROM, record.POS, alleles, dosages)
    if not (dosages.min() >= 0 and dosages.max() <= 2):
        if (np.abs(dosages - 1) > 1 + ROUNDING).any():
            raise RecordError("a DS lies outside 0 to 2 (0 to 1 for a haploid call); correct it, or read the field GT")
        dosages = dosages.clip(0, 2)
    return dosages


def _from_probabilities(record: Any, n_alts: int) -> np.ndarray:
    probabilities = _numbers(record, "GP")
    if (probabilities < 0).any() or (np.nansum(probabilities, axis=1) > 1 + ROUNDING).any():
        raise RecordError("GP does not hold probabilities (it may be phred-scaled); read the field GT")
    if probabilities.shape[1] not in (1, n_alts + 1, (n_alts + 1) * (n_alts + 2) // 2):
        raise RecordError(f"GP has {probabilities.shape[1]} values a donor for {n_alts} ALT alleles; read the field GT")
    return expected_copies(probabilities, n_alts)


def expected_copies(probabilities: np.ndarray, n_alts: int) -> np.ndarray:
    """From donors x genotypes, in the order of VCF and BGEN. A haploid donor's row is shorter, and padded with NaN."""
    n_values = np.count_nonzero(~np.isnan(probabilities), axis=1)
    second, first = _diploid_calls(n_alts)
    table = _copies_by_call(n_alts)
    dosages = np.full((len(probabilities), n_alts), np.nan, dtype=np.float32)
    for copies in (table[first, second], table[: n_alts + 1, ABSENT]):
        chosen = n_values == len(copies)
        if chosen.any():
            weights = probabilities[chosen, : len(copies)]
            dosages[chosen] = weights @ copies / weights.sum(axis=1, keepdims=True)  # All zeros give NaN: missing.
    return dosages


@cache
def _diploid_calls(n_alts: int) -> tuple[np.ndarray, np.ndarray]:
    """0/0, 0/1, 1/1, 0/2, ..."""
    return np.tril_indices(n_alts + 1)
