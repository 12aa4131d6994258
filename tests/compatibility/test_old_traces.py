"""The traces that 0.1 wrote still open, and what reads its JSON can read this release's."""

import json

import pytest

from built import output

TRACES = ["linked", "unmodified", "peers", "second_peer", "threads"]

# What a replay finds in a log, as against what the pool makes of it.
FACTS = ["file", "allocations", "frees", "threads", "peak_live_bytes"]


@pytest.mark.parametrize("name", TRACES)
def test_a_report_says_all_that_it_did(name, old, command, tmp_path):
    folder, page = old / "traces", tmp_path / "page.html"
    assert (folder / f"{name}.csv.events").read_text().startswith("streampool events,1\n")
    report = output(command, "report", f"{name}.csv", "--html", page, cwd=folder)
    lines = [line.split() for line in report.splitlines()]
    before = [line.split() for line in (folder / f"{name}.csv.report").read_text().splitlines()]
    assert [line for line in before if line not in lines] == []
    assert "<svg" in page.read_text()


def both_results(name, old, command):
    """What 0.1 printed, and what this release prints for the same arguments."""
    arguments = (old / f"json/{name}.command").read_text().split()
    now = output(command, *arguments, cwd=old)
    return json.loads((old / f"json/{name}.json").read_text()), json.loads(now)


def fields(value, path=""):
    """The path and the kind of each value. A number may be null where there is no answer."""
    if isinstance(value, dict):
        return {field for key in value for field in fields(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {field for each in value for field in fields(each, f"{path}[]")}
    return {(path, type(value) if isinstance(value, str | bool) else float)}


def assert_same_format(before, now):
    assert now["format_version"] == before["format_version"]
    assert fields(before) - fields(now) == set()


@pytest.mark.parametrize("name", ["bench", "peer"])
def test_a_benchmark_keeps_the_fields_of_its_json(name, old, command):
    assert_same_format(*both_results(name, old, command))


def test_each_log_replays_as_it_did(old, command):
    before, now = both_results("replay", old, command)
    assert_same_format(before, now)
    assert len(now["traces"]) == len(TRACES) + 6
    for was, is_now in zip(before["traces"], now["traces"], strict=True):
        assert [is_now[fact] for fact in FACTS] == [was[fact] for fact in FACTS]
