"""The arithmetic behind the benchmarks' tables, on processes with scripted times."""

from argparse import Namespace

import pytest

import sittings
from arms import WARM_UP_RUNS, Run, take_turns
from sittings import PROCESSES, Side, ratio, sit


class ScriptedArm:
    """Takes the seconds that its variables name, and far longer in the warm-up."""

    def __init__(self, launcher, variables):
        self.seconds = float(variables["SECONDS"])
        self.runs = 0

    def start(self, job):
        self.runs += 1

    def finish(self, job):
        return Run(100 if self.runs <= WARM_UP_RUNS else self.seconds, job, [])

    def run(self, job):
        self.start(job)
        return self.finish(job)


def side(*processes):
    warm_up = [100_000] * WARM_UP_RUNS
    return Side([[[Run(ms / 1000, "", []) for ms in warm_up + times] for times in processes]])


@pytest.mark.parametrize(("runs", "seconds", "timed"), [(3, 0, 3), (3, 2, 8), (10, 2, 10)])
def test_turns_fill_both_the_runs_and_the_time(runs, seconds, timed):
    arms = [ScriptedArm([], {"SECONDS": each}) for each in ("0.25", "0.5")]
    columns = take_turns(arms, "job", runs, seconds)
    assert [len(column) for column in columns] == [WARM_UP_RUNS + timed] * 2


def test_each_side_gets_the_processes_of_its_launch(monkeypatch):
    monkeypatch.setattr(sittings, "Arm", ScriptedArm)
    monkeypatch.setattr(sittings, "close_all", list)
    monkeypatch.setattr(sittings, "device_mib", lambda arms: [10 * arm.seconds for arm in arms])
    launches = [([], {"SECONDS": each}) for each in "123"]
    sides = sit(launches, ["job"], Namespace(sittings=2, runs=1), weigh=True)["job"]
    assert [each.ms() for each in sides] == [1000, 2000, 3000]
    assert [each.mib for each in sides] == [[mib] * 2 * PROCESSES for mib in (10, 20, 30)]


def test_a_time_is_the_mean_of_the_medians():
    assert side([1, 2, 90], [4, 4, 4]).ms() == pytest.approx(3)


def test_ratios_combine_in_the_geometric_mean():
    assert ratio((side([8]), side([1])), (side([2]), side([1]))) == "4.000 (4.000 to 4.000)"


def test_steady_processes_that_differ_widen_the_interval():
    assert ratio((side([10] * 50, [20] * 50), side([10] * 50))) == "1.500 (1.000 to 2.000)"


def test_drift_between_sittings_does_not_widen_the_interval():
    def drifting(ms):
        return Side(side([ms], [ms]).sittings + side([3 * ms], [3 * ms]).sittings)

    assert ratio((drifting(11), drifting(10))) == "1.100 (1.100 to 1.100)"
