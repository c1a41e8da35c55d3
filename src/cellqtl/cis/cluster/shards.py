"""A share of a run's gene batches, mapped into a folder that all shards have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from cellqtl.cis.cluster.prepared import Prepared
from cellqtl.cis.mapping import OUTPUTS, files_read, map_jobs, plan_jobs
from cellqtl.errors import InputError
from cellqtl.results.folder import TURN, OutputFolder, in_turn, write_json
from cellqtl.results.record import read_json
from cellqtl.running.digests import remembering
from cellqtl.running.reuse import digest_of
from cellqtl.running.session import Launch, Session
from cellqtl.study.join import Inputs


@dataclass(frozen=True)
class Shard:
    """A finished shard. There is no result until `merge` has joined all of them."""

    folder: Path
    number: int
    n_shards: int


def deal(costs: Sequence[Sequence[int]], n_shards: int) -> list[dict[int, list[int]]]:
    """Each shard's batches, by cell type: consecutive ones of about equal cost, so that it builds few eigenbases."""
    batches = [(cell_type, batch, cost) for cell_type, own in enumerate(costs) for batch, cost in enumerate(own)]
    total = sum(map(sum, costs))
    shares: list[dict[int, list[int]]] = [{} for _ in range(n_shards)]
    for (cell_type, batch, cost), end in zip(batches, accumulate(batch[2] for batch in batches), strict=True):
        shares[(2 * end - cost) * n_shards // (2 * total)].setdefault(cell_type, []).append(batch)
    return shares


def plan_file(folder: OutputFolder) -> Path:
    """How the latest shard was started, and the digests of its inputs."""
    return folder.unfinished / "shards" / "plan.json"


def receipt(folder: OutputFolder, number: int, n_shards: int) -> tuple[Path, dict[str, Any]]:
    """The file that says that a shard is finished, and what it has to hold."""
    content = {"shard": f"{number}/{n_shards}", "run": digest_of(folder.begun())}
    return plan_file(folder).with_name(f"{number}.json"), content


def map_shard(inputs: Inputs, launch: Launch, number: int, n_shards: int) -> Shard:
    study = inputs.study
    digests = (read_json(plan_file(OutputFolder(study.settings.out))) or {}).get("digests", {})

    def work(session: Session) -> None:
        folder, prepared = session.folder, Prepared(session.folder)
        with in_turn(folder.path / TURN):
            if (plan := read_json(plan_file(folder))) and plan["n_shards"] != n_shards:
                raise InputError(
                    f"Shard {number}/{n_shards} does not fit the run in {folder.path}, which has {plan['n_shards']} "
                    f"shards. Use that number, or remove {folder.unfinished} to start afresh."
                )
            started = {"command": launch.command, "settings": launch.recorded, "directory": str(Path.cwd())}
            write_json(started | {"n_shards": n_shards, "digests": digests}, plan_file(folder))
            index = prepared.make(inputs, session)
        path, content = receipt(folder, number, n_shards)
        # A scheduler may start a job again while its first try still runs.
        with in_turn(path.with_suffix(".lock")):
            for place, batches in deal(index["costs"], n_shards)[number - 1].items():
                cell_type = prepared.cell_type(place)
                jobs = plan_jobs(cell_type, place, study, folder)
                map_jobs([jobs[batch] for batch in batches], cell_type, study, session.progress)
            write_json(content, path)

    with remembering(digests):
        launch.contribute(work, inputs=files_read(inputs), outputs=OUTPUTS)
    return Shard(study.settings.out, number, n_shards)
