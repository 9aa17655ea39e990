"""`matmul`'s model as a C library, which needs no GPU. model.py gives the order of the numbers."""

from rune.gpu.kernels._matmul.model.cost import Costs
from rune.gpu.kernels._matmul.model.search import candidates, time_of
from rune.gpu.kernels._matmul.plan import GemmKernel, GemmPlan, Problem

comptime KERNELS = [GemmKernel.FMA, GemmKernel.MMA, GemmKernel.WGMMA]
comptime Case = Array[Int, 12]
comptime Plan = Array[Int, 9]


def _problem(it: Case) -> Problem:
    return Problem(
        it[2],
        it[3],
        it[4],
        it[5],
        element_bytes=it[6],
        result_bytes=max(it[6], 2),
        transpose_a=Bool(it[7]),
        transpose_b=Bool(it[8]),
        a_alignment=it[9],
        b_alignment=it[10],
        c_alignment=it[11],
        has_dense_vector=True,
        gated_results=0,
    )


@export("list_plans")
def list_plans(
    given: Pointer[Case, MutAnyOrigin],
    rows: Pointer[Plan, MutAnyOrigin],
    room: Int,
) abi("C") -> Int:
    """Writes the candidates that fit, and returns the number of all."""
    var plans = List[GemmPlan]()
    comptime for kernel in KERNELS:
        if given[][0] == kernel.number:
            plans = candidates[kernel](_problem(given[]), given[][1])
    for i, it in enumerate(plans[: min(room, len(plans))]):
        rows[unsafe_offset=i] = [
            it.config,
            it.tile_m,
            it.tile_n,
            it.cluster_m,
            it.cluster_n,
            it.unsplit_tiles,
            it.splits,
            Int(it.shares_sm),
            Int(it.is_swapped),
        ]
    return len(plans)


@export("predict")
def predict(
    cases: Pointer[Case, MutAnyOrigin],
    plans: Pointer[Plan, MutAnyOrigin],
    costs: Pointer[Costs, MutAnyOrigin],
    times: Pointer[Float32, MutAnyOrigin],
    count: Int,
) abi("C"):
    for i in range(count):
        ref it = cases[unsafe_offset=i]
        ref row = plans[unsafe_offset=i]
        var plan = GemmPlan(
            {it[0]}, row[1], row[2], config=row[0], splits=row[6]
        )
        plan.cluster_m, plan.cluster_n = row[3], row[4]
        plan.unsplit_tiles = row[5]
        plan.shares_sm, plan.is_swapped = Bool(row[7]), Bool(row[8])
        comptime for kernel in KERNELS:
            if plan.kernel == kernel:
                times[unsafe_offset=i] = time_of[kernel](
                    _problem(it), plan, costs[], it[1]
                )
