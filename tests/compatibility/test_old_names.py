"""Every option, flag, function and Python name of 0.1 is still there."""

import ast
import importlib
import os
import re
import subprocess

import pytest

from built import output

COMMANDS = ["run", "info", "bench", "bench peer", "replay", "report"]

# From the manual of 0.1: its table of sizes, and the values that it names for each option.
SIZES = {"4096": 4096, "1e9": 10**9, "12 B": 12, "2kB": 2000, "2MB": 2 * 10**6, "2GB": 2 * 10**9}
SIZES |= {"2 GiB": 2 << 30, "2Gi": 2 << 30, "1.5g": 3 << 29}
VALUES = {
    "initial_size": ["0", "1GiB", "10%"],
    "max_size": ["unlimited", "2TB", "50%", *SIZES],
    "slab_size": ["16MiB"],
    "arena_size": ["16MiB", "0"],
    "pinned_max_size": ["10%", "1g"],
    "free": ["sync", "deferred", "stream"],
    "deferred_size": ["352MiB"],
    "idle_time": ["3s", "500ms", "10s", "1min", "never"],
    "passthrough": ["off", "on"],
    "rndv_thresh": ["unset", "64K", "0", "inf", "auto"],
    "secret": ["a phrase"],
    "ucx_dir": ["auto"],
    "stats": ["off", "on"],
    "trace": ["off", "job-%p-%r-%%.csv"],
    "profile": ["off", "on"],
    "log": ["off", "warn", "info", "debug"],
    "driver": ["libcuda.so.1"],
}
SWITCHES = {"passthrough", "stats", "profile"}


def flags(help_text):
    """Each flag, with the choices of its value if it lists them."""
    found = re.findall(r"^  (--[\w-]+)(?: ([^\s(]+))?", help_text, re.M)
    return {(flag, word) for flag, value in found for word in ["", *re.findall("[a-z-]+", value)]}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_its_flags_and_their_choices(name, old, command):
    before = flags((old / "help" / name).read_text())
    assert ("--help", "") in before
    assert before - flags(output(command, *name.split(), "--help")) == set()


def test_the_table_of_values_has_every_option(old):
    text = (old / "help/info").read_text()
    names = {flag[2:].replace("-", "_") for flag, _ in flags(text)} - {"help", "sim"}
    assert names | {"secret"} == set(VALUES)


@pytest.mark.parametrize("option", VALUES)
def test_an_option_takes_its_values_as_a_variable_and_as_a_flag(option, command, tmp_path):
    """The command refuses a bad value, and warns of a variable that names no option."""
    variable, flag = f"STREAMPOOL_{option.upper()}", f"--{option.replace('_', '-')}"

    def reaches_the_program(*words, **variables):
        run = [command, "run", *words, "printenv", variable]
        done = subprocess.run(run, capture_output=True, env=os.environ | variables, cwd=tmp_path)
        return done.returncode == 0 and variable.encode() not in done.stderr

    for value in VALUES[option]:
        assert reaches_the_program(**{variable: value})
        if option != "secret":
            assert reaches_the_program(*([flag] if option in SWITCHES else [flag, value]))


@pytest.mark.parametrize("text", SIZES)
def test_a_size_means_the_same_bytes(text, command):
    """The benchmark prints the size of its blocks to the byte."""
    bench = [command, "bench", "--sim", "--json", "--threads=1", "--live=1", "--milliseconds=1"]
    printed = output(*bench, "--repeats=1", "--smallest", text, "--largest", text)
    assert f'"largest_bytes": {SIZES[text]},' in printed


def test_the_libraries_have_each_function_at_its_version(old, prefix):
    libraries = [prefix / "lib/libstreampool.so.0", prefix / "lib/libstreampool-peer.so.0"]
    now = output("nm", "--dynamic", "--defined-only", *libraries).split()
    before = set((old / "symbols").read_text().split())
    assert "streampool_malloc@@STREAMPOOL_0.1" in before
    assert before - set(now) == set()


@pytest.mark.parametrize("module", ["streampool", "streampool.dask"])
def test_a_python_module_has_its_names(module, old):
    source = (old / "python" / module.replace(".", "/") / "__init__.py").read_text()
    before = ast.literal_eval(re.search(r"__all__ = (\[.*?\])", source, re.S)[1])
    assert set(before) <= set(vars(importlib.import_module(module)))
