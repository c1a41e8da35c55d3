"""The sizes that cellqtl takes, and the cores that it may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cellqtl.errors import InputError

LARGEST_WINDOW = 10_000_000
MOST_DONORS = 20_000
MOST_DONORS_IN_FULL_MATRIX = 16_000
MOST_SAMPLES = 30_000  # of one cell type
MOST_COVARIATES = 500  # with categories encoded, and with factors and genotype PCs
MOST_LEVELS = 30  # of a condition
MOST_AXES = 30  # of a cell state
LEAST_DONORS = 5  # an output never summarises a smaller group of donors beside their genotype

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_VERSION_1_FILES = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
_QUOTA_FILES = {"": ["cpu.max"], "cpu": _VERSION_1_FILES, "cpu,cpuacct": _VERSION_1_FILES}


def require_at_most(limit: int, count: int, things: str, fix: str) -> None:
    if count > limit:
        raise InputError(f"The study has {count:,} {things}, and cellqtl takes at most {limit:,}. {fix}")


def available_cores() -> int:
    """The number of cores to use: the fewest that the process's affinity, a container's quota and Slurm allow."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    return max(min([*limits, *_cpu_quotas()]), 1)


def _cpu_quotas() -> Iterator[int]:
    """The CPU quotas, in cores, of this process's control group and those above it, in cgroups version 1 or 2."""
    groups = {Path("/")}  # a container often sees its own group as the root
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            controllers, _, path = line.partition(":")[2].partition(":")
            if not controllers or "cpu" in controllers.split(","):
                groups |= {Path(path), *Path(path).parents}
    for group in groups:
        for hierarchy, names in _QUOTA_FILES.items():
            folder = _CGROUPS / hierarchy / str(group).lstrip("/")
            with suppress(OSError, ValueError):  # no such group, or the quota "max"
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)
