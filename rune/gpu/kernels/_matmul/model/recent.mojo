"""The plans that were chosen last. A search can take the host longer than the product takes the GPU."""

from std.ffi import _Global

from rune.gpu import Atomic, bitcast

from ..plan import GemmKernel, GemmPlan, Problem
from .search import choose_plan

comptime _SETS = 256
comptime _WAYS = 4
comptime _Key = SIMD[.int64, 8]


struct _Table(Movable):
    """A key's hash names a set, and a new plan replaces the set's ways in turn.
    """

    var users: Int64
    var turn: Int
    var keys: Array[_Key, _SETS * _WAYS]
    var plans: Array[GemmPlan, _SETS * _WAYS]

    def __init__(out self):
        self.users, self.turn = 0, 0
        self.keys = {fill = 0}
        self.plans = {uninitialized = True}


def _new_table() -> _Table:
    return _Table()


# Every library in a process shares it, so a change to `_Table` or `GemmPlan` needs a new name.
comptime _NAME: StaticString = "rune.gpu.matmul.plans.2"
comptime _TABLE = _Global[_NAME, _new_table]


@no_inline
def recall_or_choose[
    tiled: GemmKernel
](problem: Problem, multiprocessors: Int) raises -> GemmPlan:
    """Returns what `choose_plan` does. A thread that finds the table in use does without it.
    """
    var key = _key(problem, tiled, multiprocessors)
    var table = _TABLE.get_or_create_ptr()
    var users = Pointer(to=table[].users)
    var has_table = Atomic.fetch_add(users, 1) == 0
    var keys, plans = table[].keys.unsafe_ptr(), table[].plans.unsafe_ptr()
    var first = _WAYS * _set_of(key)
    var place = first
    while (
        has_table and place < first + _WAYS and keys[unsafe_offset=place] != key
    ):
        place += 1
    var plan: GemmPlan
    if has_table and place < first + _WAYS:
        plan = plans[unsafe_offset=place]
    else:
        plan = choose_plan[tiled](problem, multiprocessors)
        if has_table:
            table[].turn += 1
            place = first + table[].turn % _WAYS
            keys[unsafe_offset=place], plans[unsafe_offset=place] = key, plan
    _ = Atomic.fetch_add(users, -1)
    return plan


@always_inline
def _key(problem: Problem, tiled: GemmKernel, multiprocessors: Int) -> _Key:
    """The name's address tells apart libraries, whose kernels may be of different releases.
    """
    var sizes = SIMD[.uint8, 8](
        UInt8(problem.element_bytes),
        UInt8(problem.result_bytes),
        UInt8(problem.a_alignment),
        UInt8(problem.b_alignment),
        UInt8(problem.c_alignment),
        UInt8(problem.transpose_a) + 2 * UInt8(problem.transpose_b),
        UInt8(problem.has_dense_vector),
        UInt8(problem.gated_results),
    )
    return {
        Int64(problem.batch),
        Int64(problem.m),
        Int64(problem.n),
        Int64(problem.k),
        bitcast[.int64, 1](sizes),
        Int64(tiled.number),
        Int64(multiprocessors),
        Int64(Int(_NAME.unsafe_ptr())),
    }


@always_inline
def _set_of(key: _Key) -> Int:
    var mixed = UInt64(0)
    comptime for i in range(_Key.length):
        mixed = (mixed ^ UInt64(key[i])) * 0x9E3779B97F4A7C15
        mixed ^= mixed >> 32
    return Int(mixed % _SETS)
