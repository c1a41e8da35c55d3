"""The settings that spread a run over machines, and of the command that joins its shards."""

import re
from pathlib import Path
from typing import Any

from cellqtl.errors import InputError
from cellqtl.settings.base import Group, option
from cellqtl.settings.mapping import MappingSettings


class SpreadSettings(MappingSettings):
    """Where the work is done changes no result, so neither of these is recorded."""

    shard: str | None = option(
        Group.RUNNING, "map only the I-th of N shares, from 1, for `cellqtl merge`", None, metavar="I/N", exclude=True
    )
    scheduler: Any = option(
        Group.RUNNING, "do the work on the workers of this Dask scheduler", None, metavar="ADDRESS", exclude=True
    )

    @property
    def shard_numbers(self) -> tuple[int, int]:
        found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", self.shard or "")
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise InputError(f"--shard is {self.shard!r}; expected I/N with I from 1 to N, such as 1/20.")
        return int(found[1]), int(found[2])

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if self.shard is None and self.scheduler is None:
            return
        if self.shard is not None and self.scheduler is not None:
            raise InputError("--shard and --scheduler are two ways to spread a run. Choose one.")
        flag = "--scheduler" if self.shard is None else "--shard"
        if self.shard is not None:
            _ = self.shard_numbers
        elif self.scheduler == "":
            raise InputError("--scheduler is empty. Give the scheduler's address, such as tls://node1:8786.")
        if not isinstance(getattr(self, "cells", getattr(self, "phenotypes", None)), list | Path):
            raise InputError(f"With {flag}, other processes read the inputs. Save the data in memory to a file.")
        if self.model == "zinb":
            raise InputError(f"--model zinb keeps single cells' counts on one machine. Leave out {flag}.")
