"""Which ops run on their context's stream. test_ordering_on_gpu.py shows that they are in order."""

import pytest
from support.helpers import DATA

import rune_py
from rune_py._codegen import shared_libraries
from rune_py._codegen.context_stream import users_of_context_stream

REACHING = ["by_buffer", "by_context", "by_allocation", "of_context"]


@pytest.fixture
def forked(monkeypatch):
    """The ops that each run of the compiler is told to put on the context's stream."""
    runs, wrapper_modules = [], shared_libraries.wrapper_modules

    def recording(bindings, choices, forked, **options):
        runs.append([binding.expression for binding in forked])
        return wrapper_modules(bindings, choices, forked, **options)

    monkeypatch.setattr(shared_libraries, "wrapper_modules", recording)
    return runs


def test_only_the_ops_that_reach_past_their_queue_are_forked(forked):
    others = ["by_queue", "fill_span", "fill_tensor[(None, None, strided),]"]
    rune_py.load(DATA / "ordering.mojo", arch="sm_80", bindings=others + REACHING)
    assert forked[-1] == REACHING


@pytest.mark.slow
@pytest.mark.parametrize(("op", "runs"), [("by_queue", [[]]), ("by_buffer", [[], ["by_buffer"]])])
def test_an_op_that_keeps_to_its_queue_is_built_once(forked, op, runs, monkeypatch):
    monkeypatch.setattr("rune_py.interop.build_history.History.used_before_an_edit", lambda _: ())
    rune_py.load(DATA / "ordering.mojo", arch="sm_80", bindings=[op])
    assert forked == runs


def test_a_call_is_followed_through_pointers_and_quoted_names():
    module = """
@table = internal constant [1 x ptr] [ptr @"helper[a=@b]"]
declare ptr @AsyncRT_DeviceContext_unheard_of(ptr)
define internal { ptr, i1 } @"helper[a=@b]"(ptr %0) {
  call ptr @AsyncRT_DeviceContext_unheard_of(ptr %0)
}
define void @indirect() {
  load ptr, ptr @table
}
define void @harmless() {
  call ptr @AsyncRT_DeviceContext_getAttribute(ptr %0)
  call void @harmless()
}
"""
    assert users_of_context_stream(module) & {"indirect", "harmless"} == {"indirect"}
