"""Python's frames in a trace. gpu/test_leaks.py has the frameworks that need a GPU."""

import os
import pickle
import pickletools
import re
import shutil
import sys
from pathlib import Path

import pytest

import driver
import kits
import leaks
from driver import MIB, python, run

LEAKS = [sys.executable, leaks.__file__]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "job.csv"


def launcher(log, *flags):
    return "streampool", "run", "--stacks", "--trace", log, *flags, "--"


def report(log, *flags):
    return run("streampool", "report", log, *flags)


def assert_leak_is_first(log, mark):
    text = report(log)
    first = text.splitlines()[0]
    assert first.startswith(f"{leaks.place(mark)} in "), text
    assert first.endswith("was still growing."), text
    return text


@pytest.mark.parametrize(
    ("ending", "when"), [("global", "at the end"), ("local", "at the last allocation")]
)
def test_a_leak_is_first_though_python_frees_it(log, ending, when):
    run(*LEAKS, "buffers", ending, STREAMPOOL_STACKS="on", STREAMPOOL_TRACE=str(log))
    assert log.read_text().count(",allocate,") == log.read_text().count(",free,")
    assert f"holds 30 MiB in 30 blocks {when}," in assert_leak_is_first(log, "buffers")


def test_without_stacks_the_end_still_comes_before_the_interpreters(log):
    run(*LEAKS, "buffers", "global", STREAMPOOL_TRACE=str(log))
    text = report(log)
    assert re.search(r"Live at the end \(.*\): 190 MiB in 34 blocks", text), text
    assert re.search(r"\n +30 MiB +15.8% +30 .* yes  1 MiB\n", text), text


def test_a_job_that_dies_of_its_leak_names_it_in_the_exception_and_after(log):
    output = run(*launcher(log, "--max-size", "244M"), *LEAKS, "buffers", "global", status=1)
    weights, leak = (Path(leaks.place(mark)).name for mark in ("weights", "buffers"))
    assert f"The largest holders: 160 MiB from {weights} in " in output
    assert f" MiB from {leak} in buffers" in output
    assert f"\n{leaks.place('buffers')} in buffers holds " in output
    assert "at the last failed allocation" in assert_leak_is_first(log, "buffers")


@kits.needs("numba")
def test_numbas_frames_are_not_the_site(log):
    run(*launcher(log, "--allocators"), *LEAKS, "with_numba", "global")
    assert_leak_is_first(log, "with_numba")


@kits.needs("rmm")
def test_rmm_allocates_from_native_code(log):
    from test_rmm import PRELUDE

    code = "import leaks, streampool.rmm\nstreampool.rmm.install()\nleaks.with_rmm([])"
    python(PRELUDE + code, STREAMPOOL_STACKS="on", STREAMPOOL_TRACE=str(log))
    assert_leak_is_first(log, "with_rmm")


@kits.needs("distributed")
def test_a_dask_task_is_the_site(log):
    run(*LEAKS, "with_dask", "buffers", log)
    assert_leak_is_first(log, "task of buffers")


# ---- The interpreter's structures ----

# One thread keeps the GIL busy, and makes and drops code, while the others allocate without it.
TANGLE = """
import ctypes, sys, threading
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
def allocate(size):
    cuda.cuCtxSetCurrent(context)
    cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size))
    frame, frames = sys._getframe(1), []
    while frame:
        frames.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    expected[size] = frames
def generator(size):
    yield allocate(size)
def descend(depth, size):
    if depth:
        return list(map(descend, [depth - 1], [size])) if depth % 3 else descend(depth - 1, size)
    return next(generator(size))
def work(first):
    for size in range(first, first + 30):
        name = ("plain", "é", "日本", '"a,b" 😀')[size % 4] + str(size)
        exec(compile("\\n" * size + f"descend({size % 7}, {size})", name, "exec"))
def churn():
    while len(expected) < 90:
        exec("(lambda: [0] * 99)()")
expected = {}
sys.setswitchinterval(1e-4)
threads = [threading.Thread(target=work, args=[first]) for first in (1, 101, 201)]
for thread in threads:
    thread.start()
churn()
print(ascii(expected))
"""

OTHER_PYTHONS = os.environ.get("TEST_PYTHONS", "").split()


@pytest.mark.parametrize("interpreter", [sys.executable, *OTHER_PYTHONS])
def test_the_frames_are_those_that_python_itself_gives(log, tmp_path, interpreter):
    program = tmp_path / "tangle.py"
    program.write_text(TANGLE)
    expected = eval(run(*launcher(log), interpreter, program).splitlines()[0])
    report(log, "--snapshot", tmp_path / "s.pickle")
    (history,) = pickle.loads((tmp_path / "s.pickle").read_bytes())["device_traces"]
    files = {file for frames in expected.values() for file, _ in frames}
    found = {
        entry["size"]: [
            (frame["filename"], frame["line"])
            for frame in entry["frames"]
            if frame["filename"] in files
        ]
        for entry in history
        if entry["action"] == "alloc"
    }
    assert found == {size: [(str(program), 7), *frames] for size, frames in expected.items()}


@pytest.mark.parametrize("interpreter", [sys.executable, *OTHER_PYTHONS])
def test_a_function_from_a_pickle_gets_its_file_back(log, interpreter):
    code = (
        TANGLE.partition("def generator")[0]
        + """
expected = {}
scope = {"__name__": "__main__", "__file__": "/home/job.py", "allocate": allocate}
exec(compile("def task():\\n    allocate(1)\\ntask()", "<dynamic-code>", "exec"), scope)
"""
    )
    assert "\n    /home/job.py:2 in task\n" in run(*launcher(log), interpreter, "-c", code)


def test_native_frames_lie_between_pythons(log):
    code = """
import ctypes, driver, leaks
sort = ctypes.CDLL("libc.so.6").qsort
def compare(left, right):
    leaks.driver_calls([])
    return 0
sort(b"ab"[::-1], 2, 1, ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare))
"""
    python(code, *launcher(log))
    assert_leak_is_first(log, "driver_calls")
    report(log, "--snapshot", log.with_suffix(".pickle"))
    (history,) = pickle.loads(log.with_suffix(".pickle").read_bytes())["device_traces"]
    names = " ".join(frame["name"] for frame in history[-1]["frames"])
    assert re.search("ffi_call .*driver_calls compare .*qsort.* <module> ", names), names


def test_code_that_is_made_again_and_again_is_one_stack(log):
    code = "import streampool\nfor _ in range(2000): exec('streampool.DeviceBuffer(1)')"
    python(code, STREAMPOOL_STACKS="on", STREAMPOOL_TRACE=str(log))
    assert Path(f"{log}.events").read_text().count("\nstack,") < 40


def test_an_installed_program_is_the_site_and_its_framework_is_not(log, tmp_path):
    packages = tmp_path / "site-packages"
    for name, line in ("torch", "streampool.DeviceBuffer(9)"), ("app", "torch.make()"):
        (packages / name).mkdir(parents=True)
        (packages / name / "__init__.py").write_text(
            f"import streampool, torch\nmake = lambda: {line}"
        )
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/app").write_text("import app\nkept = app.make()")
    output = run(*launcher(log), sys.executable, tmp_path / "bin/app", PYTHONPATH=str(packages))
    assert output.split()[0] == f"{packages}/app/__init__.py:2"


def test_the_unwinder_stays_out_of_the_programs_scope(log):
    code = """
import ctypes, streampool
streampool.DeviceBuffer(1)
print("libunwind" in open("/proc/self/maps").read(), hasattr(ctypes.CDLL(None), "unw_backtrace"))
"""
    assert python(code) == "False False\n"
    assert python(code, *launcher(log)).startswith("True False\n")


# ---- PyTorch's format ----

VIEWERS_OPCODES = {
    *("PROTO", "STOP", "MARK", "EMPTY_LIST", "APPEND", "EMPTY_DICT", "SETITEMS", "TUPLE2"),
    *("BINUNICODE", "BININT1", "LONG1", "MEMOIZE", "BINGET", "LONG_BINGET"),
}


def undo(snapshot):
    """Plays the history backwards from the state, as the viewer does. Returns what is left."""
    live, memory = {}, set()

    def pages(start, size):
        return {start} if size < 2 * MIB or start % MIB else set(range(start, start + size, MIB))

    for segment in snapshot["segments"]:
        address = segment["address"]
        memory |= pages(address, segment["total_size"])
        for block in segment["blocks"]:
            assert block["address"] == address
            if block["state"] == "active_allocated":
                live[address] = block["size"]
            address += block["size"]
        assert address == segment["address"] + segment["total_size"]
    for entry in reversed(snapshot["device_traces"][0]):
        if entry["action"] == "alloc":
            assert live.pop(entry["addr"]) == entry["size"]
        elif entry["action"] == "free_completed":
            live[entry["addr"]] = entry["size"]
        elif entry["action"] in ("segment_alloc", "segment_map"):
            memory -= pages(entry["addr"], entry["size"])
        elif entry["action"] in ("segment_free", "segment_unmap"):
            memory |= pages(entry["addr"], entry["size"])
    return live, memory


@driver.needs_simulator
@pytest.mark.parametrize("kind", ["pages", "plain", "without events"])
def test_a_snapshots_history_leads_to_its_state(log, tmp_path, kind):
    backing = "pages" if kind == "pages" else "plain"
    run(*launcher(log, "--backing", backing), *LEAKS, "buffers", "global")
    if kind == "without events":
        log = shutil.copy(log, tmp_path / "alone.csv")
    report(log, "--snapshot", tmp_path / "s.pickle")
    data = (tmp_path / "s.pickle").read_bytes()
    assert {opcode.name for opcode, _, _ in pickletools.genops(data)} <= VIEWERS_OPCODES
    snapshot = pickle.loads(data)
    live = sum(segment["allocated_size"] for segment in snapshot["segments"])
    assert live == (0 if kind == "without events" else 190 * MIB)  # only events mark a teardown
    assert sum(entry["action"] == "alloc" for entry in snapshot["device_traces"][0]) == 64
    assert undo(snapshot) == ({}, set())
