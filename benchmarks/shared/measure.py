"""Time a command as a whole process on given cores. Linux only."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


@dataclass(frozen=True)
class Cost:
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int

    def followed_by(self, other: "Cost") -> "Cost":
        return Cost(
            self.wall_seconds + other.wall_seconds,
            self.cpu_seconds + other.cpu_seconds,
            max(self.peak_bytes, other.peak_bytes),
        )


class CommandFailedError(RuntimeError):
    """A timed command failed. The message has the end of its output."""


def measure(command: Sequence[object], *, cores: Sequence[int], log: Path) -> Cost:
    """Run the command with a thread for each core and no GPU; its output goes to `log`."""
    words = [str(word) for word in command]
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(len(cores))) | {"CUDA_VISIBLE_DEVICES": ""}
    # An installed program has its bytecode. Compiling all its libraries at each start would take seconds.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    # Linux counts a parent's memory in its child's peak, so a small launcher stands between this process and the tool.
    launcher = [sys.executable, __file__, json.dumps(list(cores)), *words]
    with log.open("w") as output:
        finished = subprocess.run(launcher, env=environment, stdout=subprocess.PIPE, stderr=output)
    if finished.returncode:
        raise CommandFailedError(f"{' '.join(words)} failed. The end of {log}:\n{log.read_text()[-2000:]}")
    return Cost(**json.loads(finished.stdout))


def _launch(cores: list[int], command: list[str]) -> int:
    os.sched_setaffinity(0, cores)
    start = time.perf_counter()
    child = os.posix_spawnp(command[0], command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
    _, status, usage = os.wait4(child, 0)
    cost = Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss)
    print(json.dumps(asdict(cost)))
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(_launch(json.loads(sys.argv[1]), sys.argv[2:]))
