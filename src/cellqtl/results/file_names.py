"""Names of files, from users' labels."""

import re


def plain_names(labels: list[str]) -> dict[str, str]:
    """A file name of letters, digits and underscores for each label, distinct even where case is ignored."""
    names: dict[str, str] = {}
    for label in labels:
        name = re.sub(r"[^A-Za-z0-9]+", "_", label).strip("_")[:80] or "cell_type"
        n_alike = sum(taken.lower().split("-")[0] == name.lower() for taken in names.values())
        names[label] = f"{name}-{n_alike + 1}" if n_alike else name
    return names
