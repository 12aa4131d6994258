"""Runs the same jobs in several processes, each launched its own way, taking turns.

The processes stay alive side by side and alternate run by run, so drift on the machine falls on
all of them alike. The jobs know nothing of streampool.
"""

import argparse
import ctypes
import hashlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

WARM_UP_RUNS = 3
ALLOCATIONS, SLABS_TAKEN = 8, 12  # positions in streampool_stats_t

_answers = sys.stdout

Job = Callable[[], Any]  # returns a NumPy array, with the device idle


@dataclass
class Run:
    """One run of one job, and the pool's statistics after it."""

    seconds: float
    digest: str
    stats: list[int]


def pool_stats() -> list[int]:
    """The start of this process's streampool_stats_t, or zeros if it is not preloaded."""
    stats = (ctypes.c_uint64 * (SLABS_TAKEN + 1))()
    if get_stats := getattr(ctypes.CDLL(None), "streampool_get_stats", None):
        get_stats(stats, ctypes.c_size_t(ctypes.sizeof(stats)))
    return list(stats)


def serve(jobs: Mapping[str, Job], afterwards: Callable[[], list[int]]) -> None:
    """Runs each job that is named on standard input, and answers with a line of JSON."""
    for line in sys.stdin:
        start = time.perf_counter()
        result = jobs[line.strip()]()
        seconds = time.perf_counter() - start
        run = Run(seconds, hashlib.sha256(result.tobytes()).hexdigest(), afterwards())
        print(json.dumps(asdict(run)), file=_answers, flush=True)


class Arm:
    """This script again, with --serve, behind a launcher and with some variables set."""

    def __init__(self, launcher: Sequence[str], variables: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(
            [*launcher, sys.executable, *sys.argv, "--serve"],
            env={**os.environ, "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "1", **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def start(self, job: str) -> None:
        print(job, file=self.process.stdin, flush=True)

    def finish(self, job: str) -> Run:
        assert self.process.stdout
        if answer := self.process.stdout.readline():
            return Run(**json.loads(answer))
        raise SystemExit(f"{job}: the process ended with status {self.process.wait()}")

    def run(self, job: str) -> Run:
        self.start(job)
        return self.finish(job)


def device_mib(arms: Sequence[Arm]) -> list[int]:
    """All the device memory that each process holds, its context included."""
    query = ["--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = subprocess.check_output(["nvidia-smi", *query], text=True).splitlines()
    used = dict(row.split(", ") for row in rows)
    return [int(used[str(arm.process.pid)]) for arm in arms]


def close_all(arms: Sequence[Arm]) -> None:
    for arm in arms:
        assert arm.process.stdin
        arm.process.stdin.close()
    for arm in arms:
        arm.process.wait()


def take_turns(arms: Sequence[Arm], job: str, runs: int, seconds: float = 0) -> list[list[Run]]:
    """Each arm's runs, the warm-up included. The first, which is slow, they all make at once.

    There are more than `runs` if the first arm needs them to fill `seconds`.
    """
    for arm in arms:
        arm.start(job)
    rounds = [[arm.finish(job) for arm in arms]]
    rounds += [[arm.run(job) for arm in arms] for _ in range(WARM_UP_RUNS - 1 + runs)]
    while sum(first.seconds for first, *_ in rounds[WARM_UP_RUNS:]) < seconds:
        rounds.append([arm.run(job) for arm in arms])
    return [list(column) for column in zip(*rounds, strict=True)]


def timed_ms(runs: Sequence[Run]) -> list[float]:
    return [1000 * run.seconds for run in runs[WARM_UP_RUNS:]]


def median_ms(runs: Sequence[Run]) -> float:
    return statistics.median(timed_ms(runs))


def timed_count(arms: Sequence[Sequence[Run]], position: int) -> int:
    """How much one of the statistics rose in these arms after their warm-up."""
    return sum(runs[-1].stats[position] - runs[WARM_UP_RUNS - 1].stats[position] for runs in arms)


def agree(arms: Sequence[Sequence[Run]]) -> bool:
    return len({run.digest for runs in arms for run in runs}) == 1


def verdict(same: bool) -> str:
    return "identical" if same else "DIFFERENT"


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--streampool", default="streampool", help="the command to launch with")
    parser.add_argument("--runs", type=int, default=15, help="timed runs of each job")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    return parser


def main(
    parser: argparse.ArgumentParser,
    serve_jobs: Callable[[], None],
    compare: Callable[[argparse.Namespace], bool],
) -> None:
    arguments = parser.parse_args()
    if arguments.serve:
        global _answers  # libraries print too, so their standard output goes to standard error
        _answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        serve_jobs()
    elif not compare(arguments):
        sys.exit(1)
