"""The exceptions that a user can act on, and the wording that their messages share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice


class InputError(ValueError):
    """An input or a setting is wrong. The message gives the fact, the values and the fix."""


class TooManyEffects(InputError):
    """More covariates or factors than the samples or genes can carry. In a run, only that cell type is lost."""


def examples(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, quoted, for a message."""
    first = [repr(str(name)) for name in islice(names, limit + 1)]
    if len(first) > limit:
        first[limit] = "..."
    return ", ".join(first) or "none"


def missing_name(name: str, noun: str, place: str, present: Iterable[object]) -> InputError:
    """The error for a column, layer or setting that is not there; it shows what is, and the nearest spelling."""
    names = [str(candidate) for candidate in present]
    by_lower_case = {candidate.lower(): candidate for candidate in names}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return InputError(f"There is no {noun} {name!r} in {place}, which has: {examples(names, 30)}.{hint}")


def require_shared(
    noun: str, left: object, ours: Collection[str], right: object, theirs: Collection[str], fix: str
) -> None:
    """Raise `nothing_shared` unless some name of `ours`, from the input `left`, is among `theirs`, from `right`."""
    if set(ours).isdisjoint(theirs):
        raise nothing_shared(noun, left, ours, right, theirs, fix)


def nothing_shared(
    noun: str, left: object, ours: Collection[str], right: object, theirs: Collection[str], fix: str
) -> InputError:
    """The error for two inputs without a name in common; it shows both sides."""
    return InputError(
        f"None of the {len(ours)} {noun} of {left} ({examples(ours)}) is among the {len(theirs)} of {right} "
        f"({examples(theirs)}). {fix}"
    )
