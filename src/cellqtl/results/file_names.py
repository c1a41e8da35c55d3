"""Names of files, from users' labels."""

import re


def plain_names(labels: list[str]) -> dict[str, str]:
    """Plain names, distinct even where the file system ignores case."""
    names: dict[str, str] = {}
    for label in labels:
        name = re.sub(r"[^A-Za-z0-9]+", "_", label).strip("_")[:80] or "cell_type"
        n_alike = sum(taken.lower().split("-")[0] == name.lower() for taken in names.values())
        names[label] = f"{name}-{n_alike + 1}" if n_alike else name
    return names
