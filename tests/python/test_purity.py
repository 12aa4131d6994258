"""Which Dask tasks may run again, and on a stream of their own."""

import dataclasses
import functools
import types

import dask
import dask.array as da
import numpy
import pytest
from dask._task_spec import Task, TaskRef
from distributed.worker_state_machine import TaskState

from streampool.dask import purity
from streampool.dask.spilled import Spilled


def test_only_the_collections_own_functions_count_as_pure():
    def are_pure(collection):
        (optimised,) = dask.optimize(collection)
        return all(map(purity.has_only_trusted_functions, dict(optimised.dask).values()))

    x = da.random.default_rng(1).random((8, 8), chunks=4)
    assert all(map(are_pure, [x.sum(), (x + x.T).std(axis=0), x @ x, x.rechunk((8, 2))[::2]]))
    assert not are_pure((x + 1).map_blocks(lambda block: block).sum())
    assert not are_pure(da.reduction(x, numpy.sum, lambda part, **_: part.sum(), dtype=float))
    assert not are_pure(dask.delayed([]).append(1))
    assert not are_pure(x.map_blocks(functools.wraps(numpy.abs)(lambda block: block)))


class Model:
    def __call__(self):
        pass


def in_no_module(method):
    names = {}
    exec(f"class Made:\n def {method}(self, array): array += 1", names)
    return names["Made"]


@pytest.mark.parametrize("arrived_on_host", [False, True])
@pytest.mark.parametrize(
    ("value", "is_pure"),
    [
        (numpy.ones(3), True),
        ({"n": numpy.ones(3), "total": [(1, 2.0), "text", None]}, True),
        ([numpy.float32(1), numpy.zeros(2, "i4,f8"), numpy.ma.ones(2), b"", slice(2), ...], True),
        (Model(), False),
        ([1, {"best": (Model(),)}], False),
        ({Model(): 1}, False),
        ([len], False),
        (numpy.array([Model()]), False),
        ({"models": numpy.ma.array([Model()])}, False),
        (numpy.array([(1, Model())], "i4,O")[0], False),
        (map(Model(), []), False),
        ({1: Model()}.values(), False),
        (in_no_module("__mul__")(), False),
        ([0] * 2000, False),
    ],
)
def test_an_input_that_may_bring_code_makes_a_task_impure(value, is_pure, arrived_on_host):
    given = TaskState("given", type=Spilled if arrived_on_host else type(value))
    task = TaskState("task", run_spec=Task("task", str, TaskRef("given")), dependencies={given})
    verdict = purity.Purity(task, {"given": value})
    assert (verdict.can_run_again(), verdict.can_run_apart()) == (is_pure, is_pure)


def add_one(_, array):
    array += 1


@pytest.mark.parametrize(
    "kind",
    [
        dataclasses.make_dataclass("Made", [], namespace={"__call__": add_one}),
        types.new_class("Made", exec_body=lambda names: names.update(__call__=add_one)),
        in_no_module("__call__"),
    ],
    ids=["make_dataclass", "new_class", "exec"],
)
def test_a_class_made_at_run_time_is_not_trusted_for_the_module_that_it_names(kind):
    assert not purity.has_only_trusted_functions(Task("task", kind(), TaskRef("given")))


@pytest.mark.parametrize("run", [eval, exec])
def test_code_in_a_string_is_not_trusted(run):
    assert not purity.has_only_trusted_functions(Task("task", run, "model.step()"))


def test_a_closure_is_not_trusted_for_the_function_that_it_wraps():
    step = 1

    @functools.wraps(numpy.abs)
    def add(array):
        array += step

    assert not purity.has_only_trusted_functions(Task("task", add, TaskRef("given")))
