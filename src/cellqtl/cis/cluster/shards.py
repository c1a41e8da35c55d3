"""Shards: processes that each map a share of a run's gene batches, into a folder that they have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, cast

from cellqtl.cis.cluster.prepared import PreparedStudy
from cellqtl.cis.mapping import files_read, map_batches, outputs_of, plan_checkpoints
from cellqtl.errors import InputError
from cellqtl.results.files import read_json, write_json
from cellqtl.results.folder import OutputFolder
from cellqtl.results.locks import TURN, in_turn
from cellqtl.running.digests import KnownDigests
from cellqtl.running.reuse import digest_of
from cellqtl.running.session import Launch, Session
from cellqtl.study.join import Inputs

_PLAN = "shards/plan.json"


@dataclass(frozen=True)
class Shard:
    """A finished shard. There is no result until `merge` has joined all of them."""

    folder: Path
    number: int
    """Counted from 1."""
    n_shards: int


class ShardPlan(TypedDict):
    """How the latest shard was started, so that `merge` needs no settings of its own."""

    command: str
    settings: dict[str, object]
    directory: str
    n_shards: int
    digests: KnownDigests


def read_plan(folder: OutputFolder) -> ShardPlan | None:
    return cast(ShardPlan | None, read_json(folder.unfinished / _PLAN))


def deal(costs: Sequence[Sequence[int]], n_shards: int) -> list[dict[int, list[int]]]:
    """For each shard, the numbers of its batches by the number of their cell type, given each batch's cost.

    The shards get about equal costs. Each gets consecutive batches, so that it builds few cell types' eigenbases.
    """
    shares: list[dict[int, list[int]]] = [{} for _ in range(n_shards)]
    total_cost, cost_before = sum(map(sum, costs)), 0
    for cell_type, of_batches in enumerate(costs):
        for batch, cost in enumerate(of_batches):
            # The shard in whose share of the total cost the middle of this batch lies.
            shard = (2 * cost_before + cost) * n_shards // (2 * total_cost)
            shares[shard].setdefault(cell_type, []).append(batch)
            cost_before += cost
    return shares


def receipt(folder: OutputFolder, number: int, n_shards: int) -> tuple[Path, dict[str, str]]:
    """The file that says that a shard is finished, and what it has to hold."""
    content = {"shard": f"{number}/{n_shards}", "run": digest_of(folder.begun())}
    return (folder.unfinished / _PLAN).with_name(f"{number}.json"), content


def map_shard(inputs: Inputs, launch: Launch, number: int, n_shards: int) -> Shard:
    """Map one shard's batches. The first shard to start also prepares the study, while the others wait."""
    study = inputs.study

    def work(session: Session) -> None:
        folder, prepared = session.folder, PreparedStudy(session.folder)
        with in_turn(folder.path / TURN):
            if (plan := read_plan(folder)) and plan["n_shards"] != n_shards:
                raise InputError(
                    f"Shard {number}/{n_shards} does not fit the run in {folder.path}, which has {plan['n_shards']} "
                    f"shards. Use that number, or remove {folder.unfinished} to start afresh."
                )
            call = {"command": launch.command, "settings": launch.recorded_settings, "directory": str(Path.cwd())}
            write_json(call | {"n_shards": n_shards, "digests": launch.digests}, folder.unfinished / _PLAN)
            costs = prepared.make(inputs, session)["costs"]
        receipt_file, content = receipt(folder, number, n_shards)
        # A scheduler may start a job again while its first try still runs.
        with in_turn(receipt_file.with_suffix(".lock")):
            for cell_type_number, batches in deal(costs, n_shards)[number - 1].items():
                cell_type = prepared.cell_type(cell_type_number)
                checkpoints = plan_checkpoints(cell_type, cell_type_number, study, folder)
                map_batches([checkpoints[batch] for batch in batches], cell_type, study, session.progress)
            write_json(content, receipt_file)

    if earlier := read_plan(OutputFolder(study.settings.out)):
        launch.digests |= earlier["digests"]
    launch.contribute(work, inputs=files_read(inputs), outputs=outputs_of(study.settings))
    return Shard(study.settings.out, number, n_shards)
