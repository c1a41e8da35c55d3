"""Dosages from one VCF record."""

import cyvcf2
import numpy as np

from cellqtl.io.genotypes.ploidy import ROUNDING, DosageScale, copies_by_call, expected_copies

_N_FIXED_COLUMNS = 9
LOWEST_INTEGER = np.iinfo(np.int32).min + 8
"""htslib keeps the integers below this one as codes, for missing values among others."""


class RecordError(ValueError):
    """A record cannot be used. The message gives the reason, and the caller adds the position and the file."""


def record_dosages(
    record: cyvcf2.Variant, n_alts: int, fields: list[str], scale: DosageScale
) -> tuple[np.ndarray | None, list[str]]:
    """Read a record's dosages, taking each donor's from the first of `fields` that has a value.

    Returns
    -------
    dosages : (donors, ALT alleles) float32
        Copies of each allele, with NaN for missing. None if the record has none of the fields.
    fields
        The fields that were used.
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
        is_filled = missing & ~np.isnan(values)
        if is_filled.any():
            dosages[is_filled] = values[is_filled]
            missing &= ~is_filled
            used.append(field)
    return dosages, used


def _alleles(record: cyvcf2.Variant) -> np.ndarray:
    """The allele numbers in GT, donors x ploidy."""
    alleles = record.genotype.array()[:, :-1]
    if alleles.shape[1] > 2:
        raise RecordError("a call has more than two alleles, and only haploid and diploid calls can be used")
    return alleles


def _from_calls(record: cyvcf2.Variant, n_alts: int) -> np.ndarray:
    alleles = _alleles(record)
    first, last = alleles[:, 0], alleles[:, -1]
    if max(first.max(), last.max()) > n_alts:
        raise RecordError(f"a call names allele {alleles.max()}, but ALT lists {n_alts}")
    return copies_by_call(n_alts)[first, last]


def _numbers(record: cyvcf2.Variant, field: str) -> np.ndarray:
    """A numeric FORMAT field, donors x values, with NaN for missing."""
    values = record.format(field)
    if values is None or values.dtype.kind not in "fi":
        raise RecordError(f"its {field} is not numeric: declare it as Type=Float in the header, or read the field GT")
    if values.dtype.kind == "i":
        return np.where(values < LOWEST_INTEGER, np.nan, values).astype(np.float32)
    return values


def _from_dosages(record: cyvcf2.Variant, n_alts: int, scale: DosageScale) -> np.ndarray:
    dosages = _numbers(record, "DS")
    if dosages.shape[1] != n_alts:
        if np.isnan(dosages).all():
            return np.full((len(dosages), n_alts), np.nan, dtype=np.float32)
        raise RecordError(f"DS needs one value for each of its {n_alts} ALT alleles, but has {dosages.shape[1]}")
    if "GT" in record.FORMAT:
        alleles = _alleles(record)
        dosages[scale.is_haploid(record.CHROM, alleles)] *= 2
        scale.note_halved_calls(record.CHROM, record.POS, alleles, dosages)
    if not (dosages.min() >= 0 and dosages.max() <= 2):
        if (np.abs(dosages - 1) > 1 + ROUNDING).any():
            raise RecordError("a DS lies outside 0 to 2 (0 to 1 for a haploid call); correct it, or read the field GT")
        dosages = dosages.clip(0, 2)
    return dosages


def _from_probabilities(record: cyvcf2.Variant, n_alts: int) -> np.ndarray:
    probabilities = _numbers(record, "GP")
    if (probabilities < 0).any() or (np.nansum(probabilities, axis=1) > 1 + ROUNDING).any():
        raise RecordError("GP does not hold probabilities (it may be phred-scaled); read the field GT")
    if probabilities.shape[1] not in (1, n_alts + 1, (n_alts + 1) * (n_alts + 2) // 2):
        raise RecordError(f"GP has {probabilities.shape[1]} values a donor for {n_alts} ALT alleles; read the field GT")
    return expected_copies(probabilities, n_alts)
