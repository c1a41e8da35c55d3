"""The settings that spread a run over machines."""

import re
from pathlib import Path

from cellqtl.errors import InputError
from cellqtl.settings.base import Group, option
from cellqtl.settings.mapping import MappingSettings


class SpreadSettings(MappingSettings):
    """How a run is spread over machines. That changes no result, so these settings are not recorded."""

    shard: str | None = option(
        Group.RUNNING, "map only the I-th of N shards; `cellqtl merge` joins them", None, metavar="I/N", exclude=True
    )
    scheduler: object = option(
        Group.RUNNING, "do the work on the workers of this Dask scheduler", None, metavar="ADDRESS", exclude=True
    )
    """An address, or a `distributed.Client`."""

    @property
    def shard_numbers(self) -> tuple[int, int]:
        """I and N of `--shard I/N`."""
        numbers = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", self.shard or "")
        if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
            raise InputError(f"--shard is {self.shard!r}; expected I/N with I from 1 to N, such as 1/20.")
        return int(numbers[1]), int(numbers[2])

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if self.shard is None and self.scheduler is None:
            return
        if self.shard is not None and self.scheduler is not None:
            raise InputError("--shard and --scheduler are two ways to spread a run. Choose one.")
        flag = "--scheduler" if self.shard is None else "--shard"
        if self.shard is not None:
            _ = self.shard_numbers  # raises unless it is I/N
        elif self.scheduler == "":
            raise InputError("--scheduler is empty. Give the scheduler's address, such as tls://node1:8786.")
        if not isinstance(getattr(self, "cells", getattr(self, "phenotypes", None)), list | Path):
            raise InputError(f"With {flag}, other processes read the inputs. Save the data in memory to a file.")
        if self.model_traits.response == "cell_counts":
            raise InputError(f"--model {self.model} keeps single cells' counts on one machine. Leave out {flag}.")
