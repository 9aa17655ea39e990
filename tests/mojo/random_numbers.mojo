# rune: no-gpu
"""`RandomKey` on the host. tests/mojo/kernels/indexing.mojo checks that the GPU agrees."""

from std.testing import assert_almost_equal, assert_equal, assert_true

from rune.gpu import RandomKey, erf, sqrt
from rune.gpu.random import philox

comptime COUNT = 200_000
comptime Block = SIMD[.uint32, 4]


def check_known_answers() raises:
    """These are from the Random123 distribution's kat_vectors."""
    assert_equal(
        philox(0, 0), Block(0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    )
    assert_equal(
        philox(UInt32.MAX, UInt64.MAX),
        Block(0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD),
    )
    assert_equal(
        philox(
            Block(0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            0x299F31D0A4093822,
        ),
        Block(0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    )
    assert_equal(RandomKey(0).bits(2), 0xBC57AC4C)


def require_uniform(var values: List[Float64]) raises:
    """Kolmogorov and Smirnov's test, at a level of 0.001."""
    sort(values)
    assert_true(values[0] >= 0 and values[COUNT - 1] < 1)
    for i, value in enumerate(values):
        assert_almost_equal(
            value, Float64(i) / COUNT, atol=1.95 / sqrt(Float64(COUNT))
        )


def require_independent(
    a: List[Float64], b: List[Float64], lag: Int = 0
) raises:
    var total = Float64(0)
    for i in range(COUNT - lag):
        total += 12 * (a[i] - 0.5) * (b[i + lag] - 0.5)
    assert_true(abs(total) < 4 * sqrt(Float64(COUNT)))


def check_distributions[dtype: DType](first: Int) raises:
    var key, indices = RandomKey(12), range(first, first + COUNT)
    var uniform = [Float64(key.uniform[dtype](i)) for i in indices]
    var normal = [
        0.5 + 0.5 * erf(Float64(key.normal[dtype](i)) / sqrt(Float64(2)))
        for i in indices
    ]
    require_uniform(uniform.copy())
    require_uniform(normal.copy())
    require_independent(uniform, normal)
    for lag in range(1, 5):
        require_independent(uniform, uniform, lag)
        require_independent(normal, normal, lag)
    for other in [
        RandomKey(13),
        key.fold_in(0),
        key.fold_in(-1),
        key.fold_in(1).fold_in(0),
    ]:
        require_independent(
            uniform, [Float64(other.uniform[dtype](i)) for i in indices]
        )
    require_independent(
        uniform, [Float64(key.uniform[dtype](i + 2**34)) for i in indices]
    )


def main() raises:
    check_known_answers()
    check_distributions[.float32](0)
    check_distributions[.float64](2**40)
    # A Float64 has random bits beyond a Float32's.
    var value = RandomKey(1).uniform[.float64](0)
    assert_true(Float64(Float32(value)) != value)
    print("PASS rune-gpu-random-numbers")
