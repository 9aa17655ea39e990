"""Poisson's equation on a cube, by conjugate gradients in Float64.

Each dot product is fused into the pass that makes its vector, and stays on the GPU. A graph replays
ten iterations at a time, so the host waits only to test for convergence.
"""

from std.testing import assert_almost_equal

from rune.gpu import DeviceContext, Graph, In, Out, Queue, RandomKey, Tensor
from rune.gpu import device_to_host, open_gpu
from rune.gpu.kernels import Coordinates, Indices, transform, transform_reduce

comptime Field = Out[.float64]
comptime ITERATIONS_PER_GRAPH = 10


def _plus(a: Float64, b: Float64) -> Float64:
    return a + b


def _ratio(a: In[.float64], b: In[.float64]) -> Float64:
    """An exact solution makes both zero."""
    return a[0] / b[0] if b[0] else 0


def _laplacian(queue: Queue, q: Field, p_dot_q: Field, p: In[.float64]) raises:
    """Applies the 7-point stencil, with zeros beyond the faces."""

    def at_point(
        centre: Float64, i: Int, j: Int, k: Int
    ) {var p} -> Tuple[Float64, Float64]:
        var value = 6 * centre
        comptime for d in [-1, 1]:
            value -= p.get(i + d, j, k, default=0)
            value -= p.get(i, j + d, k, default=0)
            value -= p.get(i, j, k + d, default=0)
        return value, centre * value

    var i, j, k = (
        Coordinates(p.shape, 0),
        Coordinates(p.shape, 1),
        Coordinates(p.shape, 2),
    )
    transform_reduce(queue, at_point, _plus, Float64(0), q, p_dot_q, p, i, j, k)


def _iterate(
    queue: Queue, x: Field, r: Field, p: Field, q: Field, old: Field, new: Field
) raises:
    """`old` is the residual's squared norm, and `new` receives the next one."""
    var p_dot_q = Tensor(queue.scratch[.float64](1))

    def step_residual(
        r: Float64, q: Float64
    ) {var old, var p_dot_q} -> Tuple[Float64, Float64]:
        var next = r - _ratio(old, p_dot_q) * q
        return next, next * next

    def step_solution(
        x: Float64, p: Float64, r: Float64
    ) {var old, var new, var p_dot_q} -> Tuple[Float64, Float64]:
        return x + _ratio(old, p_dot_q) * p, r + _ratio(new, old) * p

    _laplacian(queue, q, p_dot_q, p)
    transform_reduce(queue, step_residual, _plus, Float64(0), r, new, r, q)
    transform(queue, step_solution, x, p, x, p, r)


def solve(
    ctx: DeviceContext,
    x: Field,
    b: In[.float64],
    tolerance: Float64,
    max_iterations: Int,
) raises -> Int:
    """Iterates until the residual is `tolerance` times the norm of `b`, and returns how often.
    """
    var vectors = Tensor(
        ctx.enqueue_create_buffer[.float64](3 * b.size())
    ).reshape(3, b.size())
    var r, p, q = (
        vectors.select(0, 0).reshape(b.shape),
        vectors.select(0, 1).reshape(b.shape),
        vectors.select(0, 2).reshape(b.shape),
    )
    var norm, other = ctx.enqueue_create_buffer[.float64](
        1
    ), ctx.enqueue_create_buffer[.float64](1)

    def start(b: Float64) -> Tuple[Float64, Float64, Float64, Float64]:
        return 0, b, b, b * b

    def iterate(queue: Queue) raises {imm}:
        for _ in range(ITERATIONS_PER_GRAPH // 2):
            _iterate(queue, x, r, p, q, norm, other)
            _iterate(queue, x, r, p, q, other, norm)

    transform_reduce(ctx, start, _plus, Float64(0), x, r, p, norm, b)
    var graph = Graph(ctx, iterate)
    var goal, iterations = (
        tolerance * tolerance * device_to_host(ctx, norm)[0],
        0,
    )
    while iterations < max_iterations and device_to_host(ctx, norm)[0] > goal:
        graph.replay()
        iterations += ITERATIONS_PER_GRAPH
    return iterations


def main() raises:
    comptime n = 33
    var ctx = open_gpu()
    var key = RandomKey(7)

    def draw(i: Int) {var key} -> Float64:
        return key.normal[.float64](i)

    # The right-hand side is made from a known solution.
    var solution = ctx.enqueue_create_buffer[.float64](n**3)
    var x = Tensor(solution).reshape(n, n, n)
    var b = Tensor(ctx.enqueue_create_buffer[.float64](n**3)).reshape(n, n, n)
    transform(ctx, draw, x, Indices(n**3))
    _laplacian(ctx, b, ctx.enqueue_create_buffer[.float64](1), x)
    print(solve(ctx, x, b, tolerance=1e-12, max_iterations=1000), "iterations")

    for i, value in enumerate(device_to_host(ctx, solution)):
        assert_almost_equal(value, key.normal[.float64](i), atol=1e-8)
    print("PASS conjugate_gradients")
