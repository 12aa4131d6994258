"""Compares ways to launch a program over many processes, and says how sure the ratio is.

A process can stay a tenth faster than its twin for all its life, so more runs in one process cannot
settle a small difference.
"""

import argparse
import random
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from arms import Arm, Run, close_all, device_mib, median_ms, options, take_turns, timed_ms

PROCESSES = 3  # on each side in a sitting
LEAST_SECONDS = 1  # of timed runs in the first process, since short jobs are the noisiest

Launch = tuple[Sequence[str], Mapping[str, str]]  # the arguments of an Arm


@dataclass
class Side:
    """One job in all the processes that were launched the same way."""

    sittings: list[list[list[Run]]] = field(default_factory=list)  # the processes of each
    mib: list[int] = field(default_factory=list)  # of each process, after the job

    @property
    def processes(self) -> list[list[Run]]:
        return [runs for sitting in self.sittings for runs in sitting]

    def ms(self) -> float:
        """The mean of the processes' medians."""
        return statistics.mean(map(median_ms, self.processes))

    def resampled_ms(self) -> float:
        """As `ms`, after drawing both the processes and their runs anew.

        Each sitting keeps its share: drift between sittings falls on all sides, so it cancels.
        """
        drawn = (timed_ms(random.choice(sitting)) for sitting in self.sittings for _ in sitting)
        return statistics.mean(statistics.median(random.choices(t, k=len(t))) for t in drawn)


def show_progress(job: str, row: Sequence[Side]) -> None:
    """The medians of the latest processes, side by side."""
    sides = (" ".join(f"{median_ms(runs):.1f}" for runs in s.sittings[-1]) for s in row)
    print(f"{job}, ms: {' / '.join(sides)}", file=sys.stderr, flush=True)


def sit(
    launches: Sequence[Launch],
    jobs: Iterable[str],
    arguments: argparse.Namespace,
    weigh: bool = False,
    processes: int = PROCESSES,
) -> dict[str, list[Side]]:
    """For each job, a side for each launch. Weighing needs an nvidia-smi that sees our pids."""
    sides = {job: [Side() for _ in launches] for job in jobs}
    for _ in range(arguments.sittings):
        arms = [Arm(*launch) for _ in range(processes) for launch in launches]
        for job, row in sides.items():
            columns = take_turns(arms, job, arguments.runs, LEAST_SECONDS)
            weights = device_mib(arms) if weigh else []
            for index, side in enumerate(row):
                side.sittings.append(columns[index :: len(row)])
                side.mib += weights[index :: len(row)]
            show_progress(job, row)
        close_all(arms)
    return sides


def ratio(*pairs: tuple[Side, Side]) -> str:
    """The first side's time over the second's, with a 95% interval; of many, the geometric mean."""
    value = statistics.geometric_mean(top.ms() / bottom.ms() for top, bottom in pairs)
    draws = [
        statistics.geometric_mean(
            top.resampled_ms() / bottom.resampled_ms() for top, bottom in pairs
        )
        for _ in range(2000)
    ]
    low, high = statistics.quantiles(draws, n=40)[::38]
    return f"{value:.3f} ({low:.3f} to {high:.3f})"


def sitting_options(description: str | None, sittings: int) -> argparse.ArgumentParser:
    parser = options(description)
    parser.add_argument("--sittings", type=int, default=sittings, help="sets of new processes")
    parser.set_defaults(runs=7)
    return parser
