"""A large study's kinship as small families and a few axes of ancestry, as in fastGWA (Jiang et al. 2019).

No donors x donors matrix is ever whole in memory.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from cellqtl.association.blocks import families_by_size
from cellqtl.association.structure import axes_of_ancestry, in_small_blocks

_MOST_AXES = 10
"""Of each kind, strong and weak."""
_STRONG_AXIS, _WEAK_AXIS = 3.0, 1.15
"""An axis has this many times an average direction's variance, in variants that it was not fitted to."""
_LEAST_RELATIONSHIP = 0.05
_DONORS_AT_A_TIME = 512
_MOST_RELATIVES = 20
"""The largest size of a typical donor's family for which the families are quicker than a full matrix."""
_MOST_INFLATION = 0.05
"""The kinship that is left out may raise the mean chi-square of a wholly heritable trait by this much."""


@dataclass(frozen=True)
class SparseKinship:
    """K = families + axes diag(along_axes) axes'."""

    families: sparse.csr_array
    """Donors x donors, with a diagonal of 1 and zeros between families."""
    axes: np.ndarray
    """Donors x axes of ancestry, orthonormal and centred."""
    along_axes: np.ndarray


def sparse_kinship(markers: np.ndarray) -> SparseKinship | None:
    """Find the strong axes of ancestry, then the relatives, and then the weak axes.

    Strong ancestry would pass for kinship, and a few siblings for weak ancestry. Hence the order.

    Parameters
    ----------
    markers : float32 (variants, donors)
        From `standardised`, in the genome's order and with little LD. The array is overwritten.

    Returns
    -------
    None if small families cannot describe the donors, as in a large pedigree or an isolated population.
    """
    markers *= np.float32(np.sqrt(markers.shape[1] / _squares(markers).sum()))
    axes, variances = axes_of_ancestry(markers, least_variance=_STRONG_AXIS, most=_MOST_AXES)
    for block in in_small_blocks(markers) if axes.size else ():
        block -= (block @ axes) @ axes.T
    markers /= np.sqrt(_squares(markers)).clip(1e-9).astype(np.float32)

    if (links := _close_pairs(markers, n_axes=len(variances))) is None:
        return None
    groups = list(families_by_size(links))
    if sum(members.size * members.shape[1] ** 2 for members in groups) > _MOST_RELATIVES**2 * markers.shape[1]:
        return None
    families = _within_families(markers, groups)
    weak_axes, weak_variances = _axes_among_families(markers, groups)
    all_axes = np.column_stack([np.ones(len(axes)), axes[:, ::-1], weak_axes[:, ::-1]])
    return SparseKinship(
        families, np.linalg.qr(all_axes)[0][:, 1:], np.append(variances[::-1], weak_variances[::-1]) - 1
    )


def _axes_among_families(markers: np.ndarray, groups: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """`axes_of_ancestry` with each family as one donor, whose place all its members get. `markers` is overwritten."""
    first_member, share = np.arange(markers.shape[1]), np.ones(markers.shape[1])
    for members in (of_size for of_size in groups if of_size.shape[1] > 1):
        sums = markers[:, members].sum(axis=2)
        norms = np.sqrt(_squares(sums)).clip(1e-9)
        markers[:, members] = 0
        markers[:, members[:, 0]] = sums / norms
        first_member[members], share[members] = members[:, :1], norms[:, None] / members.shape[1]
    axes, variances = axes_of_ancestry(markers, least_variance=_WEAK_AXIS, most=_MOST_AXES)
    return share[:, None] * axes[first_member], variances


def _squares(markers: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", markers, markers, dtype=np.float64)


def _close_pairs(markers: np.ndarray, *, n_axes: int) -> sparse.csr_array | None:
    """The pairs of donors whose relationship is more than noise. None if the other pairs still matter.

    The genome's two halves have independent noise, so their product measures the squared kinship of the other pairs.
    """
    n_donors, halves = markers.shape[1], np.array_split(markers, 2)
    pairs, other_squares, threshold = [], 0.0, 0.0
    for start in range(0, n_donors, _DONORS_AT_A_TIME):
        first, second = (half[:, start : start + _DONORS_AT_A_TIME].T @ half[:, start:] for half in halves)
        relationships = np.abs(first + second)
        threshold = threshold or _link_threshold(relationships)
        first[np.tril_indices(len(first))] = relationships[np.tril_indices(len(first))] = 0  # each pair counts once
        close = np.nonzero(relationships > threshold)
        pairs.append(start + np.stack(close))
        if len(close[0]) > 10 * _MOST_RELATIVES * _DONORS_AT_A_TIME:
            return None
        first[close] = 0
        other_squares += 8 * float(np.vdot(first, second))
    # Removing the mean and each axis gives all pairs a relationship of about 1 / donors.
    if (other_squares - 1 - n_axes) / n_donors > _MOST_INFLATION:
        return None
    rows, columns = np.hstack(pairs)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(n_donors, n_donors))


def _link_threshold(relationships: np.ndarray) -> float:
    """A relationship that noise gives in about one study of fifty, from the absolute ones of some donors with all."""
    noise = 1.483 * float(np.median(relationships[:32]))
    return max(_LEAST_RELATIONSHIP, -noise * float(special.ndtri(0.02 / relationships.shape[1] ** 2)))


def _within_families(markers: np.ndarray, groups: list[np.ndarray]) -> sparse.csr_array:
    """The relationships of all pairs within each family, close or not, so that no eigenvalue is negative."""
    families = sparse.lil_array(sparse.eye_array(markers.shape[1]))
    for members in (family for of_size in groups if of_size.shape[1] > 1 for family in of_size):
        of_members = markers[:, members].astype(np.float64)
        of_members /= np.linalg.norm(of_members, axis=0)
        families[members[:, None], members] = of_members.T @ of_members
    return families.tocsr()
